// The last steps of an integer result.
#ifndef HALOCONV_OPS_CONV_CUDA_REQUANTIZE_CUH_
#define HALOCONV_OPS_CONV_CUDA_REQUANTIZE_CUH_

#include <cstdint>

#include "ops/conv/cuda/activation.cuh"
#include "ops/conv/cuda/epilogue.h"

namespace haloconv::cuda {

__device__ __forceinline__ int AddSaturating(int a, int b) {
  return a + (b > 0 ? min(b, INT32_MAX - max(a, 0)) : max(b, INT32_MIN - min(a, 0)));
}

// One step of Markstein's method rounds a quotient correctly. Larger ones saturate anyway.
template <int kCount>
__device__ __forceinline__ void DivideByResultScale(const Epilogue& e, float (&values)[kCount]) {
  Map(values, [&](float x) {
    const float guess = x * e.inverse_result_scale;
    const float better =
        fmaf(fmaf(-guess, e.fusion.result_scale, x), e.inverse_result_scale, guess);
    return fabsf(guess) < 0x1p40F ? better : guess;
  });
}

// Four values as one word. Signed bytes saturate as unsigned ones that are 128 larger.
__device__ __forceinline__ uint32_t ToBytes(const Epilogue& e, const float* values) {
  const uint32_t flip = e.result_dtype == DType::kInt8 ? 0x80808080 : 0;
  const int zero_point = e.fusion.result_zero_point + (flip & 0x80);
  const auto at = [&](int i) { return RoundToShort(values[i]) + zero_point; };
  return flip ^ PackBytes(at(0), at(1), PackBytes(at(2), at(3), 0));
}

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_REQUANTIZE_CUH_
