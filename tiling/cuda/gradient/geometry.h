// The halo weight-gradient kernel's variants and sizes, for the tiler and the kernel alike.
//
// A product is 64 rows by `registers.columns` sums, and its terms are pixels. Rows are input
// channels at some taps. Columns are output channels, at each of the taps that are folded into
// them. An item is the few products that one block sums over its share of the pixels.
#ifndef HALOCONV_TILING_CUDA_GRADIENT_GEOMETRY_H_
#define HALOCONV_TILING_CUDA_GRADIENT_GEOMETRY_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "tiling/cuda/formats.h"
#include "tiling/cuda/weights.h"
#include "tiling/lowering.h"
#include "tiling/slabs.h"
#include "tiling/tiling.h"

namespace haloconv::cuda::gradient {

// What a stage holds. Usual boxes have rows of 16-bit channels.
struct Boxes {
  // A pointwise layer's channels-first tensors where they lie: a row is kPlanarWidth pixels.
  bool planar = false;
  // fp32, which is cut in place into planes of 16-bit boxes: see cutting.cuh.
  bool cut = false;
};
inline constexpr int kPlanarWidth = 64;

// Of a convolution that Copies::After has made.
constexpr bool IsPlanar(const LoweredConv& conv) { return conv.result.channel != 1; }
constexpr Boxes BoxesOf(const LoweredConv& conv) {
  return {.planar = IsPlanar(conv), .cut = Pieces(conv) > 1};
}

inline constexpr auto kUsualColumns =
    std::to_array({16, 32, 48, 64, 80, 96, 112, 128, 160, 192, 224, 256});
inline constexpr auto kPlanarColumns = std::to_array({32, 64, 128, 192});
inline constexpr auto kCutColumns = std::to_array({16, 32, 48, 64, 96, 128, 192});

constexpr std::span<const int> ColumnVariants(Boxes boxes) {
  if (boxes.planar) return kPlanarColumns;
  if (boxes.cut) return kCutColumns;
  return kUsualColumns;
}

inline constexpr int kProductRows = 64;
// One instruction takes a step of two runs. A run's pixels are neighbours in shared memory.
inline constexpr int kRunPixels = 8;
inline constexpr int kStepPixels = 2 * kRunPixels;

inline constexpr int kMaxWarpgroupProducts = 5;
inline constexpr int kMaxProducts = 3 * kMaxWarpgroupProducts;
inline constexpr int kMaxSteps = 64;
inline constexpr int kMaxStages = 8;
inline constexpr int kMaxSourceBoxes = 32;
inline constexpr int kMaxResultBoxes = 16;

// The three warps beside the one that loads. They cut stages, and each thread sums eight channels
// of the bias.
inline constexpr int kSpareThreads = 96;

// Where a column of a product's finished sums lies in shared memory, in floats. The gaps spread
// neighbouring columns, and neighbouring taps, over the banks.
inline constexpr int kSumsPitch = kProductRows + 4;
constexpr int SumsOffset(int column) { return column * kSumsPitch + (column >> 5) * 4; }

// One instance of the kernel.
struct Variant {
  // Those that multiply. An instruction must fit the registers that a thread is launched with.
  constexpr int warpgroups() const { return columns > 192 || boxes.cut ? 2 : 3; }
  constexpr int consumers() const { return 128 * warpgroups(); }

  // Pieces take the registers of one more product.
  constexpr int warpgroup_products() const {
    return std::min(boxes.cut ? 384 / columns - 1 : 256 / columns, kMaxWarpgroupProducts);
  }
  constexpr int most_products() const { return warpgroups() * warpgroup_products(); }

