// Neighbouring channels that move in one access, as floats.
#ifndef HALOCONV_OPS_CONV_CUDA_CHANNEL_VECTOR_CUH_
#define HALOCONV_OPS_CONV_CUDA_CHANNEL_VECTOR_CUH_

#include <type_traits>

#include "ops/conv/cuda/fragment_store.cuh"
#include "platform/dtype.h"

namespace haloconv::cuda {

template <class T>
inline constexpr int kVectorChannels = 16 / sizeof(T);

template <class T, int kCount>
__device__ __forceinline__ void Widen(const uint4& vector, float (&values)[kCount]) {
  const uint32_t words[] = {vector.x, vector.y, vector.z, vector.w};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if constexpr (sizeof(T) == 4) {
      values[i] = __uint_as_float(words[i]);
    } else {
      values[2 * i] = WidenPair<T>(words[i]).x;
      values[2 * i + 1] = WidenPair<T>(words[i]).y;
    }
  }
}

template <class T, int kCount>
__device__ __forceinline__ uint4 Narrow(const float (&values)[kCount]) {
  const auto word = [&](int i) {
    if constexpr (sizeof(T) == 4) {
      return __float_as_uint(values[i]);
    } else {
      return RoundPair<T>(values[2 * i], values[2 * i + 1]);
    }
  };
  return {word(0), word(1), word(2), word(3)};
}

// find(an element) gives the kernel of that type.
template <class Find>
const void* KernelOf(DType dtype, Find find) {
  if (dtype == DType::kFp32) return reinterpret_cast<const void*>(find(0.0F));
  if (dtype == DType::kFp16) return reinterpret_cast<const void*>(find(__half()));
  return reinterpret_cast<const void*>(find(__nv_bfloat16()));
}

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_CHANNEL_VECTOR_CUH_
