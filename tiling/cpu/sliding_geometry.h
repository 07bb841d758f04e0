// Sizes that the sliding-window kernels and their tilers must agree on. Plain data.
#ifndef HALOCONV_TILING_CPU_SLIDING_GEOMETRY_H_
#define HALOCONV_TILING_CPU_SLIDING_GEOMETRY_H_

#include <algorithm>
#include <cstdint>

#include "tiling/cpu/geometry.h"

namespace haloconv::cpu {

inline constexpr int kMaxStripTaps = 7;

// Half of the registers hold a strip's sums.
constexpr int LongestStrip(int64_t registers) { return registers >= 32 ? 16 : 8; }

inline constexpr int kMaxListedTaps = 32;
inline constexpr int kLongestListedStrip = 8;

// Of any phase.
constexpr int64_t MostTaps(const LoweredConv& conv) {
  return Volume(conv.PerAxis([](const LoweredAxis& axis) { return axis.PhaseTaps(); }));
}

// For products of two bytes, less this problem's zero points.
constexpr int64_t MostExactTerms(const LoweredConv& conv) {
  return MostExactTerms(Reach(conv.dtype, conv.fusion.source_zero_point) *
                        Reach(conv.weight_dtype, conv.fusion.weight_zero_point));
}

// Longer sums go a few rows of taps at a time, and those steps add up in int32.
constexpr bool SumsInSteps(const LoweredConv& conv) {
  return IsByte(conv.dtype) && Volume(conv.Kernel()) * conv.in_channels > MostExactTerms(conv);
}
constexpr int64_t RowsInAStep(const LoweredConv& conv, int64_t row_taps) {
  return MostExactTerms(conv) / (std::min(row_taps, conv.axes[2].kernel) * conv.in_channels);
}

// See TapLists. Sliding loops do better where many taps share an input, with wide vectors, which
// come with longer strips, and on tensors that they must prefetch, unless those have phases.
constexpr bool SuitsTapLists(const LoweredConv& conv, int64_t lanes) {
  const Extent sharing = Slabs::AllTaps(conv);
  return conv.pass != Pass::kWeightGradient && conv.in_channels == 1 && lanes < kBlock &&
         sharing[2] <= 4 && Volume(sharing) <= 9 && MostTaps(conv) <= kMaxListedTaps &&
         (ActivationElements(conv) < 8 << 20 || conv.Phases() > 1);
}

// A last, partial column overlaps the one before it.
constexpr int64_t ColumnStart(int64_t channel, int64_t width, int64_t channels) {
  return std::clamp<int64_t>(channels - width, 0, channel);
}

// A column is the channels of the result that one strip computes: a vector of whole groups side by
// side, or a single channel whose source channels fill the lanes. staged.channels is the lanes.
struct SlidingGeometry {
  constexpr SlidingGeometry(const LoweredConv& conv, const Tiling& tiling)
      : across_lanes(tiling.registers.columns == 1),
        strip_rows(tiling.registers.patches ? 2 : 1),
        lanes(tiling.staged.channels),
        groups(across_lanes ? conv.groups : 1),
        channels(conv.out_channels * conv.groups / groups),
        columns(CeilDiv(channels, tiling.registers.columns)),
        // One item takes both of two columns that overlap.
        ranges(CeilDiv(std::max<int64_t>(channels / tiling.registers.columns, 1),
                       tiling.work.channels / tiling.registers.columns)),
        repeats(across_lanes ? CeilDiv(conv.in_channels, lanes) : conv.in_channels),
        column_words((Volume(conv.Kernel()) * repeats + (conv.pass == Pass::kWeightGradient)) *
                     lanes),
        result_pitch(tiling.work.channels + tiling.registers.columns),
        source_pitch(across_lanes ? repeats * lanes : result_pitch) {
    const bool whole_vectors = across_lanes ? conv.in_channels % lanes == 0 : channels >= lanes;
    // A large filter reads each pixel so often that a dense copy, which stays in the L1 cache,
    // pays.
    const bool large = !across_lanes && conv.axes[1].kernel * conv.axes[2].kernel > 100;
    source_in_place = conv.source.channel == 1 && whole_vectors && !large;
    result_in_place =
        conv.result.channel == 1 && (across_lanes || whole_vectors) && !conv.fusion.active;
    in_bf16 = conv.dtype == DType::kBf16 && conv.pass != Pass::kWeightGradient && source_in_place &&
              result_in_place;
    if (conv.dtype != DType::kFp32 && !in_bf16) source_in_place = result_in_place = false;
    // Sliding strips of bf16 share each input's conversion.
    lists_taps = strip_rows == 1 && !in_bf16 && SuitsTapLists(conv, lanes);
  }

  // The source that a tile of one phase reads, without padding.
  static constexpr Extent Box(const LoweredConv& conv, const Extent& pixels) {
    Extent box = SpanOf(conv, pixels);
    for (int i = 0; i < kAxes; ++i) box[i] = std::min(box[i], conv.axes[i].in_size);
    return box;
  }

  // Packed weights are [group][column][phase][row of taps][repeat][tap][lane]. So is each part of
  // a weight gradient, with one more vector in each column for the bias.
  constexpr int64_t PackedWords() const { return groups * columns * column_words; }

  // A strip's input or result, so many elements further on.
  void* After(const void* data, int64_t elements) const {
    return static_cast<char*>(const_cast<void*>(data)) + elements * (in_bf16 ? 2 : 4);
  }

  bool across_lanes;
  int64_t strip_rows;
  int64_t lanes;
  // Those that are not side by side, and the result channels of each.
  int64_t groups;
  int64_t channels;
  int64_t columns;
  int64_t ranges;
  // Vectors of weights for each tap.
  int64_t repeats;
  int64_t column_words;
  // Between staged pixels.
  int64_t result_pitch;
  int64_t source_pitch;
  bool source_in_place = false;
  bool result_in_place = false;
  // Otherwise strips read and write fp32.
  bool in_bf16 = false;
  bool lists_taps = false;
};

inline constexpr int64_t kTapRowWords = 8;

// One worker's scratch memory, in words.
struct SlidingScratch {
  constexpr SlidingScratch(const LoweredConv& conv, const Tiling& tiling,
                           const SlidingGeometry& geometry)
      : tap_rows(RoundUp(MostSlabs(conv, tiling.staged.taps) * geometry.strip_rows * kTapRowWords,
                         kBlock)),
        masks(RoundUp(tiling.work.pixels[2] * conv.axes[2].PhaseTaps(), kBlock)),
        bias(RoundUp(geometry.result_pitch, kBlock)),
        rows(geometry.result_in_place
                 ? 0
                 : RoundUp(
                       geometry.strip_rows * tiling.work.pixels[2] * geometry.result_pitch + kBlock,
                       kBlock)),
        totals(SumsInSteps(conv) ? rows : 0),
        staged(geometry.source_in_place
                   ? 0
                   : RoundUp(Volume(SlidingGeometry::Box(conv, tiling.work.pixels)) *
                                 geometry.source_pitch,
                             kBlock)) {}

  constexpr int64_t Words() const { return 2 * tap_rows + masks + bias + rows + totals + staged; }

  // Twice: all of a phase's, and those that one row of results uses.
  int64_t tap_rows;
  int64_t masks;
  int64_t bias;
  // With room for an epilogue to read a whole last vector.
  int64_t rows;
  int64_t totals;
  int64_t staged;
};

}  // namespace haloconv::cpu

#endif  // HALOCONV_TILING_CPU_SLIDING_GEOMETRY_H_