  Boxes boxes;
  int columns;
};

// After this many steps a running sum moves to a partial sum in the workspace. With cut boxes, the
// tensor cores sum only one stage at a time.
constexpr int64_t SegmentSteps(const LoweredConv& conv) {
  return MostSteps(conv.weight_dtype, conv.allow_tf32 || BoxesOf(conv).cut);
}
static_assert(kMaxSteps <= MostSteps(DType::kFp32, /*allow_tf32=*/false));

// The three axes, then the batch.
inline constexpr int kSides = kAxes + 1;
inline constexpr int kBatchSide = kAxes;
using Sides = std::array<int64_t, kSides>;
inline constexpr std::array<int, kSides> kInnermostFirst = {2, 1, 0, kBatchSide};

constexpr int64_t Pixels(const Sides& sides) { return sides[0] * sides[1] * sides[2] * sides[3]; }

constexpr Sides TileOf(const Tiling& tiling) {
  const Extent& pixels = tiling.work.pixels;
  return {pixels[0], pixels[1], pixels[2], tiling.work.batch};
}

// The innermost side that is a whole number of runs, or -1.
constexpr int RunSide(const Sides& tile) {
  for (int side : kInnermostFirst) {
    if (tile[side] % kRunPixels == 0) return side;
  }
  return -1;
}

constexpr int PiecePairs(int pieces) { return pieces * (pieces + 1) / 2; }

// What an item computes, whatever the size of its boxes.
struct ItemShape {
  constexpr ItemShape(const LoweredConv& conv, const Tiling& tiling)
      : variant{BoxesOf(conv), static_cast<int>(tiling.registers.columns)},
        pieces(Pieces(conv)),
        fold(std::max<int64_t>(tiling.staged.weight_taps, 1)),
        column_channels(columns() / fold),
        column_tiles(tiling.work.channels / column_channels),
        source_channels(tiling.staged.channels),
        result_channels(planar() ? columns()
                                 : std::min<int64_t>(column_channels & -column_channels, 64)),
        chunks(tiling.staged.slabs),
        merged(std::max<int64_t>(tiling.merged_groups, 1)),
        group_in(merged * conv.in_channels),
        group_out(merged * conv.out_channels),
        side_by_side(conv.groups > merged && group_out <= column_channels),
        in_parts(CeilDiv(group_in, chunks * source_channels)),
        out_parts(CeilDiv(group_out, tiling.work.channels)),
        group_parts(CeilDiv(conv.groups, merged * item_groups())) {
    const Slabs slabs(conv, {});
    for (int i = 0; i < kAxes; ++i) {
      folds[i] = i == tiling.registers.folded_axis ? fold : 1;
      row_taps[i] = tiling.staged.taps[i] / folds[i];
      tap_parts[i] = CeilDiv(conv.axes[i].kernel, tiling.staged.taps[i]);
      phases[i] = std::min(row_taps[i], slabs.FilterStep(i));
      pitch[i] = slabs.pitch()[i] * folds[i];
      source_halo[i] = (row_taps[i] - 1) / phases[i] * pitch[i];
      result_halo[i] = (folds[i] - 1) * conv.axes[i].tap_distance;
    }
    PackRows();
  }

  constexpr bool planar() const { return variant.boxes.planar; }
  constexpr bool cut() const { return variant.boxes.cut; }
  constexpr int64_t columns() const { return variant.columns; }
  constexpr int64_t item_groups() const { return side_by_side ? column_tiles : 1; }
  constexpr int64_t products() const { return row_tiles * column_tiles; }
  constexpr int64_t source_boxes() const { return item_groups() * chunks * Volume(phases); }
  constexpr int64_t result_boxes() const {
    return fold > 1 ? column_tiles : column_tiles * column_channels / result_channels;
  }
  // Items that have the same output channels.
  constexpr int64_t row_items() const { return in_parts * Volume(tap_parts); }
  // Those items share out the bias, in vectors of eight channels.
  constexpr int64_t bias_vectors() const {
    return CeilDiv(column_tiles * column_channels / 8, row_items());
  }
  constexpr int64_t items() const { return row_items() * out_parts * group_parts; }

  // That TMA makes for one box, and that each step multiplies.
  constexpr int64_t box_loads() const { return cut() ? 2 : 1; }
  constexpr int64_t piece_pairs() const { return PiecePairs(pieces); }

  Variant variant;
  int pieces;
  // Taps in the columns, and output channels for each.
  int64_t fold;
  int64_t column_channels;
  int64_t column_tiles;
  // Of one box.
  int64_t source_channels;
  int64_t result_channels;
  // Boxes of input channels.
  int64_t chunks;
  // Groups that count as one. Sums that pair the channels of two of them are dropped.
  int64_t merged;
  int64_t group_in;
  int64_t group_out;
  // Whether each column tile is a group of its own, with its own source.
  bool side_by_side;

  // How many items divide each dimension of the gradient.
  int64_t in_parts;
  int64_t out_parts;
  int64_t group_parts;
  Extent tap_parts = {};

  // Tap t of an item is row tap t / folds, at column tap t % folds. Row tap r reads the box of
  // phase r % phases, shifted by r / phases * pitch.
  Extent folds = {};
  Extent row_taps = {};
  Extent phases = {};
  Extent pitch = {};
  Sides source_halo = {};
  Sides result_halo = {};

  // A row block is one box's channels at one row tap. The blocks of a product must be evenly
  // spaced: any two are, but four must lie in a line, of taps along this axis or else of chunks.
  int line_axis = kNoAxis;
  int64_t row_tiles = 0;

