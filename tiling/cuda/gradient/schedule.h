// Which items of a weight gradient split their pixels, and the workspace that their partial sums
// take.
#ifndef HALOCONV_TILING_CUDA_GRADIENT_SCHEDULE_H_
#define HALOCONV_TILING_CUDA_GRADIENT_SCHEDULE_H_

#include <algorithm>
#include <cstdint>

#include "tiling/cuda/gather_geometry.h"
#include "tiling/cuda/gradient/geometry.h"
#include "tiling/cuda/source_copy.h"

namespace haloconv::cuda::gradient {

constexpr int64_t SegmentTiles(const LoweredConv& conv, int64_t steps) {
  return SegmentSteps(conv) / steps;
}

// The most that one fp32 total may add up. More roundings would eat into the accuracy contract.
inline constexpr int64_t kMostSegments = 1 << 14;

constexpr int64_t FewestSplits(const LoweredConv& conv) {
  return std::max<int64_t>(CeilDiv(conv.batch * Volume(conv.OutSize()),
                                   kMostSegments * SegmentSteps(AsPiece(conv)) * kStepPixels),
                           1);
}

// As in channels-first weights.
constexpr bool HasTapsInnermost(const LoweredConv& conv, const WeightMap& map) {
  for (int i = 0; i < kAxes; ++i) {
    if (conv.axes[i].kernel > 1 && map.tap[i] > 0 && map.tap[i] < map.in_channel) return true;
  }
  return false;
}

// Partial sums follow such weights only if an item then writes whole sectors.
constexpr bool StoresTapsInnermost(const LoweredConv& conv, const ItemShape& item) {
  return HasTapsInnermost(conv, conv.weights) &&
         (Volume(item.tap_parts) == 1 || Volume(item.row_taps) * item.fold >= 8);
}

// Whether an item could do without partial sums: if it finishes in one go, or the gradient is fp32
// and can stand in for them. Only the merge undoes an unrolling.
constexpr bool MayBeWhole(const LoweredConv& conv, const Tiling& tiling, int64_t windows,
                          int64_t tiles) {
  const int64_t steps = Pixels(TileOf(tiling)) / kStepPixels;
  const int64_t segments = windows * CeilDiv(tiles, SegmentTiles(conv, steps));
  return tiling.unrolled_axes == 0 &&
         segments <= (conv.weight_dtype == DType::kFp32 ? kMostSegments : 1);
}

// The first items are whole: each takes all pixels, and writes the gradient itself. The rest write
// partial sums, which a second kernel merges.
struct Schedule {
  // If they may be, the items that fill waves of `workers` blocks are whole; or all, with one
  // split.
  constexpr Schedule(const LoweredConv& conv, const ItemShape& item, const Tiling::Work& work,
                     bool may_be_whole)
      : splits(work.reduction_splits) {
    const int64_t channels = conv.groups * conv.out_channels;
    if (may_be_whole && splits == 1) {
      whole_items = item.items();
      whole_channels = channels;
    } else if (may_be_whole) {
      const int64_t parts = item.items() / work.workers * work.workers / item.row_items();
      whole_items = parts * item.row_items();
      whole_channels =
          std::min(channels, parts / item.out_parts * item.item_groups() * item.group_out +
                                 parts % item.out_parts * work.channels);
    }
    split_items = item.items() - whole_items;
    part_elements = PartElements(conv, channels - whole_channels);
  }

  // Of the work, which the blocks take in turn.
  constexpr int64_t shares() const { return whole_items + split_items * splits; }
  constexpr int64_t partial_bytes() const { return RoundUp(4 * splits * part_elements, 256); }

  int64_t splits;
  int64_t whole_items = 0;
  int64_t split_items = 0;
  // Output channels, over all groups.
  int64_t whole_channels = 0;
  int64_t part_elements = 0;
};

}  // namespace haloconv::cuda::gradient

#endif  // HALOCONV_TILING_CUDA_GRADIENT_SCHEDULE_H_
