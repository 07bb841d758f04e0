// The instructions that only the weight gradient uses.
#ifndef HALOCONV_OPS_CONV_CUDA_GRADIENT_INSTRUCTIONS_CUH_
#define HALOCONV_OPS_CONV_CUDA_GRADIENT_INSTRUCTIONS_CUH_

#include <cstdint>
#include <utility>

#include "ops/conv/cuda/wgmma.cuh"

namespace haloconv::cuda::gradient {

template <class T, int kColumns>
struct TransposedInstruction;

#define HALOCONV_WGMMA_OF(T, TYPE, N)                                                       \
  template <>                                                                               \
  struct TransposedInstruction<T, N>                                                        \
      : cute::SM90::GMMA::MMA_64x##N##x16_F32##TYPE##TYPE##_SS<cute::SM90::GMMA::Major::MN, \
                                                               cute::SM90::GMMA::Major::MN> {};
#define HALOCONV_WGMMA(N) \
  HALOCONV_WGMMA_OF(__half, F16, N) HALOCONV_WGMMA_OF(__nv_bfloat16, BF16, N)
HALOCONV_WGMMA(16)
HALOCONV_WGMMA(32)
HALOCONV_WGMMA(48)
HALOCONV_WGMMA(64)
HALOCONV_WGMMA(80)
HALOCONV_WGMMA(96)
HALOCONV_WGMMA(112)
HALOCONV_WGMMA(128)
HALOCONV_WGMMA(160)
HALOCONV_WGMMA(192)
HALOCONV_WGMMA(224)
HALOCONV_WGMMA(256)
#undef HALOCONV_WGMMA
#undef HALOCONV_WGMMA_OF

// sums += the transpose of a (16 x 64) times b (16 x 2 * kSums).
template <class T, int kSums>
__device__ __forceinline__ void TransposedWgmma(float (&sums)[kSums], uint64_t a, uint64_t b) {
  Issue<TransposedInstruction<T, 2 * kSums>>(sums, std::make_index_sequence<kSums>(), a, b);
}

__device__ __forceinline__ void WaitForEarlierProducts() { cute::warpgroup_wait<1>(); }

// Tells the compiler that `value` is the same across the warp, and keeps it from working the value
// out again inside a loop.
template <class Word>
__device__ __forceinline__ Word Uniform(Word value) {
  return __shfl_sync(~0U, value, 0);
}

}  // namespace haloconv::cuda::gradient

#endif  // HALOCONV_OPS_CONV_CUDA_GRADIENT_INSTRUCTIONS_CUH_
