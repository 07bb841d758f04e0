// Sizes that the Winograd kernel and its tiler must agree on. Plain data.
#ifndef HALOCONV_TILING_CPU_WINOGRAD_GEOMETRY_H_
#define HALOCONV_TILING_CPU_WINOGRAD_GEOMETRY_H_

#include <algorithm>
#include <array>
#include <cstdint>

#include "tiling/cpu/geometry.h"

namespace haloconv::cpu {

// F(outputs, taps), which takes outputs + taps - 1 products along an axis.
struct AxisMethod {
  int64_t outputs;
  int64_t taps;
  // How much it magnifies the rounding of its products' sums, at the worst output. With two taps,
  // that allows for a border result, which has only half of its neighbours' terms.
  double error_gain;
};

inline constexpr std::array<AxisMethod, 6> kAxisMethods = {
    {{2, 3, 1.29}, {3, 2, 1.63}, {2, 5, 2.33}, {3, 4, 2.45}, {4, 3, 2.71}, {5, 2, 3.9}}};

inline constexpr int64_t kMaxPoints = 6 * 6 * 6;
inline constexpr int64_t kMaxTileTaps = 5 * 5 * 5;

constexpr Extent PointsOf(const Extent& outputs, const Extent& taps) {
  return {outputs[0] + taps[0] - 1, outputs[1] + taps[1] - 1, outputs[2] + taps[2] - 1};
}
constexpr Extent PointsOf(const Tiling& tiling) {
  return PointsOf(tiling.transform_tile, tiling.staged.taps);
}

// In a work item's box.
constexpr int64_t TilesOf(const Tiling& tiling) {
  return tiling.work.batch * Volume(tiling.work.pixels) / Volume(tiling.transform_tile);
}

// An odd number of cache lines spreads a tile's points over the cache's sets.
constexpr int64_t PointStride(int64_t words) { return (CeilDiv(words, kBlock) | 1) * kBlock; }

// Dilation cuts the results into interleaved lattices, within each of which the taps are
// neighbours. An image is one lattice of one sample, and work.batch counts images.
constexpr Extent LatticesOf(const LoweredConv& conv, const Tiling& tiling) {
  Extent lattices = Slabs(conv, tiling.staged.taps).pitch();
  for (int i = 0; i < kAxes; ++i) {
    if (tiling.transform_tile[i] == 1) lattices[i] = 1;
  }
  return lattices;
}

// The direct kernel's tiling for recomputing non-finite results.
constexpr Tiling RepairTiling(const Tiling& tiling) {
  return {.work = {1, {1, 4, 32}, tiling.registers.columns, 1},
          .registers = tiling.registers,
          .staged = {tiling.staged.channels, {1, 1, 1}, 4}};
}

// One worker's scratch memory, in words. Each point of a tile has its own matrix product:
// [tile][term] inputs by [term][column] weights. A chunk is the staged channels of one slab.
struct WinogradScratch {
  constexpr WinogradScratch(const LoweredConv& conv, const Tiling& tiling)
      : points(Volume(PointsOf(tiling))),
        slabs(MostSlabs(conv, tiling.staged.taps)),
        tiles(TilesOf(tiling)),
        chunk_stride(RoundUp(tiles, tiling.registers.rows) *
                     RoundUp(tiling.staged.channels, kBlock)),
        in_turn(tiling.work.channels == tiling.registers.columns),
        box(tiling.work.pixels) {
    const int64_t columns = tiling.registers.columns;
    const int64_t inputs = chunk_stride * slabs * CeilDiv(conv.in_channels, tiling.staged.channels);
    sum_stride = PointStride(std::max(tiles * columns, in_turn ? inputs : 0));
    input_stride = in_turn ? sum_stride : PointStride(inputs);
    sums = in_turn ? sum_stride : points * sum_stride;
    transformed = points * input_stride;

    for (int i = 0; i < kAxes; ++i) box[i] += tiling.staged.taps[i] - 1;
    block_stride = Volume(box) * kBlock;
    const int64_t band = tiling.transform_tile[0] * tiling.transform_tile[1] * box[2] * columns;
    staged =
        RoundUp(std::max(block_stride * CeilDiv(tiling.staged.channels, kBlock), band), kBlock);
    offsets = RoundUp(tiling.staged.channels, kBlock);
    bias = RoundUp(tiling.work.channels, kBlock);
    known_zeros = RoundUp(CeilDiv(tiles * Volume(tiling.transform_tile), 4), kBlock);
    panel = tiling.resident_weights ? 0 : points * slabs * conv.in_channels * columns;
    // A repair's slabs are of one tap, so its size does not depend on the filter.
    const int64_t repair = Scratch({.in_channels = conv.in_channels}, RepairTiling(tiling)).Words();
    words = RoundUp(staged + offsets + bias + known_zeros + sums + transformed + panel + repair,
                    kBlock);
  }

