// The multiply-add loop of the direct, Winograd and weight-gradient kernels:
//
//   sums[row][column] = addend[row][column]
//                     + sum over terms of input[offsets[term] + row * step] * panel[term][column]
//
// The table of offsets makes it serve any filter, stride and dilation. The terms are summed from
// zero and the addend joins last, so long sums are kept in blocks.
#ifndef HALOCONV_OPS_CONV_CPU_MICROKERNEL_H_
#define HALOCONV_OPS_CONV_CPU_MICROKERNEL_H_

#include <array>
#include <cstdint>

#include "tiling/cpu/geometry.h"

namespace haloconv::cpu {

// What a row is, which sets the step. A constant step needs no register for each row.
enum class Rows : uint8_t {
  kStagedPixels,
  kStagedChannels,
  // Pixels of the source itself, Product::step apart.
  kSourcePixels,
};

struct Product {
  const float* input;
  int64_t step;
  const int32_t* offsets;
  const float* panel;
  // May exceed the microkernel's columns, in a last block that is narrower.
  int64_t panel_pitch;
  int64_t terms;
  const float* addend;
  // 0 adds the same row to all.
  int64_t addend_pitch;
  float* sums;
  int64_t sums_pitch;
  bool stream = false;
  // The addend and the sums are the bits of int32 values, as they always are for quads and shorts.
  bool integer_sums = false;
  // Of the last vector of each row, how many lanes to store. Only 16-lane vectors store fewer.
  int64_t last_lanes = kBlock;
  // For each cache line of the panel that it reads, the loop prefetches here and moves on by
  // `ahead_bytes`.
  const void* ahead;
  int64_t ahead_bytes;

  // For a panel that comes from the L2 cache on every call.
  void PrefetchWithinPanel(int64_t columns) {
    constexpr int64_t kDistance = 384;
    ahead = panel + kDistance;
    ahead_bytes = 4 * panel_pitch / CeilDiv(columns, kBlock);
  }
};

// An addend for any microkernel.
inline constexpr std::array<float, kMaxVectors * kBlock> kZeros = {};

using Microkernel = void (*)(const Product&);

struct Microkernels {
  // Entry r - 1 computes r rows.
  const Microkernel* For(Rows kind, int64_t vectors) const {
    return &table[static_cast<int>(kind)][(vectors - 1) * kMaxRows];
  }

  std::array<std::array<Microkernel, kMaxVectors * kMaxRows>, 3> table;
};

// By Words. Entries are null for what the target does not multiply.
const std::array<Microkernels, 4>& MicrokernelsFor(int64_t target);

}  // namespace haloconv::cpu

#endif  // HALOCONV_OPS_CONV_CPU_MICROKERNEL_H_
