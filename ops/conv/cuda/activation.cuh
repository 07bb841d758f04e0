// The activations, for the epilogue and the prologue. All keep a NaN.
#ifndef HALOCONV_OPS_CONV_CUDA_ACTIVATION_CUH_
#define HALOCONV_OPS_CONV_CUDA_ACTIVATION_CUH_

#include <numbers>

#include "ops/conv/cuda/ptx.cuh"
#include "tiling/fusion.h"

namespace haloconv::cuda {

template <int kCount, class Function>
__device__ __forceinline__ void Map(float (&values)[kCount], Function function) {
#pragma unroll
  for (float& value : values) value = function(value);
}

// GELU's code is too long to repeat for many values.
template <bool kGelu = true, int kCount>
__device__ __forceinline__ void Activate(const Fusion& fusion, float (&values)[kCount]) {
  if (fusion.activation == Activation::kNone) return;
  if (__builtin_expect(fusion.activation <= Activation::kClamp, true)) {
    const bool clamps = fusion.activation == Activation::kClamp;
    const float low = clamps ? fusion.low : 0;
    Map(values, [&](float x) { return AtLeast(x, low); });
    if (clamps) Map(values, [&](float x) { return AtMost(x, fusion.high); });
    return;
  }
  switch (fusion.activation) {
    case Activation::kLeakyRelu:
      return Map(values, [&](float x) { return x < 0 ? x * fusion.slope : x; });
    case Activation::kSilu:
      return Map(values, [](float x) { return __fdividef(x, 1 + __expf(-x)); });
    case Activation::kGelu:
      if (!kGelu) return;
      return Map(values, [](float x) {
        return x * fmaf(erff(x * (1 / std::numbers::sqrt2_v<float>)), 0.5F, 0.5F);
      });
    default:
      return Map(values, [](float x) { return x * __saturatef((x + 3) * (1.0F / 6)); });
  }
}

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_ACTIVATION_CUH_
