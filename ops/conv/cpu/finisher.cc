#include "ops/conv/cpu/finisher.h"

#include <algorithm>

namespace haloconv::cpu {

void Finisher::SelectChannels(int64_t first, int64_t count) {
  if (first == first_channel_ && count == channels_) return;
  if (channels_ == 0) values_.fill(0);
  first_channel_ = first;
  channels_ = count;
  const Fusion& fusion = conv_.fusion;
  const auto fetch = [&](DType dtype, const void* data, int64_t stride, void* to) {
    job_.Fetch({dtype, data, first * stride, 0, stride}, static_cast<float*>(to), 0, 1, count);
  };
  scales_.fill(1);
  biases_.fill(0);
  integer_biases_.fill(0);
  offsets_.fill(0);
  if (fusion.scales) {
    fetch(fusion.scales.dtype, job_.call.fusion.scales, fusion.scales.layout.channel,
          scales_.data());
  }
  for (float& scale : scales_) scale *= fusion.scale;
  if (!conv_.has_bias) return;
  if (conv_.bias_dtype != DType::kInt32) {
    return fetch(conv_.bias_dtype, job_.call.bias, conv_.bias_stride, biases_.data());
  }
  for (int64_t i = 0; i < count; ++i) {
    integer_biases_[i] =
        static_cast<const int32_t*>(job_.call.bias)[(first + i) * conv_.bias_stride];
  }
}

void Finisher::Run(const float* sums, int64_t pitch, const ResultRun& run, int64_t rows,
                   int64_t columns, const int32_t* excess) {
  const Fusion& fusion = conv_.fusion;
  TensorMatrix result = run.In(job_.call);
  if (!fusion.active) return job_.Deliver(sums, pitch, result, rows, columns);

  // A copy of fp32 only moves bits.
  if (fusion.exact) result.dtype = DType::kFp32;
  TensorMatrix residual =
      run.In(fusion.residual.dtype, job_.call.fusion.residual, fusion.residual.layout);
  residual.zero_point = fusion.residual_zero_point;
  for (int64_t column = 0; column < columns; column += kColumns) {
    const int64_t width = std::min(kColumns, columns - column);
    SelectChannels(run.channel + column, width);
    for (int64_t i = 0; excess != nullptr && i < width; ++i) {
      // Both may wrap, and the sum that they join wraps back.
      offsets_[i] = static_cast<int32_t>(int64_t{integer_biases_[i]} - excess[column + i]);
    }
    const int64_t values_pitch = RoundUp(width, kBlock);
    for (int64_t row = 0; row < rows; row += kRows) {
      const int64_t count = std::min(kRows, rows - row);
      if (fusion.residual)
        job_.Fetch(residual.From(row, column), values_.data(), values_pitch, count, width);
      job_.set.epilogue({fusion, kind_, !IsFloat(conv_.result_dtype), sums + row * pitch + column,
                         pitch, (excess == nullptr ? integer_biases_ : offsets_).data(),
                         scales_.data(), biases_.data(), values_.data(), values_pitch, count,
                         width});
      job_.Deliver(values_.data(), values_pitch, result.From(row, column), count, width);
    }
  }
}

}  // namespace haloconv::cpu
