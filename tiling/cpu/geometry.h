// Sizes that the CPU kernels and their tilers must agree on. Plain data.
#ifndef HALOCONV_TILING_CPU_GEOMETRY_H_
#define HALOCONV_TILING_CPU_GEOMETRY_H_

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <utility>

#include "tiling/lowering.h"
#include "tiling/slabs.h"
#include "tiling/tiling.h"

namespace haloconv::cpu {

// A staged slab is [channel block][sample][depth][height][width][kBlock] in fp32, so that the
// distance between pixels is a constant and one pixel's block is one cache line.
inline constexpr int64_t kBlock = 16;

inline constexpr int kMaxVectors = 4;
inline constexpr int kMaxRows = 14;
// Rows that are read in place each take a register for their address.
inline constexpr int kMaxRowsInPlace = 9;
inline constexpr int kMaxStagedSlabs = 64;

// A microkernel keeps rows x vectors sums, one row of weights and one broadcast input in registers.
constexpr int MostRows(int64_t vectors, int64_t registers) {
  return static_cast<int>(std::min<int64_t>(kMaxRows, (registers - 1 - vectors) / vectors));
}

// The strides of a dense box whose elements are `step` apart.
constexpr Extent DenseStrides(const Extent& size, int64_t step) {
  return {size[1] * size[2] * step, size[2] * step, step};
}

// Of the `count` coordinates first + i * step, the i that lie inside an axis of the source.
constexpr std::pair<int64_t, int64_t> Inside(const LoweredAxis& axis, int64_t first, int64_t step,
                                             int64_t count) {
  const int64_t begin = std::clamp<int64_t>(-FloorDiv(first, step), 0, count);
  return {begin, std::clamp(-FloorDiv(first - axis.in_size, step), begin, count)};
}

// From the strides between the source's pixels, those between neighbouring results' inputs.
constexpr Extent Strided(const LoweredConv& conv, Extent strides) {
  for (int i = 0; i < kAxes; ++i) strides[i] *= conv.axes[i].in_stride;
  return strides;
}

// Whether any tap of any result lies outside the source.
constexpr bool ReadsPadding(const LoweredConv& conv) {
  return std::ranges::any_of(conv.axes, [](const LoweredAxis& axis) {
    for (int64_t index = 0; index < axis.out_stride; ++index) {
      const AxisPhase phase = axis.Phase(index);
      const int64_t last = phase.in_offset + (phase.outputs - 1) * axis.in_stride +
                           (phase.taps - 1) * axis.tap_distance;
      if (phase.taps > 0 && phase.outputs > 0 && (phase.in_offset < 0 || last >= axis.in_size))
        return true;
    }
    return false;
  });
}

// Whether vectors of channels can be loaded from a tensor, or stored to it, as it is.
constexpr bool HoldsVectors(const LoweredConv& conv, const Layout& layout) {
  return conv.dtype == DType::kFp32 && layout.channel == 1;
}

// The instruction set that has fast dot products of bf16 pairs and of byte quads, and the one that
// has only the second.
inline constexpr std::string_view kPairSet = "AVX3_ZEN4";
inline constexpr std::string_view kQuadSet = "AVX3_DL";
// This one emulates both, so that any x86 processor can check their kernels.
inline constexpr std::string_view kEmulatingSet = "SSE2";

// What four bytes of the input and of the panel hold.
enum class Words : uint8_t {
  kFloats,
  // Two bf16 values.
  kPairs,
  // Two int16 values.
  kShorts,
  // Four bytes: unsigned ones in the input, and signed ones in the panel.
  kQuads,
};

constexpr Words WordsOf(DType dtype, int packing) {
  if (packing == 2) return IsByte(dtype) ? Words::kShorts : Words::kPairs;
  return packing == 4 ? Words::kQuads : Words::kFloats;
}

// To a kernel that uses them, `packing` channels of the source are one word. It only moves a bf16
// pair's bits, as if they were fp32. Bytes, as quads or widened to pairs, are always gathered into
// slabs, so their strides stay in bytes.
constexpr LoweredConv InWords(LoweredConv conv, int packing) {
  conv.in_channels = CeilDiv(conv.in_channels, packing);
  if (packing > 1 && IsByte(conv.dtype)) conv.dtype = DType::kInt32;
  if (packing == 1 || conv.dtype == DType::kInt32) return conv;
  conv.dtype = DType::kFp32;
  conv.source.outer /= 2;
  for (int64_t& stride : conv.source.space) stride /= 2;
  return conv;
}

// How many whole numbers up to `largest` fp32 is sure to add exactly.
constexpr int64_t MostExactTerms(int64_t largest) { return (1 << 24) / largest; }

// In one step, for products of two bytes less any zero points.
inline constexpr int64_t kMostByteTerms = MostExactTerms(int64_t{255} * 255);
inline constexpr int64_t kMostQuadTerms = 2048;

constexpr bool IsPointwise(const LoweredConv& conv) {
  return Volume(conv.Kernel()) == 1 && conv.Phases() == 1 && !ReadsPadding(conv);
}

// Whether the microkernel can take its input from the source itself, with 32-bit offsets.
constexpr bool CanSkipStaging(const LoweredConv& conv) {
  int64_t reach = conv.in_channels;
  for (int i = 0; i < kAxes; ++i) {
    const int64_t stride = std::max(conv.source.space[i], -conv.source.space[i]);
    reach += std::min(conv.axes[i].Halo(), conv.axes[i].in_size) * stride;
  }
  return HoldsVectors(conv, conv.source) && reach < int64_t{1} << 31 && !ReadsPadding(conv);
}

// The source that `pixels` results of one phase read, padding included.
constexpr Extent SpanOf(const LoweredConv& conv, Extent pixels) {
  for (int i = 0; i < kAxes; ++i) {
    const LoweredAxis& axis = conv.axes[i];
    pixels[i] = (pixels[i] - 1) * axis.in_stride + (axis.PhaseTaps() - 1) * axis.tap_distance + 1;
  }
  return pixels;
}

// Where the microkernel finds its input.
enum class Feed : uint8_t {
  kSlabs,
  // The source itself. A slab that serves a single tap would be staged only to be read once.
  kInPlace,
  // One dense copy of a tile's span, for pixels that would fill little of a block.
  kSpan,
};

constexpr bool SuitsSpans(const LoweredConv& conv) {
  const bool dense = std::ranges::all_of(conv.axes, [](const LoweredAxis& axis) {
    return axis.tap_distance == 1 && axis.in_stride <= axis.kernel;
  });
  return dense && conv.dtype != DType::kInt32 && conv.in_channels <= kBlock / 2 &&
         Volume(conv.Kernel()) <= 4096 / conv.in_channels;
}

constexpr Feed FeedOf(const LoweredConv& conv, const Tiling& tiling) {
  if (conv.pass == Pass::kWeightGradient) {
    const bool whole =
        tiling.staged.taps == conv.Kernel() && tiling.staged.channels == conv.in_channels;
    return whole && Volume(tiling.transform_tile) == 0 && SuitsSpans(conv) ? Feed::kSpan
                                                                           : Feed::kSlabs;
  }
  if (tiling.registers.rows > kMaxRowsInPlace) return Feed::kSlabs;
  if (Volume(tiling.staged.taps) == 1 && CanSkipStaging(conv)) return Feed::kInPlace;
  return SuitsSpans(conv) ? Feed::kSpan : Feed::kSlabs;
}

// Of the source and the result together.
constexpr int64_t ActivationElements(const LoweredConv& conv) {
  return conv.batch * conv.groups *
         (Volume(conv.InSize()) * conv.in_channels + Volume(conv.OutSize()) * conv.out_channels);
}

// A result that no cache would keep is stored around them, which saves reading it first.
constexpr bool OverflowsCaches(const LoweredConv& conv) {
  return conv.batch * Volume(conv.OutSize()) * conv.groups * conv.out_channels >= int64_t{8} << 20;
}

// One worker's scratch memory. Sizes are in four-byte words, and multiples of kBlock.
struct Scratch {
  constexpr Scratch(const LoweredConv& conv, const Tiling& tiling)
      : box(Slabs(conv, tiling.staged.taps).BoxFor(tiling.work.pixels)),
        block_stride(tiling.work.batch * Volume(box) * kBlock),
        slab_stride(block_stride * CeilDiv(tiling.staged.channels, kBlock)) {
    const int64_t pixels = tiling.work.batch * Volume(tiling.work.pixels);
    const int64_t terms = Volume(tiling.staged.taps) * tiling.staged.channels;
    // A window may be read in place where the whole cannot, but never the other way round.
    const Feed feed = FeedOf(conv, tiling);
    if (feed == Feed::kSlabs) staged = slab_stride * std::max<int64_t>(tiling.staged.slabs, 1);
    if (feed == Feed::kSpan) {
      staged = RoundUp(
          tiling.work.batch * Volume(SpanOf(conv, tiling.work.pixels)) * conv.in_channels, kBlock);
    }
    if (conv.pass == Pass::kWeightGradient) {
      offsets = RoundUp(pixels, kBlock);
      panel = RoundUp(pixels * tiling.registers.columns, kBlock);
      sums = RoundUp((terms + 1) * tiling.work.channels, kBlock);
    } else {
      offsets = RoundUp(terms * tiling.staged.slabs, kBlock);
      panel = tiling.resident_weights ? 0 : offsets * tiling.registers.columns;
      sums = RoundUp((pixels + 1) * tiling.work.channels, kBlock);
    }
  }

