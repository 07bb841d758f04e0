// The full epilogue of one fragment of up to 32 columns.
//
// With integer sums, products and additions round separately, as they do on a CPU.
#ifndef HALOCONV_OPS_CONV_CUDA_PIECE_CUH_
#define HALOCONV_OPS_CONV_CUDA_PIECE_CUH_

#include <cstdint>
#include <type_traits>

#include "ops/conv/cuda/activation.cuh"
#include "ops/conv/cuda/epilogue.cuh"
#include "ops/conv/cuda/requantize.cuh"
#include "ops/conv/cuda/residual.cuh"

namespace haloconv::cuda {

// Sum is float, or uint32_t for int32 sums that wrap around.
template <class Sum, int kBlocks>
class Piece {
 public:
  static constexpr int kValues = 4 * kBlocks;
  using Values = float[kValues];

  __device__ Piece(const Epilogue& epilogue, const FragmentRows& rows, int channel, int columns)
      : e(epilogue), rows_(rows), channel_(channel), columns_(columns) {}

  // All that comes before the activation. An exact result's values are its bits.
  __device__ __forceinline__ void Combine(const Sum (&sums)[kValues], int phase,
                                          Values& values) const {
    const Inputs inputs = Load(phase);
    const float scale = inputs.scale * e.fusion.scale;
    const bool joins_sum =
        kIntegers && BiasDType() == DType::kInt32 && !IsExact() && !e.fusion.IsVast(inputs.bias);
    const float bias = joins_sum ? 0 : Addend(inputs.bias, scale);
    const uint32_t offset =
        (joins_sum ? inputs.bias : 0) - inputs.weight_sum * e.fusion.source_zero_point;
    int holder = threadIdx.x % 4;
    // Or the compiler keeps all eight holders in registers.
    HideFromOptimizer(holder);
#pragma unroll
    for (int i = 0; i < 2 * kBlocks; ++i, holder += 4) {
      const float factor = __shfl_sync(~0U, scale, holder);
      const float addend = __shfl_sync(~0U, bias, holder);
      const uint32_t shift = kIntegers ? __shfl_sync(~0U, offset, holder) : 0;
#pragma unroll
      for (int at = i / 2 * 4 + i % 2, half = 0; half < 2; ++half, at += 2) {
        if constexpr (kIntegers) {
          const int sum = sums[at] + shift;
          values[at] = IsExact() ? __int_as_float(AddSaturating(sum, __float_as_int(addend)))
                                 : __fadd_rn(__fmul_rn(sum, factor), addend);
        } else {
          values[at] = fmaf(sums[at], factor, addend);
        }
      }
    }
    if (e.fusion.residual)
      ResidualAdder<kBlocks, !kIntegers>(e, rows_, channel_, columns_).AddTo(values);
  }

  __device__ __forceinline__ void Store(Values& values) const {
    Activate(e.fusion, values);
    const DType dtype = e.result_dtype;
    if (IsHalf(dtype)) return StoreHalves(values);
    if (dtype != DType::kFp32 && e.fusion.result_scale != 1) DivideByResultScale(e, values);
    if (IsByte(dtype)) return StoreBytes(values);
    if (dtype == DType::kInt32 && !IsExact())
      Map(values, [](float x) { return __int_as_float(__float2int_rn(x)); });
    StoreWords(values);
  }

 private:
  static constexpr bool kIntegers = std::is_integral_v<Sum>;

  // Each lane has one column's numbers, and hands them to those that hold the column.
  struct Inputs {
    float scale;
    uint32_t bias = 0;
    uint32_t weight_sum = 0;
  };

  __device__ __forceinline__ Inputs Load(int phase) const {
    int lane = threadIdx.x % 32;
    HideFromOptimizer(lane);
    const int own = channel_ + min(lane / 8 * 8 + lane % 4 * 2 + lane / 4 % 2, columns_ - 1);
    Inputs inputs{.scale = LoadScale(e, own)};
    if (e.bias != nullptr) {
      inputs.bias = IsHalf(BiasDType()) ? static_cast<const uint16_t*>(e.bias)[own * e.bias_stride]
                                        : static_cast<const uint32_t*>(e.bias)[own * e.bias_stride];
    }
    if (kIntegers && e.weight_sums != nullptr)
      inputs.weight_sum = e.weight_sums[phase * e.all_channels + own];
    return inputs;
  }

  __device__ __forceinline__ DType BiasDType() const {
    if (kIntegers) return e.bias_dtype == DType::kInt32 ? DType::kInt32 : DType::kFp32;
    return e.bias_dtype;
  }
  __device__ __forceinline__ bool IsExact() const { return kIntegers && e.fusion.exact; }

  // A bias that does not join the sum. An exact result's keeps its bits.
  __device__ __forceinline__ float Addend(uint32_t bias, float scale) const {
    const DType dtype = BiasDType();
    if (kIntegers && dtype == DType::kInt32 && !IsExact())
      return __fmul_rn(__int2float_rn(bias), scale);
    return dtype == DType::kFp16 ? WidenPair<__half>(bias).x
                                 : __uint_as_float(bias << (dtype == DType::kBf16 ? 16 : 0));
  }

  template <class Bits>
  __device__ __forceinline__ Bits* Result() const {
    return static_cast<Bits*>(e.result) + channel_ * e.channel_stride;
  }

  __device__ __forceinline__ void StoreHalves(const Values& values) const {
    uint32_t words[2 * kBlocks];
    const auto round = [&]<class T>(T) {
#pragma unroll
      for (int i = 0; i < 2 * kBlocks; ++i)
        words[i] = InBranch(RoundPair<T>(values[2 * i], values[2 * i + 1]));
    };
    e.result_dtype == DType::kBf16 ? round(__nv_bfloat16()) : round(__half());
    const auto pair = [&](int block, int half) { return words[2 * block + half]; };
    uint16_t* const result = Result<uint16_t>();
    if (e.vectors) return StoreVectors<kBlocks>(pair, result, rows_.result, columns_ >> 3);
    if (ResultRow run; e.pixel_vectors && FindPixelRuns(result, rows_.result, run))
      return StorePixelRuns<kBlocks>(pair, result, e.channel_stride, run, columns_ >> 3);
    if (e.along_channels) return StoreAlongChannels<kBlocks>(pair, result, rows_.result, columns_);
    uint32_t elements[kValues];
#pragma unroll
    for (int i = 0; i < kValues; ++i) elements[i] = words[i / 2] >> 16 * (i % 2);
    StoreAlongRows<kBlocks>(elements, result, e.channel_stride, rows_.result, columns_);
  }

  __device__ __forceinline__ void StoreBytes(const Values& values) const {
    uint32_t words[4] = {};
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) words[block] = ToBytes(e, values + 4 * block);
    if (e.vectors) return StoreByteVectors(words, Result<uint8_t>(), rows_.result, columns_ >> 3);
    uint32_t elements[kValues];
#pragma unroll
    for (int i = 0; i < kValues; ++i) elements[i] = words[i / 4] >> 8 * (i % 4);
    StoreAlongRows<kBlocks>(elements, Result<uint8_t>(), e.channel_stride, rows_.result, columns_);
  }

  __device__ __forceinline__ void StoreWords(const Values& values) const {
    if (e.vectors) return StoreWordPairs<kBlocks>(values, Result<float>(), rows_.result, columns_);
    StoreAlongRows<kBlocks>(values, Result<float>(), e.channel_stride, rows_.result, columns_);
  }

  const Epilogue& e;
  FragmentRows rows_;
  int channel_;
  int columns_;
};

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_PIECE_CUH_
