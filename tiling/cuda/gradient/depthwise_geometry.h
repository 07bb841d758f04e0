// The depthwise weight gradient's sizes, for the tiler and the kernel alike.
#ifndef HALOCONV_TILING_CUDA_GRADIENT_DEPTHWISE_GEOMETRY_H_
#define HALOCONV_TILING_CUDA_GRADIENT_DEPTHWISE_GEOMETRY_H_

#include <array>
#include <cstdint>

#include "tiling/lowering.h"
#include "tiling/tiling.h"

namespace haloconv::cuda::gradient {

inline constexpr int kDepthwiseThreads = 256;
// A thread keeps the sums of a square of taps, with one of these sides.
inline constexpr auto kSquareSides = std::to_array({3, 5, 7});
inline constexpr int kMaxRowStride = 2;

// Of the source, loaded before any is multiplied.
constexpr int RowsInFlight(int64_t side) { return side == 7 ? 2 : 4; }

// Blocks that a multiprocessor's registers hold.
constexpr int ResidentBlocks(int64_t side) { return side == 3 ? 4 : side == 5 ? 3 : 2; }

// Each thread's totals: of its taps, and of the bias.
constexpr int64_t TotalsBytes(int64_t side) { return 4 * (side * side + 1) * kDepthwiseThreads; }

// How the work is cut. A column is up to `registers.rows` outputs, one below the other.
struct Columns {
  // Of a conv that has been through WithRows.
  constexpr Columns(const LoweredConv& conv, const Tiling& tiling)
      : squares{conv.axes[0].kernel, CeilDiv(conv.axes[1].kernel, tiling.registers.columns),
                CeilDiv(conv.axes[2].kernel, tiling.registers.columns)},
        channel_tiles(CeilDiv(conv.groups, tiling.work.channels)),
        along{conv.axes[0].out_size, CeilDiv(conv.axes[1].out_size, tiling.registers.rows),
              conv.axes[2].out_size},
        count(conv.batch * Volume(along)),
        rounds(CeilDiv(count, kDepthwiseThreads / tiling.work.channels)) {}

  constexpr int64_t BlocksPerSplit() const { return Volume(squares) * channel_tiles; }

  Extent squares;
  int64_t channel_tiles;
  Extent along;
  // In one channel.
  int64_t count;
  // In each, a block's threads take one column each. Splits take turns at them.
  int64_t rounds;
};

}  // namespace haloconv::cuda::gradient

#endif  // HALOCONV_TILING_CUDA_GRADIENT_DEPTHWISE_GEOMETRY_H_
