// Finds what a block of the halo weight-gradient kernel computes, and where its tiles lie.
#ifndef HALOCONV_OPS_CONV_CUDA_GRADIENT_ITEM_CUH_
#define HALOCONV_OPS_CONV_CUDA_GRADIENT_ITEM_CUH_

#include <cstdint>

#include "ops/conv/cuda/gradient/halo_gradient_params.h"

namespace haloconv::cuda::gradient {

// Threads of the consumer warpgroups, which follow the producer's.
__device__ __forceinline__ int ConsumerIndex() { return threadIdx.x - kProducerThreads; }
__device__ __forceinline__ int ConsumerCount() { return blockDim.x - kProducerThreads; }

// Of the warps beside the one that loads.
__device__ __forceinline__ int SpareIndex() {
  return threadIdx.x - (kProducerThreads - kSpareThreads);
}

// An item, and for a split one which share of the tiles.
struct Item {
  __device__ __forceinline__ Item(const Params& p, uint32_t share) {
    uint32_t index = share;
    is_split = index >= p.whole_items;
    if (is_split) {
      split = index - p.whole_items;
      index = p.whole_items + p.split_items.Peel(split);
    }
    row_item = p.row_items.Peel(index);
    uint32_t rest = row_item;
    in_channel = p.in_parts.Peel(rest) * p.part_in_channels;
#pragma unroll
    for (int i = kAxes - 1; i >= 0; --i)
      first_tap[i] = p.axes[i].parts.Peel(rest) * p.axes[i].taps.divisor();
    out_channel = p.out_parts.Peel(index) * p.part_out_channels;
    source_base = index * p.group_in_channels;
    result_base = index * p.group_out_channels;
  }

  bool is_split;
  uint32_t split = 0;
  // Its number among the items that have the same output channels.
  int row_item;
  int first_tap[kAxes];
  // The first channels of the item within its group, and of that group within the tensors.
  int in_channel;
  int out_channel;
  int source_base;
  int result_base;
};

// Where a tile begins, in the positions of Sweep.
struct TileOrigin {
  __device__ __forceinline__ TileOrigin(const Params& p, uint32_t tile) {
#pragma unroll
    for (int i = 0; i < kSides; ++i)
      at[i] = p.sides[i].first + p.sides[i].tiles.Peel(tile) * p.sides[i].tile;
  }

  int at[kSides];
};

}  // namespace haloconv::cuda::gradient

#endif  // HALOCONV_OPS_CONV_CUDA_GRADIENT_ITEM_CUH_
