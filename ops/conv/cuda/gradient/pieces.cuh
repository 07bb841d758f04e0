// Cuts eight floats into pieces of bf16: see Pieces. Only the last piece of an infinity is one.
#ifndef HALOCONV_OPS_CONV_CUDA_GRADIENT_PIECES_CUH_
#define HALOCONV_OPS_CONV_CUDA_GRADIENT_PIECES_CUH_

#include <cstdint>

#include "ops/conv/cuda/ptx.cuh"
#include "tiling/cuda/formats.h"

namespace haloconv::cuda::gradient {

// Leaves the rest in place of the floats.
__device__ __forceinline__ uint4 TakePiece(uint32_t (&floats)[8]) {
  const auto take = [](uint32_t& first, uint32_t& second) {
    const uint32_t pair = RoundPairFinite(__uint_as_float(first), __uint_as_float(second));
    const auto rest = [](uint32_t whole, uint32_t piece) {
      return __float_as_uint((__uint_as_float(whole) - __uint_as_float(piece)) * kPieceScale);
    };
    first = rest(first, pair << 16);
    second = rest(second, pair & 0xFFFF0000);
    return pair;
  };
  return {take(floats[0], floats[1]), take(floats[2], floats[3]), take(floats[4], floats[5]),
          take(floats[6], floats[7])};
}

// Truncates, which neither makes an infinity nor loses one. A third piece is exact.
__device__ __forceinline__ uint4 LastPiece(const uint32_t (&floats)[8]) {
  const auto take = [&](int i) { return __byte_perm(floats[i], floats[i + 1], 0x7632); };
  return {take(0), take(2), take(4), take(6)};
}

}  // namespace haloconv::cuda::gradient

#endif  // HALOCONV_OPS_CONV_CUDA_GRADIENT_PIECES_CUH_
