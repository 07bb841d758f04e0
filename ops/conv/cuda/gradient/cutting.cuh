// Cuts a stage of fp32 into planes of bf16, in the warps that would idle.
//
// TMA loads the first half of a box's channels where that box lies in the first plane, and the
// second half in the second. The two vectors at one place make that place's vector of each piece,
// so no value moves and the swizzle does not matter. A box's channels end up shuffled.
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
  constexpr int kInFlight = 2;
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
  // Each vector is asked for a round ahead: a lone warp has nothing else to hide the wait behind.
  uint4 loaded[kInFlight][2] = {};
  const auto load = [&](int i, int at) {
    if (at < p.plane_bytes) loaded[i][0] = vector(at, 0), loaded[i][1] = vector(at, 1);
  };
  int at = 16 * SpareIndex();
#pragma unroll
  for (int i = 0; i < kInFlight; ++i) load(i, at + i * kRound);
#pragma unroll 1
  while (at < p.plane_bytes) {
#pragma unroll
    for (int i = 0; i < kInFlight; ++i, at += kRound) {
      if (at < p.plane_bytes) cut(at, loaded[i][0], loaded[i][1]);
      load(i, at + kInFlight * kRound);
    }
  }
}

}  // namespace haloconv::cuda::gradient

#endif  // HALOCONV_OPS_CONV_CUDA_GRADIENT_CUTTING_CUH_
