// Which items of a weight gradient split their pixels, and the workspace that their partial sums
// take.
#ifndef HALOCONV_TILING_CUDA_GRADIENT_SCHEDULE_H_
#define HALOCONV_TILING_CUDA_GRADIENT_SCHEDULE_H_

#include <algorithm>
#include <cstdint>

#include "tiling/cuda/gather_geometry.h"
#include "tiling/cuda/gradient/geometry.h"

namespace haloconv::cuda::gradient {

constexpr int64_t SegmentTiles(const LoweredConv& conv, int64_t steps) {
  return SegmentSteps(conv.weight_dtype) / steps;
}

// Whether an item could finish its sums in one go. Only the merge undoes an unrolling.
constexpr bool MayBeWhole(const LoweredConv& conv, const Tiling& tiling, int64_t windows,
                          int64_t tiles) {
  return tiling.unrolled_axes == 0 && windows == 1 &&
         tiles <= SegmentTiles(conv, Pixels(TileOf(tiling)) / kStepPixels);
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
    } else if (may_be_whole && work.workers > 0) {
      const int64_t parts = item.items() / work.workers * work.workers / item.row_items();
      whole_items = parts * item.row_items();
      whole_channels =
          std::min(channels, parts / item.out_parts * item.item_groups() * item.group_out +
                                 parts % item.out_parts * work.channels);
    }
    split_items = item.items() - whole_items;
    part_elements = PartElements(conv, channels - whole_channels);
  }

  constexpr int64_t blocks() const { return whole_items + split_items * splits; }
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
