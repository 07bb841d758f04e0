// Multiplies a stage that has been cut. Tensor cores truncate as they add, so they sum one stage at
// a time, the small pairs of pieces first, and that sum joins a total.
#ifndef HALOCONV_OPS_CONV_CUDA_GRADIENT_PIECE_PRODUCTS_CUH_
#define HALOCONV_OPS_CONV_CUDA_GRADIENT_PIECE_PRODUCTS_CUH_

#include <cstdint>

#include "ops/conv/cuda/gradient/halo_gradient_params.h"
#include "ops/conv/cuda/wgmma.cuh"

namespace haloconv::cuda::gradient {

// Adds the pairs whose ranks add up to kRank, and leaves the sums in the scale of the next.
template <int kRank, bool kTransposed, int kSums>
__device__ __forceinline__ void MultiplyRank(const Params& p, Operands product,
                                             float (&sums)[1][kSums]) {
  const uint32_t plane = p.plane_bytes >> 4;
  PinSums(sums);
#pragma unroll 1
  for (int index = 0; index < p.steps; ++index) {
    const uint32_t source = product.source + p.step[index].source;
    const uint32_t result = product.result + p.step[index].result;
    BeginProducts();
#pragma unroll
    for (int piece = 0; piece <= kRank; ++piece) {
      Wgmma<__nv_bfloat16, kTransposed, kTransposed>(
          sums[0], Descriptor(source + piece * plane, p.source_layout),
          Descriptor(result + (kRank - piece) * plane, p.result_layout));
    }
    EndProducts();
  }
  WaitForProducts();
  PinSums(sums);
  if constexpr (kRank > 0) {
#pragma unroll
    for (float& sum : sums[0]) sum *= 1 / kPieceScale;
  }
}

// `product` is in the stage's first plane.
template <bool kTransposed, int kSums>
__device__ __forceinline__ void AddPieceProducts(const Params& p, Operands product,
                                                 float (&totals)[kSums]) {
  float sums[1][kSums] = {};
  if (p.pieces > 2) MultiplyRank<2, kTransposed>(p, product, sums);
  MultiplyRank<1, kTransposed>(p, product, sums);
  MultiplyRank<0, kTransposed>(p, product, sums);
#pragma unroll
  for (int i = 0; i < kSums; ++i) totals[i] += sums[0][i];
}

}  // namespace haloconv::cuda::gradient

#endif  // HALOCONV_OPS_CONV_CUDA_GRADIENT_PIECE_PRODUCTS_CUH_
