// A work item of the halo kernel, and the order in which all its warps walk the item's stages.
#ifndef HALOCONV_OPS_CONV_CUDA_HALO_ITEM_CUH_
#define HALOCONV_OPS_CONV_CUDA_HALO_ITEM_CUH_

#include <cstdint>

#include "ops/conv/cuda/halo_params.h"

namespace haloconv::cuda {

template <int kColumns, int kFold, bool kSplits>
struct HaloItem {
  __device__ HaloItem(const HaloParams& p, uint32_t index) {
    first_column = p.column_tiles.Peel(index) * kColumns;
    group = p.groups.Peel(index);
    phase = p.phase_count.Peel(index);
    if (kFold == 1 && p.phase_count.divisor() > 1) {
      // Phases differ in their taps, so a block must not get the same one in every round.
      uint32_t round = index;
      p.round_tiles.Peel(round);
      round += phase;
      phase = p.phase_count.Peel(round);
    }
#pragma unroll
    for (int i = kAxes - 1; i >= 0; --i) origin[i] = p.axes[i].tiles.Peel(index) * p.axes[i].tile;
    first_sample = index * p.tile_batch;
    planes = 1;
    if constexpr (kFold > 1) {
      // No run-time index, which would put `origin` in local memory.
      const int first = p.folded_axis == 0 ? origin[0] : p.folded_axis == 1 ? origin[1] : origin[2];
      planes = min(p.axes[p.folded_axis].tile, p.phases[phase].outputs[p.folded_axis] - first) +
               kFold - 1;
    }
  }

  // Where a slab's box begins in the source, once the item has streamed `plane` planes.
  __device__ int BoxStart(const HaloParams& p, const HaloSlab& slab, int plane, int axis) const {
    return origin[axis] * p.axes[axis].in_stride + slab.in_offset[axis] +
           (kFold > 1 && axis == p.folded_axis ? plane : 0);
  }

  __device__ bool IsPadding(const HaloParams& p, const HaloSlab& slab, int plane) const {
    bool outside = false;
#pragma unroll
    for (int i = 0; i < kAxes; ++i) {
      const int start = BoxStart(p, slab, plane, i);
      outside |= start < p.axes[i].first_useful | start >= p.axes[i].in_size;
    }
    return outside;
  }

  // Calls visit(slab, chunk of channels) for each stage of the source that a plane needs.
  template <class Visit>
  __device__ __forceinline__ void ForEachStage(const HaloParams& p, int plane, Visit visit) const {
    for (int index = p.phases[phase].first_slab; index < p.phases[phase].end_slab; ++index) {
      const HaloSlab& slab = p.slabs[index];
      if (slab.may_be_padding && IsPadding(p, slab, plane)) continue;
      int chunk = FirstChunk(p, 0);
      do {
        visit(slab, chunk);
      } while (++chunk < FirstChunk(p, 1));
    }
  }

  // Of this block, or of a later one in its cluster.
  __device__ static int FirstChunk(const HaloParams& p, int later) {
    if (!kSplits) return later * p.chunks;
    return ((blockIdx.x & ((1 << p.splits_log2) - 1)) + later) * p.chunks >> p.splits_log2;
  }

  __device__ static uint32_t First(const HaloParams& p) {
    return kSplits ? blockIdx.x >> p.splits_log2 : blockIdx.x;
  }

  int first_column;
  int group;
  int phase;
  int origin[kAxes];
  int first_sample;
  int planes;
};

// Walks a slab's taps in row-major order.
struct TapWalk {
  __device__ __forceinline__ void Next(const HaloSlab& slab, const TapMoves& moves) {
    const bool row_ends = column == slab.last_column;
    const bool plane_ends = row == slab.last_row;
    const int to_next_row = plane_ends ? moves.plane : moves.row;
    const int next_row = plane_ends ? 0 : row + 1;
    value += row_ends ? to_next_row : moves.column;
    row = row_ends ? next_row : row;
    column = row_ends ? 0 : column + 1;
  }

  // From the last tap of a row.
  __device__ __forceinline__ void NextRow(const HaloSlab& slab, const TapMoves& moves) {
    const bool plane_ends = row == slab.last_row;
    value += plane_ends ? moves.plane : moves.row;
    row = plane_ends ? 0 : row + 1;
  }

  int value;
  int row = 0;
  int column = 0;
};

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_HALO_ITEM_CUH_
