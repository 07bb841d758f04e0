// The thin kernel's variants and its use of shared memory, for the tiler and the kernel alike.
#ifndef HALOCONV_TILING_CUDA_THIN_GEOMETRY_H_
#define HALOCONV_TILING_CUDA_THIN_GEOMETRY_H_

#include <algorithm>
#include <array>
#include <cstdint>

#include "tiling/cuda/segments.h"
#include "tiling/tiling.h"

namespace haloconv::cuda {

inline constexpr std::array kThinColumns = {16, 32, 48, 64, 96, 128};
inline constexpr int kThinWarpgroups = 2;
// Terms that a warpgroup gathers at once.
inline constexpr int kThinChunk = 32;

// How many blocks' registers fit a multiprocessor.
constexpr int ThinBlocks(int64_t columns, bool fused) {
  if (fused) return columns <= 32 ? 3 : 2;
  return columns <= 32 ? 4 : columns <= 64 ? 3 : 2;
}

// The source as rows of elements. Where pixels lie side by side with all their channels, a row
// holds them all; otherwise each channel has rows of its own.
struct SourceRows {
  explicit constexpr SourceRows(const LoweredConv& conv)
      : pixel(conv.source.channel == 1 && conv.source.space[2] == conv.in_channels
                  ? conv.in_channels
                  : 1),
        planes(conv.in_channels / pixel),
        strides{conv.source.space[0], conv.source.space[1], conv.source.space[2] / pixel} {}

  // Elements of a row for each pixel.
  int64_t pixel;
  int64_t planes;
  Extent strides;
};

// The terms of the product: each row of taps is a run of slots. At an even stride a thread gathers
// two neighbouring slots as one word, and empty ones pad each run to whole words.
struct ThinTerms {
  ThinTerms() = default;
  constexpr ThinTerms(const LoweredConv& conv, bool may_pair) {
    const SourceRows rows(conv);
    const LoweredAxis& width = conv.axes[2];
    const int64_t runs = rows.planes * conv.axes[0].kernel * conv.axes[1].kernel;
    const int64_t odd = FloorMod(width.Phase(0).in_offset * rows.pixel, 2);
    slots = width.kernel * rows.pixel;
    const auto chunks_of = [&](int64_t run) { return CeilDiv(runs * run, kThinChunk); };
    paired = may_pair && width.in_stride * rows.pixel % 2 == 0 && width.tap_distance == 1 &&
             2 * chunks_of(RoundUp(odd + slots, 2)) <= 3 * chunks_of(slots);
    if (paired) first_slot = odd, slots = RoundUp(odd + slots, 2);
    count = runs * slots;
    chunks = chunks_of(slots);
  }

  bool paired = false;
  int64_t first_slot = 0;
  int64_t slots = 0;
  int64_t count = 0;
  int64_t chunks = 0;
};

// In bytes: the weights, two stages of the source, where each term lies in a stage, and the tables
// of the result's and the source's segments.
struct ThinSharedMemory {
  constexpr ThinSharedMemory(const LoweredConv& conv, const Tiling& tiling)
      : result{tiling.work.pixels[0], tiling.work.pixels[1], tiling.work.pixels[2] / kSegment},

        result_entries(RoundUp(Volume(result), 8)) {
    const SourceRows rows(conv);
    for (int i = 0; i < kAxes; ++i)
      source[i] = (tiling.work.pixels[i] - 1) * conv.axes[i].in_stride + conv.axes[i].Halo() + 1;
    width = source[2] * rows.pixel;
    // A row begins at a whole segment of the tensor.
    source[2] = CeilDiv(width + kSegment - 1, kSegment);
    const int64_t segments = rows.planes * Volume(source);
    stage = segments * kSegmentBytes;
    terms = ThinTerms(conv, /*may_pair=*/stage <= 1 << 16);
    const int64_t chunks = terms.chunks;
    stages_offset = 2 * chunks * kThinChunk * tiling.registers.columns;
    terms_offset = stages_offset + 2 * stage;
    result_table_offset = terms_offset + 4 * chunks * kThinChunk;
    source_table_offset = result_table_offset + result_entries * kSegmentEntryBytes;
    total = source_table_offset + segments * kSegmentEntryBytes;
  }

  // Sides of the boxes of segments.
  Extent source = {};
  Extent result;
  // Elements that a row of outputs reads.
  int64_t width;
  ThinTerms terms;
  int64_t result_entries;
  int64_t stages_offset;
  int64_t stage;
  int64_t terms_offset;
  int64_t source_table_offset;
  int64_t result_table_offset;

  int64_t total;
};

}  // namespace haloconv::cuda

#endif  // HALOCONV_TILING_CUDA_THIN_GEOMETRY_H_
