// The banded kernel's variants and its use of shared memory, for the tiler and the kernel alike.
#ifndef HALOCONV_TILING_CUDA_BANDED_GEOMETRY_H_
#define HALOCONV_TILING_CUDA_BANDED_GEOMETRY_H_

#include <algorithm>
#include <array>
#include <cstdint>

#include "tiling/cuda/segments.h"
#include "tiling/tiling.h"

namespace haloconv::cuda {

// A block takes this many channels, and a warp one of them.
inline constexpr int kBandedChannels = 16;
// One mma gives 16 segments of outputs, and reads this many inputs for each.
inline constexpr int kBandedTileOutputs = 16 * kSegment;
inline constexpr int kBandStep = 16;

struct BandedVariant {
  // The filter's depth if the kernel streams along that axis, or else 1.
  int fold;
  // Of kBandedTileOutputs outputs, for each channel.
  int tiles;
  // Segments of the next box that each warp holds in registers.
  int prefetched;

  // How many blocks' registers fit a multiprocessor.
  constexpr int Blocks(bool prefetches) const {
    return (4 * fold + 2) * tiles + 2 * fold + (prefetches ? 2 * prefetched : 6) <= 42 ? 2 : 1;
  }
};

inline constexpr auto kBandedVariants = std::to_array<BandedVariant>({
    {1, 2, 10},
    {1, 4, 6},
    {1, 8, 14},
    {3, 4, 8},
    {5, 2, 6},
    {7, 2, 6},
});

// The index into kBandedVariants, or -1.
constexpr int FindBandedVariant(const LoweredConv& conv, const Tiling& tiling) {
  const int64_t fold = tiling.registers.folded_axis == kNoAxis ? 1 : conv.axes[0].kernel;
  const auto* found = std::ranges::find_if(kBandedVariants, [&](const BandedVariant& variant) {
    return variant.fold == fold && variant.tiles * kBandedTileOutputs == tiling.registers.rows;
  });
  return found == kBandedVariants.end() ? -1 : static_cast<int>(found - kBandedVariants.begin());
}

// In RUNS a warp's tiles lie on neighbouring rows, and share what they load.
constexpr int64_t StackedRows(const Tiling& tiling) {
  return tiling.registers.patches ? 1 : tiling.registers.rows / kBandedTileOutputs;
}

// The matrix that takes a row of inputs to one segment of outputs.
struct Band {
  explicit constexpr Band(const LoweredAxis& width) {
    const int64_t span = (kSegment - 1) * width.in_stride + width.Halo() + 1;
    steps = CeilDiv(span, kBandStep);
    for (int64_t vector = 2; vector <= kSegment; vector *= 2) {
      const int64_t wanted = FloorMod(width.Phase(0).in_offset, vector);
      if (span + wanted <= steps * kBandStep) lead = wanted;
    }
  }

  int64_t steps;
  // Inputs ahead of the first tap, which align the rows of a channels-first source.
  int64_t lead = 0;
};

// One plane of a work item in shared memory: for each channel, rows of segments.
struct ChannelPlanes {
  // The pitches put neighbouring rows, samples and channels on different banks.
  constexpr ChannelPlanes(const Tiling& tiling, int64_t rows, int64_t row_segments)
      : sides{tiling.work.batch, rows, row_segments | 1},
        sample_pitch(
            rows * sides[2] +
            (sides[0] > 1 ? FloorMod(tiling.work.pixels[2] / kSegment - rows * sides[2], 8) : 0)),
        pitch(RoundUp(sides[0] * sample_pitch, 8) + 1) {}

  constexpr int64_t Bytes() const { return (kBandedChannels * pitch + 2) * kSegmentBytes; }

  Extent sides;
  // In segments. From one channel to the next there is always one to spare.
  int64_t sample_pitch;
  int64_t pitch;
};

// How many neighbouring channels move together. With 1, elements move along the rows.
constexpr int ChannelVector(const Layout& layout, int64_t channels) {
  const int64_t all = channels | layout.outer | layout.space[0] | layout.space[1] |
                      layout.space[2] | layout.alignment / 2 | 4;
  return layout.channel == 1 ? static_cast<int>(all & -all) : 1;
}

// A block lists its work items before it starts.
inline constexpr int kMostBandedItems = 47;
inline constexpr int kBandedItemBytes = 48;

struct Range {
  int64_t begin;
  int64_t end;
};

// The part of a work item's box that can lie inside the source, along the height or the width.
constexpr Range UsefulSource(const LoweredAxis& axis, int64_t tile, int64_t lead) {
  const int64_t first = axis.Phase(0).in_offset - lead;
  const int64_t last = first + (axis.out_size - 1) / tile * tile * axis.in_stride;
  const int64_t side = lead + (tile - 1) * axis.in_stride + axis.Halo() + 1;
  return {std::clamp<int64_t>(-last, 0, side), std::clamp<int64_t>(axis.in_size - first, 0, side)};
}

constexpr int64_t ChannelTiles(const LoweredConv& conv) {
  return CeilDiv(conv.groups, kBandedChannels);
}

// Blocks for each tile of channels.
constexpr int64_t BandedWorkers(int64_t items, const Tiling& tiling) {
  return std::min(items, RoundUp(CeilDiv(items, kMostBandedItems), tiling.work.workers));
}

// In bytes: the list of items, the source's stages, the bands, the result's planes, then the two
// tables of segments.
struct BandedSharedMemory {
  constexpr BandedSharedMemory(const LoweredConv& conv, const Tiling& tiling)
      : band(conv.axes[2]),
        source(tiling,
               (tiling.work.pixels[1] - 1) * conv.axes[1].in_stride + conv.axes[1].Halo() + 1,
               (tiling.work.pixels[2] / kSegment - 1) * conv.axes[2].in_stride + 2 * band.steps),
        result(tiling, tiling.work.pixels[1], tiling.work.pixels[2] / kSegment),
        band_words(kSegment * conv.axes[2].in_stride +
                   conv.axes[0].kernel * conv.axes[1].kernel * band.steps * kBandStep),
        // Unrolled loops read past the last segment.
        source_entries(RoundUp(Volume(source.sides),
                               int64_t{kBandedChannels} *
                                   kBandedVariants[FindBandedVariant(conv, tiling)].prefetched)),
        bands_offset(kSourceOffset + tiling.stages.input * source.Bytes()),
        result_offset(bands_offset + 4 * kBandedChannels * band_words),
        source_table_offset(result_offset + result.Bytes()),
        result_table_offset(source_table_offset + source_entries * kSegmentEntryBytes),
        total(result_table_offset + tiling.registers.rows / kSegment * kSegmentEntryBytes) {}

  static constexpr int64_t kSourceOffset = (kMostBandedItems + 1) * kBandedItemBytes;

  Band band;
  ChannelPlanes source;
  ChannelPlanes result;
  // For each channel.
  int64_t band_words;
  int64_t source_entries;
  int64_t bands_offset;
  int64_t result_offset;
  int64_t source_table_offset;
  int64_t result_table_offset;
  int64_t total;
};

}  // namespace haloconv::cuda

#endif  // HALOCONV_TILING_CUDA_BANDED_GEOMETRY_H_
