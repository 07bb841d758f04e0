// Sums the bias gradient from the stages that the products read, in the warps that would idle.
#ifndef HALOCONV_OPS_CONV_CUDA_GRADIENT_BIAS_CUH_
#define HALOCONV_OPS_CONV_CUDA_GRADIENT_BIAS_CUH_

#include <cstdint>

#include "ops/conv/cuda/channel_vector.cuh"
#include "ops/conv/cuda/gradient/item_store.cuh"

namespace haloconv::cuda::gradient {

using BiasSums = Vector<float, 8>;

// Threads are numbered [vector of channels][lane], and lanes share the pixels.
//
// One thread's walk over its vector of a result box. The lone warp has nothing to hide latency
// behind, so a step is only a few additions.
class BiasWalk {
 public:
  __device__ __forceinline__ BiasWalk(const Params& p, int row_item) {
    uint32_t own = SpareIndex();
    const uint32_t lane = p.bias_lanes.Peel(own);
    const int vector = row_item * p.bias_vectors + own;
    const int box = vector >> p.result_vectors_log2;
    const int box_offset = p.result_offset + box * p.result_box_bytes;
    const int pixel_bytes = 16 << p.result_vectors_log2;
    at_ = box_offset + lane * pixel_bytes + (16 * vector & (pixel_bytes - 1));
    end_ = own < p.bias_vectors && box < p.result_boxes
               ? box_offset + p.result_box_rows * pixel_bytes
               : 0;
    uint32_t rest = lane;
    phase_ = p.halo_period.Peel(rest);
  }

  __device__ __forceinline__ bool done() const { return at_ >= end_; }

  // Zeros past the end, and in the first `halo` pixels of each period.
  __device__ __forceinline__ uint4 Next(const Params& p, const uint8_t* stage, uint32_t halo) {
    uint4 pairs = {};
    if (!done() & phase_ >= halo)
      pairs = *reinterpret_cast<const uint4*>(stage + (at_ ^ (at_ >> 3 & p.result_swizzle)));
    at_ += p.bias_step_bytes;
    phase_ += p.bias_step_phase;
    phase_ = min(phase_, phase_ - p.halo_period.divisor());
    return pairs;
  }

 private:
  uint32_t at_;
  uint32_t end_;
  uint32_t phase_;
};

// Each round of the loop adds what the round before loaded, or the compiler would wait for each
// load in turn.
template <class T, int kLoadsInFlight>
__device__ __forceinline__ void AddBias(const Params& p, BiasWalk walk, const uint8_t* stage,
                                        uint32_t tile, float* sums) {
  // The halo belongs to the tile before, if there is one.
  p.halo_tile_stride.Peel(tile);
  const uint32_t halo = p.sides[p.halo_side].tiles.Peel(tile) > 0 ? p.halo_pixels : 0;
  uint4 loaded[kLoadsInFlight];
#pragma unroll
  for (uint4& each : loaded) each = walk.Next(p, stage, halo);
  bool last;
#pragma unroll 1
  do {
    last = walk.done();
#pragma unroll
    for (uint4& each : loaded) {
      float values[kVectorChannels<T>];
      Widen<T>(each, values);
#pragma unroll
      for (int i = 0; i < kVectorChannels<T>; ++i) sums[i] += values[i];
      each = walk.Next(p, stage, halo);
    }
  } while (!last);
}

// For a stage that is about to be cut. Its own sums keep the running ones few enough for fp32.
__device__ __forceinline__ void AddUncutBias(const Params& p, const BiasWalk& walk,
                                             const uint8_t* stage, uint32_t tile, BiasSums& sums) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    float own[4] = {};
    AddBias<float, 4>(p, walk, stage + half * p.plane_bytes, tile, own);
#pragma unroll
    for (int i = 0; i < 4; ++i) sums.values[4 * half + i] += own[i];
  }
}

// A planar box has a row for each channel, whose vectors the lanes share. A sum takes all of them,
// so it can ignore the swizzle.
template <class T, int kColumns>
__device__ __forceinline__ void AddPlanarBias(const Params& p, int row_item, const uint8_t* stage,
                                              BiasSums& sums) {
  constexpr int kRowVectors = kPlanarWidth / 8;
  uint32_t own = SpareIndex();
  const uint32_t lane = p.bias_lanes.Peel(own);
  const uint32_t channel = 8 * (row_item * p.bias_vectors + own);
  if (own >= p.bias_vectors || channel >= p.part_out_channels) return;
  const auto* rows = reinterpret_cast<const uint4*>(stage + p.result_offset +
                                                    channel / kColumns * p.result_box_bytes) +
                     channel % kColumns * kRowVectors;
#pragma unroll 1
  for (uint32_t vector = lane; vector < 2 * p.steps; vector += p.bias_lanes.divisor()) {
    const uint4* from = rows + vector / kRowVectors * kColumns * kRowVectors + vector % kRowVectors;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      float values[kVectorChannels<T>];
      Widen<T>(from[i * kRowVectors], values);
      float sum = 0;
#pragma unroll
      for (int k = 0; k < kVectorChannels<T>; k += 4)
        sum += (values[k] + values[k + 1]) + (values[k + 2] + values[k + 3]);
      sums.values[i] += sum;
    }
  }
}

template <int kColumns>
__device__ __forceinline__ void AddUncutPlanarBias(const Params& p, int row_item,
                                                   const uint8_t* stage, BiasSums& sums) {
  BiasSums own = {};
#pragma unroll 1
  for (int half = 0; half < 2; ++half)
    AddPlanarBias<float, kColumns>(p, row_item, stage + half * p.plane_bytes, own);
  sums += own;
}

// `staged` has each thread's sums.
template <bool kShuffled>
__device__ __forceinline__ void StoreBias(const Params& p, const Item& item, const float* staged,
                                          bool adds) {
  const Target& target = p.targets[item.is_split];
  const int first = 8 * item.row_item * p.bias_vectors;
  const int count = min(8 * p.bias_vectors, p.part_out_channels - first);
  const int lanes = p.bias_lanes.divisor();
#pragma unroll 1
  for (int index = SpareIndex(); index < count; index += kSpareThreads) {
    const Column column(
        p, item, kShuffled ? Unshuffled(first + index, 8 << p.result_vectors_log2) : first + index);
    if (column.remaining <= 0) continue;
    const float* from = staged + (index & ~7) * lanes + (index & 7);
    const int64_t at = item.split * target.part_stride +
                       (column.out_channel - target.first_channel) * target.bias_stride;
    float sum = 0;
#pragma unroll 4
    for (int lane = 0; lane < lanes; ++lane) sum += from[8 * lane];
    sum *= p.scale;
    if (adds) sum += static_cast<const float*>(target.bias)[at];
    StoreGradient<1>(target.bias, target.dtype, at, {sum});
  }
}

}  // namespace haloconv::cuda::gradient

#endif  // HALOCONV_OPS_CONV_CUDA_GRADIENT_BIAS_CUH_