  constexpr int64_t Words() const { return staged + offsets + panel + sums; }

  Extent box;
  int64_t block_stride;
  int64_t slab_stride;

  int64_t staged = 0;
  // Where each term of the microkernel's sum finds its input.
  int64_t offsets = 0;
  // The microkernel's other operand: weights, or output gradients.
  int64_t panel = 0;
  // With one more row for the bias.
  int64_t sums = 0;
};

// Packed weights are [group][column block][phase][channel block][slab][tap][channel][column].
constexpr int64_t PanelWords(const LoweredConv& conv, const Tiling& tiling) {
  return Volume(conv.Kernel()) * conv.in_channels * tiling.registers.columns;
}
constexpr int64_t Panels(const LoweredConv& conv, const Tiling& tiling) {
  return conv.groups * CeilDiv(conv.out_channels, tiling.registers.columns);
}

constexpr int64_t WeightWords(const LoweredConv& conv) {
  return conv.groups * conv.out_channels * Volume(conv.Kernel()) * conv.in_channels;
}

// One part of a split weight gradient is plain weights, then the bias.
constexpr int64_t PartialWords(const LoweredConv& conv) {
  return WeightWords(conv) + conv.groups * conv.out_channels;
}

// The first phase has the most taps.
constexpr int64_t MostSlabs(const LoweredConv& conv, const Extent& taps) {
  return Slabs(conv, taps).Count(conv.PhaseAt(0));
}

}  // namespace haloconv::cpu

#endif  // HALOCONV_TILING_CPU_GEOMETRY_H_
