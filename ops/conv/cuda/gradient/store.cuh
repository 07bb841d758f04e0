// Writes elements of a weight or bias gradient, whose dtype is known only at run time.
#ifndef HALOCONV_OPS_CONV_CUDA_GRADIENT_STORE_CUH_
#define HALOCONV_OPS_CONV_CUDA_GRADIENT_STORE_CUH_

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>

#include "platform/dtype.h"

namespace haloconv::cuda {

// Neighbouring elements that move in one access.
template <class T, int kCount>
struct alignas(kCount * sizeof(T)) Vector {
  __device__ Vector& operator+=(const Vector& other) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] += other.values[i];
    return *this;
  }

  T values[kCount];
};

template <class T, int kCount>
__device__ __forceinline__ void StoreGradient(T* to, const Vector<float, kCount>& sums) {
  Vector<T, kCount> rounded;
#pragma unroll
  for (int i = 0; i < kCount; ++i) rounded.values[i] = sums.values[i];
  *reinterpret_cast<Vector<T, kCount>*>(to) = rounded;
}

template <int kCount>
__device__ __forceinline__ void StoreGradient(void* data, DType dtype, int64_t at,
                                              const Vector<float, kCount>& sums) {
  if (dtype == DType::kFp32) {
    StoreGradient(static_cast<float*>(data) + at, sums);
  } else if (dtype == DType::kFp16) {
    StoreGradient(static_cast<__half*>(data) + at, sums);
  } else {
    StoreGradient(static_cast<__nv_bfloat16*>(data) + at, sums);
  }
}

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_GRADIENT_STORE_CUH_
