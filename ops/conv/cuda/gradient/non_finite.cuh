// Finds and sets apart the non-finite values in a stage: see Round.
#ifndef HALOCONV_OPS_CONV_CUDA_GRADIENT_NON_FINITE_CUH_
#define HALOCONV_OPS_CONV_CUDA_GRADIENT_NON_FINITE_CUH_

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "ops/conv/cuda/gradient/item.cuh"

namespace haloconv::cuda::gradient {

// A pair of positive numbers in either dtype.
inline constexpr uint32_t kMarks = 0x3C003C00;

// All ones in each half that is not finite.
template <class T>
__device__ __forceinline__ uint32_t NonFinite(uint32_t pair) {
  constexpr uint32_t kExponents = std::is_same_v<T, __half> ? 0x7C007C00 : 0x7F807F80;
  return __vcmpeq2(pair & kExponents, kExponents);
}

// Calls visit(uint4&) on this consumer's share of the source.
template <class Visit>
__device__ __forceinline__ void VisitSource(const Params& p, uint8_t* stage, Visit visit) {
#pragma unroll 1
  for (int box = 0; box < p.source_boxes; ++box) {
    auto* vectors = reinterpret_cast<uint4*>(stage + box * p.source_box_bytes);
#pragma unroll 1
    for (int i = ConsumerIndex(); i < p.source_box_vectors; i += ConsumerCount()) visit(vectors[i]);
  }
}

template <class T>
__device__ __forceinline__ bool SourceIsFinite(const Params& p, uint8_t* stage) {
  uint32_t found = 0;
  VisitSource(p, stage, [&](const uint4 pairs) {
    found |= NonFinite<T>(pairs.x) | NonFinite<T>(pairs.y) | NonFinite<T>(pairs.z) |
             NonFinite<T>(pairs.w);
  });
  return found == 0;
}

// Leaves only marks in place of the source's non-finite values, or only its finite ones.
template <class T>
__device__ __forceinline__ void SeparateSource(const Params& p, uint8_t* stage, bool marks) {
  const auto keep = [&](uint32_t pair) {
    return marks ? kMarks & NonFinite<T>(pair) : pair & ~NonFinite<T>(pair);
  };
  VisitSource(p, stage, [&](uint4& vector) {
    const uint4 pairs = vector;
    vector = {keep(pairs.x), keep(pairs.y), keep(pairs.z), keep(pairs.w)};
  });
}

// Replaces the result by marks where it has a pixel, and by zeros where TMA has filled one in.
__device__ __forceinline__ void MarkResult(const Params& p, uint8_t* stage, uint32_t tile) {
  const TileOrigin origin(p, tile);
#pragma unroll 1
  for (int i = ConsumerIndex(); i < p.result_box_rows << p.result_vectors_log2;
       i += ConsumerCount()) {
    uint32_t pixel = i >> p.result_vectors_log2;
    uint32_t marks = kMarks;
#pragma unroll
    for (int s = 0; s < kSides; ++s) {
      const BoxSide& side = p.sides[s];
      if (origin.at[s] - side.result_halo + side.result_box.Peel(pixel) >= side.out_size) marks = 0;
    }
#pragma unroll 1
    for (int box = 0; box < p.result_boxes; ++box) {
      reinterpret_cast<uint4*>(stage + p.result_offset + box * p.result_box_bytes)[i] = {
          marks, marks, marks, marks};
    }
  }
}

}  // namespace haloconv::cuda::gradient

#endif  // HALOCONV_OPS_CONV_CUDA_GRADIENT_NON_FINITE_CUH_
