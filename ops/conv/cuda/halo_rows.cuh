// Where the rows of the halo kernel's tiles lie in the result.
#ifndef HALOCONV_OPS_CONV_CUDA_HALO_ROWS_CUH_
#define HALOCONV_OPS_CONV_CUDA_HALO_ROWS_CUH_

#include <cstdint>

#include "ops/conv/cuda/halo_params.h"
#include "ops/conv/cuda/residual.cuh"

namespace haloconv::cuda {

// One of a thread's rows, relative to the corner of a work item.
struct HaloRow {
  int offset;
  // See PlaceShift.
  int place;
};

__device__ __forceinline__ HaloRow LocateRow(const HaloParams& p, int tile, int half) {
  const int row_group = threadIdx.x / 32 % 4 * 2 + half;
  uint32_t pixel = p.mma_offsets[tile] + row_group * p.group_stride + threadIdx.x % 32 / 4;
  HaloRow row = {};
  bool kept = tile < p.mma_tiles;
#pragma unroll
  for (int i = kAxes - 1; i >= 0; --i) {
    const uint32_t at = p.axes[i].box.Peel(pixel);
    kept &= at < p.axes[i].box_outputs;
    row.offset += at * p.axes[i].result_stride;
    row.place |= at << PlaceShift(1 + i);
  }
  row.offset += pixel * p.result_batch_stride;
  row.place = static_cast<int>(kept && pixel < p.tile_batch ? row.place | pixel << PlaceShift(0)
                                                            : kNoPlace);
  // Or the compiler would work them out again for every item.
  HideFromOptimizer(row.offset);
  HideFromOptimizer(row.place);
  return row;
}

struct Corner {
  int64_t offset;
  // The last place that lies inside the result, with the guard bits set.
  uint32_t last_place;
  bool empty;
};

template <class Item>
__device__ __forceinline__ Corner FindCorner(const HaloParams& p, const Item& item) {
  const PhaseEntry& phase = p.phases[item.phase];
  const uint32_t last_sample = min(p.batch - item.first_sample, p.tile_batch) - 1;
  Corner corner{phase.result_offset + item.first_sample * p.result_batch_stride,
                kPlaceGuards | last_sample << PlaceShift(0)};
#pragma unroll
  for (int i = 0; i < kAxes; ++i) {
    const int last = min(phase.outputs[i] - item.origin[i], p.axes[i].box_outputs) - 1;
    corner.offset += item.origin[i] * p.axes[i].result_stride;
    corner.last_place |= last << PlaceShift(1 + i);
    corner.empty |= last < 0;
  }
  return corner;
}

__device__ __forceinline__ ResultRow FindResult(const Corner& corner, HaloRow row) {
  // Or the compiler keeps 64-bit copies.
  HideFromOptimizer(row.offset);
  return {corner.offset + row.offset,
          ((corner.last_place - row.place) & kPlaceGuards) == kPlaceGuards};
}

// Sets a row's place in its phase, where the item has finished `planes` planes. Returns the sample.
template <class Item>
__device__ __forceinline__ int FindOutput(const HaloParams& p, const Item& item, int planes,
                                          HaloRow row, int (&at)[kAxes]) {
  const auto field = [&](int index, int limit) {
    return row.place >> PlaceShift(index) & (limit - 1);
  };
#pragma unroll
  for (int i = 0; i < kAxes; ++i) {
    at[i] = item.origin[i] + field(1 + i, i == 0 ? kMaxTilePlanes : kMaxBoxSide) +
            (i == p.folded_axis ? planes : 0);
  }
  return item.first_sample + field(0, kMaxTileSamples);
}

template <class Item>
__device__ __forceinline__ FragmentRows FindRows(const HaloParams& p, const Item& item, int planes,
                                                 const Corner& corner, const HaloRow (&own)[2]) {
  FragmentRows rows{{FindResult(corner, own[0]), FindResult(corner, own[1])}};
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    rows.residual[half] = rows.result[half].offset;
    if (p.epilogue.residual_like_result) continue;
    int at[kAxes];
    const int sample = FindOutput(p, item, planes, own[half], at);
    rows.residual[half] =
        p.phases[item.phase].residual_offset + sample * p.epilogue.fusion.residual.layout.outer;
#pragma unroll
    for (int i = 0; i < kAxes; ++i) rows.residual[half] += at[i] * p.axes[i].residual_stride;
  }
  return rows;
}

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_HALO_ROWS_CUH_
