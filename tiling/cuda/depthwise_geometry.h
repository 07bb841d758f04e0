// The depthwise kernel's sizes, for the tiler and the kernel alike.
#ifndef HALOCONV_TILING_CUDA_DEPTHWISE_GEOMETRY_H_
#define HALOCONV_TILING_CUDA_DEPTHWISE_GEOMETRY_H_

#include <cstdint>

#include "tiling/lowering.h"
#include "tiling/slabs.h"
#include "tiling/tiling.h"

namespace haloconv::cuda {

// A block takes this many channels, and a thread two of them.
inline constexpr int kDepthwiseChannels = 32;
inline constexpr int kDepthwisePixelBytes = 2 * kDepthwiseChannels;
// A thread's outputs. The odd width puts the two halves of a warp on different banks.
inline constexpr int kStripRows = 2;
inline constexpr int kStripWidth = 7;
inline constexpr int kMaxStrips = 24;
// Taps of a row that stay in registers together.
inline constexpr int kMaxTapRun = 7;
inline constexpr int kMaxDepthwiseSlabs = 64;
inline constexpr int kMaxDepthwisePhases = 16;

// A depthwise layer as one group whose channels do not mix. WeightMap::group still steps a channel.
constexpr LoweredConv MergeAllGroups(LoweredConv conv) {
  conv.in_channels = conv.out_channels = conv.groups;
  conv.groups = 1;
  return conv;
}

// A strip has two rows, so images of a single row take their rows from the batch.
constexpr LoweredConv WithRows(LoweredConv conv) {
  const LoweredAxis& height = conv.axes[1];
  if (height.kernel != 1 || height.in_size != 1 || height.out_size != 1 || height.padding != 0 ||
      height.in_stride != 1 || height.out_stride != 1) {
    return conv;
  }
  conv.axes[1].in_size = conv.axes[1].out_size = conv.batch;
  conv.source.space[1] = conv.source.outer;
  conv.result.space[1] = conv.result.outer;
  conv.batch = 1;
  return conv;
}

constexpr int64_t Strips(const Tiling& tiling) {
  return tiling.work.batch * Volume(tiling.work.pixels) / (kStripRows * kStripWidth);
}

// The staged box, then its slab's weights.
constexpr int64_t DepthwiseSharedBytes(const Tiling& tiling, const Extent& box) {
  return (tiling.work.batch * Volume(box) + Volume(tiling.staged.taps)) * kDepthwisePixelBytes;
}

// Of a conv that has been through MergeAllGroups and WithRows.
constexpr int64_t DepthwiseItems(const LoweredConv& conv, const Tiling& tiling) {
  return CeilDiv(conv.out_channels, kDepthwiseChannels) * conv.Phases() *
         CountPixelTiles(conv, tiling.work);
}

// Whether pairs of channels can be loaded or stored at every pixel.
constexpr bool HasChannelPairs(const Layout& layout, int64_t channels) {
  const int64_t all = channels | layout.outer | layout.space[0] | layout.space[1] | layout.space[2];
  return layout.channel == 1 && layout.alignment >= 4 && all % 2 == 0;
}

}  // namespace haloconv::cuda

#endif  // HALOCONV_TILING_CUDA_DEPTHWISE_GEOMETRY_H_
