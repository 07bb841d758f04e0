// Cuts a stage of fp32 into planes of bf16, in the warps that would idle.
//
// TMA loads the first half of each row where its box lies in the first plane, and the second half
// in the second. The two vectors at one place make that place's vector of each piece, so no value
// moves and the swizzle does not matter. A row ends up shuffled, which a sum over it does not mind.
#ifndef HALOCONV_OPS_CONV_CUDA_GRADIENT_CUTTING_CUH_
#define HALOCONV_OPS_CONV_CUDA_GRADIENT_CUTTING_CUH_

#include <cstdint>

#include "ops/conv/cuda/gradient/item.cuh"
#include "ops/conv/cuda/gradient/pieces.cuh"

namespace haloconv::cuda::gradient {

// The channel that lies at `place`, among cut boxes of `width` channels.
__device__ __forceinline__ int Unshuffled(int place, int width) {
  return (place & -width) + (place & 4) * (width / 8) + (place & (width - 8)) / 2 + (place & 3);
}

template <int kPieces>
__device__ __forceinline__ void CutStage(const Params& p, uint8_t* stage) {
  constexpr int kInFlight = 4;
  constexpr int kRound = 16 * kSpareThreads;
  const auto vector = [&](int at, int plane) -> uint4& {
    return *reinterpret_cast<uint4*>(stage + plane * p.plane_bytes + at);
  };
  const auto cut = [&](int at, const uint4& a, const uint4& b) {
    uint32_t floats[] = {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
#pragma unroll
    for (int plane = 0; plane < kPieces - 1; ++plane) vector(at, plane) = TakePiece(floats);
    vector(at, kPieces - 1) = LastPiece(floats);
  };
  // Shared memory answers slowly while the tensor cores read it.
#pragma unroll 1
  for (int at = 16 * SpareIndex(); at < p.plane_bytes; at += kInFlight * kRound) {
    uint4 loaded[kInFlight][2];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int own = at + i * kRound < p.plane_bytes ? at + i * kRound : at;
      loaded[i][0] = vector(own, 0);
      loaded[i][1] = vector(own, 1);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (at + i * kRound < p.plane_bytes) cut(at + i * kRound, loaded[i][0], loaded[i][1]);
    }
  }
}

}  // namespace haloconv::cuda::gradient

#endif  // HALOCONV_OPS_CONV_CUDA_GRADIENT_CUTTING_CUH_
