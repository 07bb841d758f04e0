// Stores an item's finished sums. They pass through shared memory as [product][column][row], so
// that threads can walk them in the order of their target and skip those that are dropped.
#ifndef HALOCONV_OPS_CONV_CUDA_GRADIENT_ITEM_STORE_CUH_
#define HALOCONV_OPS_CONV_CUDA_GRADIENT_ITEM_STORE_CUH_

#include <cstdint>

#include "ops/conv/cuda/gradient/item.cuh"
#include "ops/conv/cuda/gradient/store.cuh"

namespace haloconv::cuda::gradient {

template <int kSums>
__device__ __forceinline__ void StageSums(const float (&sums)[kSums], int product, float* staged) {
  const int lane = threadIdx.x % 32;
  staged +=
      (product * 2 * kSums + lane % 4 * 2) * kSumsPitch + threadIdx.x / 32 % 4 * 16 + lane / 4;
#pragma unroll
  for (int i = 0; i < kSums; ++i)
    staged[(i / 4 * 8 + i % 2) * kSumsPitch + i / 2 % 2 * 8] = sums[i];
}

// One of an item's output channels.
struct Column {
  __device__ __forceinline__ Column(const Params& p, const Item& item, uint32_t index)
      : tile(index), channel(p.column_channels.Peel(tile)) {
    const int in_groups = item.out_channel + tile * p.column_step + channel;
    out_channel = item.result_base + in_groups;
    remaining = min(min(p.column_step - channel, p.group_out_channels - in_groups),
                    p.all_out_channels - out_channel);
  }

  uint32_t tile;
  int channel;
  int out_channel;
  // Channels that exist from this one on, in its tile.
  int remaining;
};

// Stores, or adds to what is there, the sums of `count` neighbouring output channels.
template <class T, int kWidth>
__device__ __forceinline__ void StoreRun(const float* staged, const Target& target, int64_t at,
                                         int count, bool adds) {
  using Sums = Vector<float, kWidth>;
  const int64_t stride = target.map.out_channel;
  Sums sums[kMaxStoredRun];
#pragma unroll
  for (int i = 0; i < kMaxStoredRun; ++i) {
    sums[i] = i < count ? *reinterpret_cast<const Sums*>(staged + i * kSumsPitch) : Sums{};
  }
  const auto store = [&](auto* to) {
#pragma unroll
    for (int i = 0; i < kMaxStoredRun; ++i) {
      if (i < count) StoreGradient(to + i * stride, sums[i]);
    }
  };
  if (target.dtype != DType::kFp32) return store(static_cast<T*>(target.weights) + at);
  float* to = static_cast<float*>(target.weights) + at;
  if (adds) {
#pragma unroll
    for (int i = 0; i < kMaxStoredRun; ++i) {
      sums[i] += i < count ? *reinterpret_cast<const Sums*>(to + i * stride) : Sums{};
    }
  }
  store(to);
}

template <class T, int kColumns>
__device__ __forceinline__ void StoreWeights(const Params& p, const Item& item, const float* staged,
                                             bool adds) {
  const Target& target = p.targets[item.is_split];
#pragma unroll 1
  for (uint32_t unit = ConsumerIndex(); unit < target.units; unit += ConsumerCount()) {
    uint32_t rest = unit;
    int row = target.inner_channels.Peel(rest);
    int64_t at = item.split * target.part_stride;
    bool exists = true;
    int block = 0;
    int blocks = 1;
    int column_tap = 0;
#pragma unroll
    for (int i = kAxes - 1; i >= 0; --i) {
      const FilterAxis& axis = p.axes[i];
      uint32_t tap = axis.taps.Peel(rest);
      exists &= item.first_tap[i] + tap < axis.kernel;
      at += (item.first_tap[i] + tap) * target.map.tap[i];
      // A later tap meets an earlier pixel of the result.
      column_tap += axis.fold.divisor() - 1 - axis.fold.Peel(tap);
      block += tap * blocks;
      blocks *= axis.row_taps;
    }
    row = (row + target.outer_channels.Peel(rest)) * (target.vectors ? 4 : 1);
    const Column column(p, item, rest * p.stored_run);
    if (!exists || item.in_channel + row >= p.in_channels || column.remaining <= 0) continue;
    at += (item.in_channel + row) * target.map.in_channel +
          (column.out_channel - target.first_channel) * target.map.out_channel;

    if (p.merged) {
      uint32_t group = p.side_by_side ? column.channel : column.out_channel - item.result_base;
      p.out_channels.Peel(group);
      row += group * p.in_channels;
    }
    block += (row >> p.source_channels_log2) * blocks;
    row = 16 * p.block_row[block] + (row & ((1 << p.source_channels_log2) - 1));
    const int product = column.tile * p.row_tiles + row / kProductRows;
    const float* from =
        staged + row % kProductRows +
        (product * kColumns + column_tap * p.column_channels.divisor() + column.channel) *
            kSumsPitch;
    const int count = min(column.remaining, p.stored_run);
    if (target.vectors) {
      StoreRun<T, 4>(from, target, at, count, adds);
    } else {
      StoreRun<T, 1>(from, target, at, count, adds);
    }
  }
}

// `staged` has each thread's sums from AddBias.
__device__ __forceinline__ void StoreBias(const Params& p, const Item& item, const float* staged,
                                          bool adds) {
  const Target& target = p.targets[item.is_split];
  const int box_channels = 8 << p.result_vectors_log2;
  const int lanes = p.bias_lanes.divisor();
#pragma unroll 1
  for (int index = ConsumerIndex(); index < p.part_out_channels; index += ConsumerCount()) {
    const Column column(p, item, index);
    if (column.remaining <= 0) continue;
    const int in_box = index & (box_channels - 1);
    const float* from = staged + (index - in_box) * lanes + in_box;
    const int64_t at = item.split * target.part_stride +
                       (column.out_channel - target.first_channel) * target.bias_stride;
    float sum = 0;
#pragma unroll 4
    for (int lane = 0; lane < lanes; ++lane) sum += from[lane * box_channels];
    if (adds) sum += static_cast<const float*>(target.bias)[at];
    StoreGradient<1>(target.bias, target.dtype, at, {sum});
  }
}

}  // namespace haloconv::cuda::gradient

#endif  // HALOCONV_OPS_CONV_CUDA_GRADIENT_ITEM_STORE_CUH_
