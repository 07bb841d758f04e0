// What the consumers do to a stage besides multiplying it: summing the bias, and setting non-finite
// values apart.
#ifndef HALOCONV_OPS_CONV_CUDA_GRADIENT_STAGE_SCANS_CUH_
#define HALOCONV_OPS_CONV_CUDA_GRADIENT_STAGE_SCANS_CUH_

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "ops/conv/cuda/gradient/item.cuh"
#include "ops/conv/cuda/gradient/store.cuh"

namespace haloconv::cuda::gradient {

using BiasSums = Vector<float, kBiasChannels>;

// A pair of positive numbers in either dtype.
inline constexpr uint32_t kMarks = 0x3C003C00;

// All ones in each half that is not finite.
template <class T>
__device__ __forceinline__ uint32_t NonFinite(uint32_t pair) {
  constexpr uint32_t kExponents = std::is_same_v<T, __half> ? 0x7C007C00 : 0x7F807F80;
  return __vcmpeq2(pair & kExponents, kExponents);
}

// Replaces each pair of the source's elements by change(pair).
template <class Change>
__device__ __forceinline__ void ChangeSource(const Params& p, uint8_t* stage, Change change) {
#pragma unroll 1
  for (int box = 0; box < p.source_boxes; ++box) {
    auto* vectors = reinterpret_cast<uint4*>(stage + box * p.source_box_bytes);
#pragma unroll 1
    for (int i = ConsumerIndex(); i < p.source_box_vectors; i += ConsumerCount()) {
      const uint4 pairs = vectors[i];
      vectors[i] = {change(pairs.x), change(pairs.y), change(pairs.z), change(pairs.w)};
    }
  }
}

// Replaces the result by marks where it has a pixel, and by zeros where TMA has filled one in.
__device__ __forceinline__ void MarkResult(const Params& p, uint8_t* stage, uint32_t tile) {
  const TileOrigin origin(p, tile);
#pragma unroll 1
  for (int i = ConsumerIndex(); i < p.result_box_pixels << p.result_vectors_log2;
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

// Threads are numbered [box][lane][channels], and lanes share the box's pixels.
template <class T>
__device__ __forceinline__ void AddBias(const Params& p, const uint8_t* stage, uint32_t tile,
                                        BiasSums& sums) {
  using Values = Vector<T, kBiasChannels>;
  const int pixel_bytes = 16 << p.result_vectors_log2;
  const int thread_bytes = ConsumerIndex() * sizeof(Values);
  uint32_t box = thread_bytes >> 4 >> p.result_vectors_log2;
  const uint32_t lane = p.bias_lanes.Peel(box);
  if (box >= p.result_boxes) return;
  stage += p.result_offset + box * p.result_box_bytes;
  // The halo belongs to the tile before, if there is one.
  uint32_t halo = 0;
  uint32_t inner_pixels = 1;
#pragma unroll
  for (const BoxSide& side : p.sides) {
    if (side.tiles.Peel(tile) > 0) halo += side.result_halo * inner_pixels;
    inner_pixels *= side.result_box.divisor();
  }
#pragma unroll 2
  for (uint32_t pixel = lane; pixel < p.result_box_pixels; pixel += p.bias_lanes.divisor()) {
    uint32_t rest = pixel;
    const int at = pixel * pixel_bytes + (thread_bytes & (pixel_bytes - 1));
    const int swizzled = at ^ (at >> 3 & (pixel_bytes - 16));
    const Values values = *reinterpret_cast<const Values*>(stage + swizzled);
    if (p.halo_period.Peel(rest) < halo) continue;
#pragma unroll
    for (int i = 0; i < kBiasChannels; ++i) sums.values[i] += static_cast<float>(values.values[i]);
  }
}

}  // namespace haloconv::cuda::gradient

#endif  // HALOCONV_OPS_CONV_CUDA_GRADIENT_STAGE_SCANS_CUH_
