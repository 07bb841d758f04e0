// Strict fp32 on tensor cores, for the price of two TF32 products.
//
// Each operand is high + low, where `high` is a TF32 number. Then
//     x w = x_high w_high + (x_high w_low + x_low w).
// The part in brackets is 2^10 times smaller, so bf16 is precise enough for it: an
// element's correction is one word of two bf16 values, and one bf16 product sums both terms. The
// low parts are scaled up, so that they stay precise down to fp32's smallest normal number.
#ifndef HALOCONV_OPS_CONV_CUDA_SPLIT_CUH_
#define HALOCONV_OPS_CONV_CUDA_SPLIT_CUH_

#include <cstdint>

#include "ops/conv/cuda/ptx.cuh"

namespace haloconv::cuda {

inline constexpr float kCorrectionScale = 1024;
inline constexpr uint32_t kTf32Bits = 0xFFFFE000;

// Leaves the high part in `bits`, and returns the correction. An infinity has none, or it would
// become NaN.
__device__ __forceinline__ uint32_t SplitSource(uint32_t& bits) {
  const float whole = __uint_as_float(bits);
  if (fabsf(whole) < 0x1.ffcp127F) bits += 0x1000;
  bits &= kTf32Bits;
  const float high = __uint_as_float(bits);
  return isinf(whole) ? 0 : RoundPairFinite(high, (whole - high) * kCorrectionScale);
}

// A weight stays whole for other readers, and the tensor cores truncate it.
__device__ __forceinline__ uint32_t WeightCorrection(uint32_t bits) {
  const float whole = __uint_as_float(bits);
  return isinf(whole) ? 0
                      : RoundPairFinite(
                            (whole - __uint_as_float(bits & kTf32Bits)) * kCorrectionScale, whole);
}

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_SPLIT_CUH_
