// Depthwise layers whose rows of taps are too short for sliding to pay.
//
// A row of results is cut where a tap enters or leaves the padding. Each part has a plain list of
// its taps, so the inner loop tests nothing. The sums keep the order of the sliding loops.
#ifndef HALOCONV_OPS_CONV_CPU_TAP_LISTS_H_
#define HALOCONV_OPS_CONV_CPU_TAP_LISTS_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <tuple>

#include "ops/conv/cpu/staging.h"
#include "ops/conv/cpu/strips.h"

namespace haloconv::cpu {

class TapLists {
 public:
  // Takes a phase's taps, whose weights begin at `weights` in a column. Returns where they end.
  int64_t Begin(const LoweredConv& conv, const Slabs& slabs, const Phase& phase,
                const PixelTile& tile, const Extent& strides, int64_t weights, int64_t lanes) {
    count_ = 0;
    size_ = tile.size;
    slabs.ForEach(phase, [&](const Slab& slab) {
      Extent at = slab.in_offset;
      for (int64_t tap = 0; tap < slab.taps[2]; ++tap, weights += lanes) {
        Reach& reach = taps_[count_++];
        reach.tap = {Dot(at, strides), weights};
        for (int i = 0; i < kAxes; ++i) {
          const LoweredAxis& axis = conv.axes[i];
          std::tie(reach.begin[i], reach.end[i]) =
              Inside(axis, tile.origin[i] * axis.in_stride + at[i], axis.in_stride, tile.size[i]);
        }
        at[2] += slabs.pitch()[2] * conv.axes[2].in_stride;
      }
    });
    return weights;
  }

  void Run(const Job& job, const SlidingGeometry& geometry, const StripRow& row, int64_t depth,
           int64_t height) const {
    ListedStrip strip{.input_step = row.input_step,
                      .weights = row.weights,
                      .column_words = geometry.column_words,
                      .bias = row.bias,
                      .result_step = row.result_step,
                      .channels = row.channels};
    const int64_t longest = std::min<int64_t>(job.tiling.registers.rows, kLongestListedStrip);
    ForEachPart(depth, height, [&](int64_t first, int64_t end, auto taps) {
      strip.taps = taps;
      for (const int64_t length = EvenPart(end - first, longest); first < end; first += length) {
        strip.input = static_cast<const float*>(row.input) + first * row.input_step;
        strip.results = static_cast<float*>(row.results) + first * row.result_step;
        job.set.strips->listed[std::min(length, end - first) - 1](strip);
      }
    });
  }

 private:
  // Calls visit(first result, end, taps) for each part of a row of the tile.
  template <class Visit>
  void ForEachPart(int64_t depth, int64_t height, Visit visit) const {
    std::array<ListedTap, kMaxListedTaps> list;
    for (int64_t first = 0, end = 0; first < size_[2]; first = end) {
      end = size_[2];
      size_t count = 0;
      for (const Reach& reach : std::span(taps_).first(count_)) {
        if (!reach.Has(0, depth) || !reach.Has(1, height) || reach.end[2] <= first) continue;
        const bool inside = reach.begin[2] <= first;
        if (inside) list[count++] = reach.tap;
        end = std::min(end, inside ? reach.end[2] : reach.begin[2]);
      }
      visit(first, end, std::span<const ListedTap>(list).first(count));
    }
  }

  // The tile's results for which a tap reads no padding.
  struct Reach {
    bool Has(int axis, int64_t result) const { return begin[axis] <= result && result < end[axis]; }

    ListedTap tap;
    Extent begin;
    Extent end;
  };

  std::array<Reach, kMaxListedTaps> taps_;
  size_t count_ = 0;
  Extent size_ = {};
};

}  // namespace haloconv::cpu

#endif  // HALOCONV_OPS_CONV_CPU_TAP_LISTS_H_
