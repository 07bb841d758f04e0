// Sums the bias gradient from the stages that the products read, in the warps that would idle.
#ifndef HALOCONV_OPS_CONV_CUDA_GRADIENT_BIAS_CUH_
#define HALOCONV_OPS_CONV_CUDA_GRADIENT_BIAS_CUH_

#include <cstdint>
#include <type_traits>

#include "ops/conv/cuda/gradient/item_store.cuh"

namespace haloconv::cuda::gradient {

using BiasSums = Vector<float, 8>;

template <class T>
__device__ __forceinline__ float2 Widen(uint32_t pair) {
  if constexpr (std::is_same_v<T, __half>) {
    return __half22float2(reinterpret_cast<const __half2&>(pair));
  } else {
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xFFFF0000)};
  }
}

// Threads are numbered [vector of channels][lane], and lanes share the pixels.
__device__ __forceinline__ int BiasIndex() {
  return threadIdx.x - (kProducerThreads - kBiasThreads);
}

// wgmma keeps shared memory busy, so a load takes long, and several must be in flight.
template <class T, int kLoadsInFlight>
__device__ __forceinline__ void AddBias(const Params& p, int row_item, const uint8_t* stage,
                                        uint32_t tile, BiasSums& sums) {
  const int last_vector = (1 << p.result_vectors_log2) - 1;
  uint32_t own = BiasIndex();
  const uint32_t lane = p.bias_lanes.Peel(own);
  const int vector = row_item * p.bias_vectors + own;
  const int box = vector >> p.result_vectors_log2;
  if (own >= p.bias_vectors || box >= p.result_boxes) return;
  const auto* vectors =
      reinterpret_cast<const uint4*>(stage + p.result_offset + box * p.result_box_bytes);
  // The halo belongs to the tile before, if there is one.
  p.halo_tile_stride.Peel(tile);
  const uint32_t halo = p.sides[p.halo_side].tiles.Peel(tile) > 0 ? p.halo_pixels : 0;
#pragma unroll 1
  for (uint32_t pixel = lane; pixel < p.result_box_pixels;) {
    uint4 loaded[kLoadsInFlight] = {};
#pragma unroll
    for (uint4& each : loaded) {
      uint32_t rest = pixel;
      const int index = (pixel << p.result_vectors_log2) + (vector & last_vector);
      if (pixel < p.result_box_pixels & p.halo_period.Peel(rest) >= halo)
        each = vectors[index ^ (index >> 3 & last_vector)];
      pixel += p.bias_lanes.divisor();
    }
#pragma unroll
    for (const uint4& each : loaded) {
      const uint32_t pairs[] = {each.x, each.y, each.z, each.w};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float2 values = Widen<T>(pairs[i]);
        sums.values[2 * i] += values.x;
        sums.values[2 * i + 1] += values.y;
      }
    }
  }
}

// `staged` has each thread's sums.
__device__ __forceinline__ void StoreBias(const Params& p, const Item& item, const float* staged,
                                          bool adds) {
  const Target& target = p.targets[item.is_split];
  const int first = 8 * item.row_item * p.bias_vectors;
  const int count = min(8 * p.bias_vectors, p.part_out_channels - first);
  const int lanes = p.bias_lanes.divisor();
#pragma unroll 1
  for (int index = BiasIndex(); index < count; index += kBiasThreads) {
    const Column column(p, item, first + index);
    if (column.remaining <= 0) continue;
    const float* from = staged + (index & ~7) * lanes + (index & 7);
    const int64_t at = item.split * target.part_stride +
                       (column.out_channel - target.first_channel) * target.bias_stride;
    float sum = 0;
#pragma unroll 4
    for (int lane = 0; lane < lanes; ++lane) sum += from[8 * lane];
    if (adds) sum += static_cast<const float*>(target.bias)[at];
    StoreGradient<1>(target.bias, target.dtype, at, {sum});
  }
}

}  // namespace haloconv::cuda::gradient

#endif  // HALOCONV_OPS_CONV_CUDA_GRADIENT_BIAS_CUH_
