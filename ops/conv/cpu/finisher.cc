#include "ops/conv/cpu/finisher.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace haloconv::cpu {

int64_t Finisher::SelectChannels(int64_t first, int64_t count) {
  if (first >= first_channel_ && first + count <= first_channel_ + channels_) {
    return first - first_channel_;
  }
  if (channels_ == 0) values_.fill(0);
  first_channel_ = first;
  channels_ = std::min(kChannels, conv_.groups * conv_.out_channels - first);
  const Fusion& fusion = conv_.fusion;
  const auto fetch = [&](DType dtype, const void* data, int64_t stride, float* to) {
    job_.Fetch({dtype, data, first * stride, 0, stride}, to, 0, 1, channels_);
  };
  const int64_t padded = channels_ + kBlock;
  std::fill_n(scales_.begin(), padded, 1.0F);
  std::fill_n(biases_.begin(), padded, 0.0F);
  std::fill_n(integer_biases_.begin(), padded, 0);
  std::fill_n(offsets_.begin(), padded, 0);
  if (fusion.scales) {
    fetch(fusion.scales.dtype, job_.call.fusion.scales, fusion.scales.layout.channel,
          scales_.data());
  }
  for (int64_t i = 0; i < channels_; ++i) scales_[i] *= fusion.scale;
  if (conv_.has_bias && conv_.bias_dtype == DType::kInt32) {
    const auto* const bias = static_cast<const int32_t*>(job_.call.bias);
    for (int64_t i = 0; i < channels_; ++i) {
      const int32_t own = bias[(first + i) * conv_.bias_stride];
      if (fusion.exact) {
        biases_[i] = std::bit_cast<float>(own);
      } else if (fusion.IsVast(own)) {
        biases_[i] = static_cast<float>(own) * scales_[i];
      } else {
        integer_biases_[i] = own;
      }
    }
  } else if (conv_.has_bias) {
    fetch(conv_.bias_dtype, job_.call.bias, conv_.bias_stride, biases_.data());
  }
  return 0;
}

void Finisher::RunStaged(EpilogueBlock block, int64_t first_column) {
  const TensorMatrix residual = block.residual.From(0, first_column);
  const TensorMatrix results = block.results.From(0, first_column);
  const int64_t rows = block.rows;
  block.columns -= first_column;
  block.sums += first_column;
  block.offsets += first_column;
  block.scales += first_column;
  block.biases += first_column;
  const int64_t pitch = RoundUp(block.columns, kBlock);
  block.residual = block.results = {DType::kFp32, values_.data(), 0, pitch, 1};
  for (int64_t row = 0; row < rows; row += block.rows) {
    block.rows = std::min(kStagedValues / pitch, rows - row);
    if (conv_.fusion.residual) {
      job_.Fetch(residual.From(row, 0), values_.data(), pitch, block.rows, block.columns);
    }
    job_.set.epilogue(block);
    job_.Deliver(values_.data(), pitch, results.From(row, 0), block.rows, block.columns);
    block.sums += block.rows * block.sums_pitch;
  }
}

void Finisher::Run(const float* sums, int64_t pitch, const ResultRun& run, int64_t rows,
                   int64_t columns, const int32_t* excess) {
  const Fusion& fusion = conv_.fusion;
  TensorMatrix results = run.In(job_.call);
  if (!fusion.active) return job_.Deliver(sums, pitch, results, rows, columns);

  // A copy of fp32 only moves bits.
  if (fusion.exact) results.dtype = DType::kFp32;
  TensorMatrix residual = results;
  if (fusion.residual) {
    residual = run.In(fusion.residual.dtype, job_.call.fusion.residual, fusion.residual.layout);
    residual.zero_point = fusion.residual_zero_point;
  }
  const bool in_place =
      results.column_stride == 1 && residual.column_stride == 1 && residual.dtype == results.dtype;
  const bool stream = in_place && job_.Streams(run.channel | columns);
  // Transposing copies go by squares, so they need many rows at once.
  const int64_t most = in_place ? kChannels : kMaxVectors * kBlock;
  for (int64_t column = 0; column < columns; column += most) {
    const int64_t width = std::min(most, columns - column);
    const int64_t at = SelectChannels(run.channel + column, width);
    for (int64_t i = 0; excess != nullptr && i < width; ++i) {
      // Both may wrap, and the sum that they join wraps back.
      offsets_[at + i] =
          static_cast<int32_t>(int64_t{integer_biases_[at + i]} - excess[column + i]);
    }
    EpilogueBlock block{.fusion = fusion,
                        .kind = kind_,
                        .integer_result = !IsFloat(conv_.result_dtype),
                        .sums = sums + column,
                        .sums_pitch = pitch,
                        .offsets = (excess == nullptr ? integer_biases_ : offsets_).data() + at,
                        .scales = scales_.data() + at,
                        .biases = biases_.data() + at,
                        .residual = residual.From(0, column),
                        .results = results.From(0, column),
                        .stream = stream,
                        .rows = rows,
                        .columns = in_place ? width & -job_.set.lanes : 0};
    if (block.columns > 0) job_.set.epilogue(block);
    const int64_t done = std::exchange(block.columns, width);
    if (done < width) RunStaged(block, done);
  }
}

}  // namespace haloconv::cpu