 private:
  constexpr void PackRows() {
    const int64_t per_tile = kProductRows / source_channels;
    const int64_t blocks = chunks * Volume(row_taps);
    row_tiles =
        per_tile <= 2 ? CeilDiv(blocks, per_tile) : Volume(row_taps) * CeilDiv(chunks, per_tile);
    for (int i = kAxes - 1; i >= 0 && per_tile > 2; --i) {
      const int64_t length = row_taps[i] / phases[i];
      const int64_t longer = row_taps[i] % phases[i];
      const int64_t tiles = blocks / row_taps[i] *
                            (longer * CeilDiv(length + 1, per_tile) +
                             (phases[i] - longer) * CeilDiv(length, per_tile));
      if (tiles >= row_tiles) continue;
      row_tiles = tiles;
      line_axis = i;
    }
  }
};

// The positions that tiles cover. Folded taps shift the result and not the source, so along that
// axis the positions go on past the last output, for as long as the source does.
struct Sweep {
  constexpr Sweep(const LoweredConv& conv, const ItemShape& item) {
    size[kBatchSide] = conv.batch;
    for (int i = 0; i < kAxes; ++i) {
      const LoweredAxis& axis = conv.axes[i];
      size[i] = axis.out_size;
      if (item.folds[i] == 1 || axis.out_size == 0) continue;
      const int64_t last_row_tap = (axis.kernel - 1) / item.fold * item.fold;
      const int64_t end = std::clamp(axis.in_size + axis.padding, axis.out_size,
                                     axis.out_size + item.result_halo[i]);
      first[i] = std::clamp<int64_t>(axis.padding - last_row_tap * axis.tap_distance, 0,
                                     std::min(item.result_halo[i], end - 1));
      size[i] = end - first[i];
    }
  }

  constexpr int64_t Tiles(const Sides& tile) const {
    int64_t tiles = 1;
    for (int i = 0; i < kSides; ++i) tiles *= CeilDiv(size[i], tile[i]);
    return tiles;
  }

  Sides first = {};
  Sides size = {};
};

// One stage of the ring: a plane for each piece, with the source's boxes and then the result's.
struct Stage {
  constexpr Stage(const ItemShape& item, const Sides& tile) : steps(Pixels(tile) / kStepPixels) {
    constexpr int64_t kSwizzlePeriod = 1024;
    for (int i = 0; i < kSides; ++i) {
      source_box[i] = tile[i] + item.source_halo[i];
      result_box[i] = tile[i] + item.result_halo[i];
    }
    source_box_bytes = RoundUp(2 * item.source_channels * Pixels(source_box), kSwizzlePeriod);
    result_box_bytes = RoundUp(2 * item.result_channels * Pixels(result_box), kSwizzlePeriod);
    result_offset = item.source_boxes() * source_box_bytes;
    plane_bytes = result_offset + item.result_boxes() * result_box_bytes;
    bytes = item.pieces * plane_bytes;
    // A line of two or three row blocks is read as one of four.
    if (item.source_channels == 16) {
      const int64_t spacing = item.line_axis != kNoAxis ? source_box_bytes
                              : item.chunks % 4 > 1     ? Volume(item.phases) * source_box_bytes
                                                        : 0;
      overhang = std::max<int64_t>(2 * spacing - (plane_bytes - result_offset), 0);
    }
  }

  int64_t steps;
  Sides source_box = {};
  Sides result_box = {};
  int64_t source_box_bytes = 0;
  int64_t result_box_bytes = 0;
  int64_t result_offset = 0;
  int64_t plane_bytes = 0;
  int64_t bytes = 0;
  // How far rows that are dropped may read past the stage's end.
  int64_t overhang = 0;
};

// In bytes. The ring begins at 0, and barriers come last, a vote's first. Cut stages have a second
// set. Before them lie an item's finished sums and those of its bias, in place of the ring's last
// stages.
struct SharedMemory {
  constexpr SharedMemory(const ItemShape& item, int64_t total)
      : barriers_offset((total - int64_t{16} * (1 + (item.cut() ? 2 : 1) * kMaxStages)) / 16 * 16),
        bias_offset(barriers_offset - int64_t{32} * kSpareThreads),
        sums_offset(bias_offset - 4 * item.products() * SumsOffset(item.variant.columns)) {}

  // The most that fit.
  constexpr int64_t Stages(const Stage& stage) const {
    return sums_offset < 0 ? 0
                           : std::clamp<int64_t>((barriers_offset - stage.overhang) / stage.bytes,
                                                 0, kMaxStages);
  }

  int64_t barriers_offset;
  int64_t bias_offset;
  int64_t sums_offset;
};

}  // namespace haloconv::cuda::gradient

#endif  // HALOCONV_TILING_CUDA_GRADIENT_GEOMETRY_H_
