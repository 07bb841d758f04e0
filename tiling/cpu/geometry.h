// Sizes that the CPU kernels and their tilers must agree on. Plain data.
#ifndef HALOCONV_TILING_CPU_GEOMETRY_H_
#define HALOCONV_TILING_CPU_GEOMETRY_H_

#include <algorithm>
#include <cstdint>

#include "tiling/lowering.h"
#include "tiling/slabs.h"
#include "tiling/tiling.h"

namespace haloconv::cpu {

// A staged slab is [channel block][sample][depth][height][width][kBlock] in fp32, so that the
// distance between pixels is a constant and one pixel's block is one cache line.
inline constexpr int64_t kBlock = 16;

inline constexpr int kMaxVectors = 4;
inline constexpr int kMaxRows = 14;
inline constexpr int kMaxStagedSlabs = 64;

// A microkernel keeps rows x vectors sums, one row of weights and one broadcast input in registers.
constexpr int MostRows(int64_t vectors, int64_t registers) {
  return static_cast<int>(std::min<int64_t>(kMaxRows, (registers - 1 - vectors) / vectors));
}

// Depthwise layers put kBlock groups side by side in the vectors, as if they were the output
// channels of one group. These describe the problem as the kernel then sees it.
constexpr int64_t OuterGroups(const LoweredConv& conv, const Tiling& tiling) {
  return tiling.merged_groups > 1 ? 1 : conv.groups;
}
constexpr int64_t Columns(const LoweredConv& conv, const Tiling& tiling) {
  return tiling.merged_groups > 1 ? conv.groups : conv.out_channels;
}

// One worker's scratch memory. Sizes are in four-byte words, and multiples of kBlock.
struct Scratch {
  constexpr Scratch(const LoweredConv& conv, const Tiling& tiling)
      : box(Slabs(conv, tiling.staged.taps).BoxFor(tiling.work.pixels)),
        block_stride(tiling.work.batch * Volume(box) * kBlock),
        slab_stride(block_stride * CeilDiv(tiling.merged_groups > 1 ? tiling.work.channels
                                                                    : tiling.staged.channels,
                                           kBlock)) {
    const int64_t pixels = tiling.work.batch * Volume(tiling.work.pixels);
    const int64_t terms = Volume(tiling.staged.taps) * tiling.staged.channels;
    if (conv.pass == Pass::kWeightGradient) {
      staged = slab_stride;
      offsets = RoundUp(pixels, kBlock);
      panel = RoundUp(pixels * tiling.registers.columns, kBlock);
      sums = RoundUp((terms + 1) * tiling.work.channels, kBlock);
    } else {
      staged = slab_stride * tiling.staged.slabs;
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
  return OuterGroups(conv, tiling) * CeilDiv(Columns(conv, tiling), tiling.registers.columns);
}

// One part of a split weight gradient is [group][tap][input channel][output channel], then the
// bias.
constexpr int64_t PartialWords(const LoweredConv& conv) {
  return conv.groups * conv.out_channels * (Volume(conv.Kernel()) * conv.in_channels + 1);
}

}  // namespace haloconv::cpu

#endif  // HALOCONV_TILING_CPU_GEOMETRY_H_