  int64_t points;
  int64_t slabs;
  int64_t tiles;
  // Transformed inputs are [point][chunk][group of rows][channel block][row][kBlock].
  int64_t chunk_stride;
  // With one block of columns, each point's sums take the place of the previous point's inputs.
  bool in_turn;
  int64_t input_stride = 0;
  // Sums are [point][tile][column].
  int64_t sum_stride = 0;
  // Of one image's slab.
  Extent box;
  int64_t block_stride = 0;

  // A slab or a row of result tiles, where the tensor cannot be used in place.
  int64_t staged = 0;
  int64_t offsets = 0;
  int64_t bias = 0;
  // A byte for each result pixel.
  int64_t known_zeros = 0;
  int64_t sums = 0;
  int64_t transformed = 0;
  int64_t panel = 0;
  int64_t words = 0;
};

// Transformed weights are [group][column block][phase][point][slab][channel][column], with room for
// the same number of slabs in each phase. Packed weights have plain ones after them, for repairs.
constexpr int64_t WinogradPhaseWords(const LoweredConv& conv, const Tiling& tiling) {
  return Volume(PointsOf(tiling)) * MostSlabs(conv, tiling.staged.taps) * conv.in_channels *
         tiling.registers.columns;
}
constexpr int64_t WinogradWords(const LoweredConv& conv, const Tiling& tiling) {
  return Panels(conv, tiling) * conv.Phases() * WinogradPhaseWords(conv, tiling);
}

// A weight gradient transforms its sums back after this many boxes, so that their rounding errors,
// which that magnifies, stay small.
inline constexpr int64_t kBoxesPerFold = 32;

// What a worker of the weight gradient keeps after the direct kernel's scratch memory, in words.
// Each point of a tile has its own product: [channel][tile] inputs by [tile][column] gradients.
struct WinogradGradientScratch {
  constexpr WinogradGradientScratch(const LoweredConv& conv, const Tiling& tiling)
      : points(Volume(PointsOf(tiling))),
        input_stride(PointStride(TilesOf(tiling) * RoundUp(tiling.staged.channels, kBlock))),
        gradient_stride(PointStride(TilesOf(tiling) * tiling.registers.columns)),
        sum_stride(PointStride(tiling.staged.channels * tiling.registers.columns)),
        direct(Scratch(conv, tiling).Words()),
        inputs(points * input_stride),
        gradients(points * gradient_stride),
        sums(points * sum_stride * (tiling.work.channels / tiling.registers.columns)) {}

  constexpr int64_t Words() const { return direct + inputs + gradients + sums; }

  int64_t points;
  int64_t input_stride;
  int64_t gradient_stride;
  int64_t sum_stride;

  int64_t direct;
  // [point][channel block][tile][kBlock]
  int64_t inputs;
  // [point][tile][column]
  int64_t gradients;
  // [column block][point][channel][column]
  int64_t sums;
};

}  // namespace haloconv::cpu

#endif  // HALOCONV_TILING_CPU_WINOGRAD_GEOMETRY_H_
