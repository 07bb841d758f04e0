// Hopper's warpgroup matrix product over 32 bytes of each row, on CUTLASS's wrappers.
#ifndef HALOCONV_OPS_CONV_CUDA_WGMMA_CUH_
#define HALOCONV_OPS_CONV_CUDA_WGMMA_CUH_

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <cute/arch/mma_sm90_desc.hpp>
#include <cute/arch/mma_sm90_gmma.hpp>
#include <cute/arch/mma_sm90_gmma_ext.hpp>
#include <utility>

#include "ops/conv/cuda/matrix_layout.h"
#include "ops/conv/cuda/ptx.cuh"

namespace haloconv::cuda {

// The first dimension of an operand that is transposed is the contiguous one.
template <bool kTransposed>
inline constexpr auto kMajor =
    kTransposed ? cute::SM90::GMMA::Major::MN : cute::SM90::GMMA::Major::K;

template <class T, int kColumns>
struct WgmmaInstructions;

#define HALOCONV_WGMMA_OF(T, TYPE, N)                                                         \
  template <>                                                                                 \
  struct WgmmaInstructions<T, N> {                                                            \
    template <bool kA, bool kB>                                                               \
    using FromShared =                                                                        \
        cute::SM90::GMMA::MMA_64x##N##x16_F32##TYPE##TYPE##_SS<kMajor<kA>, kMajor<kB>>;       \
    using FromRegisters =                                                                     \
        cute::SM90::GMMA::MMA_64x##N##x16_F32##TYPE##TYPE##_RS<kMajor<false>, kMajor<false>>; \
  };
#define HALOCONV_WGMMA(N) \
  HALOCONV_WGMMA_OF(__half, F16, N) HALOCONV_WGMMA_OF(__nv_bfloat16, BF16, N)
HALOCONV_WGMMA(16)
HALOCONV_WGMMA(24)
HALOCONV_WGMMA(32)
HALOCONV_WGMMA(48)
HALOCONV_WGMMA(64)
HALOCONV_WGMMA(80)
HALOCONV_WGMMA(96)
HALOCONV_WGMMA(112)
HALOCONV_WGMMA(128)
HALOCONV_WGMMA(144)
HALOCONV_WGMMA(160)
HALOCONV_WGMMA(192)
HALOCONV_WGMMA(224)
HALOCONV_WGMMA(256)
#undef HALOCONV_WGMMA

// These cannot be transposed. Floats are truncated to TF32, and sums of bytes wrap around.
#define HALOCONV_WGMMA_AS(T, N, SHAPE)                      \
  template <>                                               \
  struct WgmmaInstructions<T, N> {                          \
    template <bool kA, bool kB>                             \
    using FromShared = cute::SM90::GMMA::MMA_64x##N##SHAPE; \
  };
#define HALOCONV_WGMMA(N)                             \
  HALOCONV_WGMMA_AS(float, N, x8_F32TF32TF32_SS_TN<>) \
  HALOCONV_WGMMA_AS(int8_t, N, x32_S32S8S8_SS_TN)     \
  HALOCONV_WGMMA_AS(uint8_t, N, x32_S32U8S8_SS_TN)
HALOCONV_WGMMA(16)
HALOCONV_WGMMA(24)
HALOCONV_WGMMA(32)
HALOCONV_WGMMA(48)
HALOCONV_WGMMA(64)
HALOCONV_WGMMA(96)
HALOCONV_WGMMA(128)
HALOCONV_WGMMA(144)
HALOCONV_WGMMA(160)
HALOCONV_WGMMA(192)
HALOCONV_WGMMA(256)
#undef HALOCONV_WGMMA
#undef HALOCONV_WGMMA_AS
#undef HALOCONV_WGMMA_OF

// See MatrixLayout.
__device__ __forceinline__ uint64_t Descriptor(uint32_t start, uint32_t layout) {
  return uint64_t{layout} << 32 | start;
}

template <class Instruction, class Sum, int kSums, size_t... kIndex, class... Operands>
__device__ __forceinline__ void Issue(Sum (&sums)[kSums], std::index_sequence<kIndex...>,
                                      const Operands&... operands) {
  Instruction::fma(operands..., sums[kIndex]...);
}

// sums += a (64 rows) times the transpose of b (2 * kSums rows).
template <class T, bool kTransposedA = false, bool kTransposedB = false, class Sum, int kSums>
__device__ __forceinline__ void Wgmma(Sum (&sums)[kSums], uint64_t a, uint64_t b) {
  Issue<typename WgmmaInstructions<T, 2 * kSums>::template FromShared<kTransposedA, kTransposedB>>(
      sums, std::make_index_sequence<kSums>(), a, b);
}

// With `a` in registers, laid out as for mma.
template <class T, int kSums>
__device__ __forceinline__ void Wgmma(float (&sums)[kSums], const uint32_t (&a)[4], uint64_t b) {
  Issue<typename WgmmaInstructions<T, 2 * kSums>::FromRegisters>(
      sums, std::make_index_sequence<kSums>(), a[0], a[1], a[2], a[3], b);
}

// Keeps the compiler from moving other uses of the sums across the asynchronous products.
template <class Sum, int kTiles, int kSums>
__device__ __forceinline__ void PinSums(Sum (&sums)[kTiles][kSums]) {
#pragma unroll
  for (int i = 0; i < kTiles * kSums; ++i)
    cute::warpgroup_fence_operand(sums[i / kSums][i % kSums]);
}

__device__ __forceinline__ void BeginProducts() { cute::warpgroup_arrive(); }
__device__ __forceinline__ void EndProducts() { cute::warpgroup_commit_batch(); }
__device__ __forceinline__ void WaitForProducts() { cute::warpgroup_wait<0>(); }
__device__ __forceinline__ void WaitForEarlierProducts() { cute::warpgroup_wait<1>(); }

// Makes warpgroups take turns at the tensor cores. Left alone they would share them evenly, finish
// together, and leave them idle while all store their results.
class Turns {
 public:
  __device__ Turns(int warpgroup, int warpgroups)
      : own_(1 + warpgroup), next_(own_ == warpgroups ? 1 : own_ + 1) {
    if (next_ == 1) Pass();
  }

  __device__ void Wait() const { WaitAtBarrier(own_, 256); }
  __device__ void Pass() const { ArriveAtBarrier(next_, 256); }

 private:
  // Named barriers.
  int own_;
  int next_;
};

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_WGMMA_CUH_
