#include "tiling/cuda/gradient/items.h"

#include <algorithm>

#include "tiling/cuda/gradient/rules.h"

namespace haloconv::cuda::gradient {
namespace {

constexpr int64_t kBoxWidths[] = {64, 32, 16};

// Whether tiles of `width` cover `channels` with at most a third more than the narrowest would.
bool WastesLittle(int64_t channels, int64_t width) {
  return 3 * RoundUp(channels, width) <= 4 * RoundUp(channels, 16);
}

// The next larger part that cuts `total` evenly, or 0 after the whole.
int64_t NextPart(int64_t total, int64_t part) {
  return part >= total ? 0 : CeilDiv(total, CeilDiv(total, part) - 1);
}

// Chooses one thing after another: groups, columns, rows, taps, and how many of each.
class ItemLister {
 public:
  using Visit = absl::FunctionRef<void(const Tiling&, const ItemShape&)>;

  ItemLister(const LoweredConv& conv, Visit visit) : conv_(conv), visit_(visit) {}

  void ChooseGroups() {
    int64_t fewest = 1;
    while (!GroupsAreAligned(conv_, fewest)) fewest *= 2;
    // Any fewer would leave the narrowest boxes half empty.
    while (2 * fewest * std::max(conv_.in_channels, conv_.out_channels) <= 16) fewest *= 2;
    for (int64_t count = fewest;; count *= 2) {
      const int64_t merged = std::min(count, conv_.groups);
      tiling_.merged_groups = merged > 1 ? merged : 0;
      in_channels_ = merged * conv_.in_channels;
      out_channels_ = merged * conv_.out_channels;
      groups_ = CeilDiv(conv_.groups, merged);
      ChooseColumns();
      if (groups_ == 1 || std::max(in_channels_, out_channels_) > 32) return;
    }
  }

 private:
  void ChooseColumns() {
    for (int columns : ColumnVariants(BoxesOf(conv_))) {
      tiling_.registers = {.columns = columns};
      tiling_.staged.weight_taps = 0;
      if (SuitsWithoutFolding(columns)) ChooseRows(columns);
      for (int64_t width : kBoxWidths) {
        const int64_t fold = columns / width;
        if (columns % width != 0 || fold < 2 || !WastesLittle(out_channels_, width)) continue;
        if (width == 16 && out_channels_ > 48) continue;
        for (int axis = 0; axis < kAxes; ++axis) {
          if (!IsWorthFolding(conv_.axes[axis], fold, width)) continue;
          tiling_.registers.folded_axis = axis;
          tiling_.staged.weight_taps = fold;
          ChooseRows(width);
        }
      }
    }
  }

  bool SuitsWithoutFolding(int64_t columns) const {
    // Planar boxes come in few widths.
    if (IsPlanar(conv_)) return columns < 2 * out_channels_ + 32;
    return WastesLittle(out_channels_, columns) && (columns >= 64 || columns >= out_channels_);
  }

  // All taps, or else nearly even shares of them that make a wide instruction.
  static bool IsWorthFolding(const LoweredAxis& axis, int64_t fold, int64_t width) {
    return axis.in_stride == 1 && (fold == axis.kernel || fold * width >= 128) &&
           8 * RoundUp(axis.kernel, fold) <= 9 * axis.kernel + 1;
  }

  void ChooseRows(int64_t column_channels) {
    column_channels_ = column_channels;
    if (IsPlanar(conv_)) {
      tiling_.staged.channels = kProductRows;
      return ChooseTaps();
    }
    for (int64_t width : kBoxWidths) {
      if (!WastesLittle(in_channels_, width) || (width == 16 && in_channels_ > 48)) continue;
      // Narrow boxes load more slowly, and pay only by pairing taps where products are many.
      if (width == 32 && in_channels_ % 64 == 0 && tiling_.registers.columns > 96) continue;
      tiling_.staged.channels = width;
      ChooseTaps();
    }
  }

  // Takes more and more taps: along the width, then whole rows of them, then whole planes.
  void ChooseTaps() {
    Extent& taps = tiling_.staged.taps;
    taps = {1, 1, 1};
    const int folded = tiling_.registers.folded_axis;
    if (folded != kNoAxis) taps[folded] = tiling_.staged.weight_taps;
    if (!ChooseCounts()) return;
    for (int i = kAxes - 1; i >= 0; --i) {
      const int64_t fold = taps[i];
      const int64_t row_taps = CeilDiv(conv_.axes[i].kernel, fold);
      for (int64_t part = NextPart(row_taps, 1); part > 0; part = NextPart(row_taps, part)) {
        taps[i] = part * fold;
        if (taps[i] > kMaxTilingValue) return;
        if (4 * RoundUp(row_taps, part) <= 5 * row_taps && !ChooseCounts()) return;
      }
    }
  }

  // Returns whether any item fits.
  bool ChooseCounts() {
    const int64_t all_chunks = CeilDiv(in_channels_, tiling_.staged.channels);
    const int64_t all_tiles =
        out_channels_ <= column_channels_ ? groups_ : CeilDiv(out_channels_, column_channels_);
    bool any = false;
    for (int64_t chunks = tiling_.merged_groups > 0 ? all_chunks : 1; chunks > 0;
         chunks = NextPart(all_chunks, chunks)) {
      tiling_.staged.slabs = chunks;
      for (int64_t tiles = 1; tiles > 0; tiles = NextPart(all_tiles, tiles)) {
        tiling_.work.channels = tiles * column_channels_;
        const ItemShape item(conv_, tiling_);
        if (!ItemFits(item)) {
          if (tiles == 1) return any;
          break;
        }
        any = true;
        visit_(tiling_, item);
      }
    }
    return any;
  }

  const LoweredConv& conv_;
  Visit visit_;
  Tiling tiling_;
  // Once groups are merged.
  int64_t in_channels_ = 0;
  int64_t out_channels_ = 0;
  int64_t groups_ = 0;
  int64_t column_channels_ = 0;
};

}  // namespace

void ForEachItem(const LoweredConv& conv,
                 absl::FunctionRef<void(const Tiling&, const ItemShape&)> visit) {
  ItemLister(conv, visit).ChooseGroups();
}

}  // namespace haloconv::cuda::gradient
