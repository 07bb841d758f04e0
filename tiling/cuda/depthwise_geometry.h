// The depthwise kernel's sizes, for the tiler and the kernel alike.
#ifndef HALOCONV_TILING_CUDA_DEPTHWISE_GEOMETRY_H_
#define HALOCONV_TILING_CUDA_DEPTHWISE_GEOMETRY_H_

#include <algorithm>
#include <cstdint>

#include "tiling/cuda/weights.h"
#include "tiling/lowering.h"
#include "tiling/slabs.h"
#include "tiling/tiling.h"

namespace haloconv::cuda {

// A block takes this many channels, and a thread two of them.
inline constexpr int kDepthwiseChannels = 32;
// A thread's outputs. The odd width puts the two halves of a warp on different banks.
inline constexpr int kStripRows = 2;
inline constexpr int kStripWidth = 7;
inline constexpr int kMaxStrips = 24;
// Taps of a row that stay in registers together.
inline constexpr int kMaxTapRun = 7;
inline constexpr int kMaxDepthwiseSlabs = 64;

// Fragments are made in shared memory, with so many words to a pixel. That keeps
// a fragment's rows on different banks.
inline constexpr int kStagedSumsPitch = kDepthwiseChannels + 8;

// In shared memory. The gap after fp32 spreads a channels-first source's loads over the banks.
constexpr int DepthwisePixelBytes(int64_t element_bytes) {
  return static_cast<int>(element_bytes) * kDepthwiseChannels + (element_bytes == 4 ? 16 : 0);
}

// How a thread finishes its sums: with a bias alone, with the full epilogue where they are, or by
// turning them into fragments, which serve any dtype and view.
enum class StripEnd : uint8_t { kPlain, kPairs, kFragments };

// Whether the result, the bias and a residual have the source's dtype, and a residual the result's
// strides.
constexpr bool FinishesInOwnType(const LoweredConv& conv) {
  const OptionalTensor& residual = conv.fusion.residual;
  return conv.result_dtype == conv.dtype && (!conv.has_bias || conv.bias_dtype == conv.dtype) &&
         (!residual ||
          (residual.dtype == conv.dtype && HaveSameStrides(residual.layout, conv.result)));
}

// Whether the result, and any residual, have their `channels` in aligned pairs.
constexpr bool FinishesInPairs(const LoweredConv& conv, int64_t channels) {
  const auto has_pairs = [&](const Layout& layout) {
    return HasChannelVectors(layout, channels, conv.dtype, 2 * SizeOf(conv.dtype));
  };
  return has_pairs(conv.result) &&
         (!conv.fusion.residual || has_pairs(conv.fusion.residual.layout));
}

// Of a conv that has been through MergeAllGroups.
constexpr StripEnd StripEndOf(const LoweredConv& conv) {
  if (FormatOf(conv) == Format::kPlain) return StripEnd::kPlain;
  return IsFloat(conv.dtype) && FinishesInOwnType(conv) && FinishesInPairs(conv, conv.out_channels)
             ? StripEnd::kPairs
             : StripEnd::kFragments;
}

constexpr int DepthwiseRegisters(StripEnd end, int64_t element_bytes) {
  return end != StripEnd::kFragments ? 80 : element_bytes == 1 ? 112 : 96;
}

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
  for (Layout* layout : {&conv.source, &conv.result, &conv.fusion.residual.layout})
    layout->space[1] = layout->outer;
  conv.batch = 1;
  return conv;
}

constexpr int64_t Strips(const Tiling& tiling) {
  return tiling.work.batch * Volume(tiling.work.pixels) / (kStripRows * kStripWidth);
}

// Fragments take whole warps.
constexpr int64_t DepthwiseThreads(const LoweredConv& conv, const Tiling& tiling) {
  const int64_t threads = Strips(tiling) * kDepthwiseChannels / 2;
  return StripEndOf(conv) != StripEnd::kFragments ? threads : RoundUp(threads, 32);
}

// The staged box, then its slab's weights, which are 16 bits wide or else 32. Staged sums take the
// place of both.
constexpr int64_t DepthwiseSharedBytes(const LoweredConv& conv, const Tiling& tiling,
                                       const Extent& box) {
  const int64_t operands =
      tiling.work.batch * Volume(box) * DepthwisePixelBytes(SizeOf(conv.dtype)) +
      Volume(tiling.staged.taps) * kDepthwiseChannels * (SizeOf(conv.dtype) == 2 ? 2 : 4);
  if (StripEndOf(conv) != StripEnd::kFragments) return operands;
  return std::max(operands, DepthwiseThreads(conv, tiling) / 32 * 32 * 4 * kStagedSumsPitch);
}

// Of a conv that has been through MergeAllGroups and WithRows.
constexpr int64_t DepthwiseItems(const LoweredConv& conv, const Tiling& tiling) {
  return CeilDiv(conv.out_channels, kDepthwiseChannels) * conv.Phases() *
         CountPixelTiles(conv, tiling.work);
}

}  // namespace haloconv::cuda

#endif  // HALOCONV_TILING_CUDA_DEPTHWISE_GEOMETRY_H_
