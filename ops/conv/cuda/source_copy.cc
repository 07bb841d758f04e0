#include "ops/conv/cuda/source_copy.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <utility>

#include "ops/conv/cuda/copy_params.h"
#include "platform/dims.h"
#include "platform/status.h"
#include "tiling/cuda/source_copy.h"

namespace haloconv::cuda {
namespace {

using Narrow = Divider<uint32_t>;

// The window at `index` in a grid of windows of the size of `largest`.
LoweredCall Window(LoweredCall call, const LoweredConv& largest, const Dims& index) {
  LoweredConv& conv = call.conv;
  const int64_t sample = index[0] * largest.batch;
  conv.batch = std::min(largest.batch, conv.batch - sample);
  int64_t source = sample * conv.source.outer;
  int64_t result = sample * conv.result.outer;
  for (int i = 0; i < kAxes; ++i) {
    const int64_t size = largest.axes[i].out_size;
    const int64_t first = index[1 + i] * size;
    source += conv.axes[i].Crop(first, std::min(size, conv.axes[i].out_size - first)) *
              conv.source.space[i];
    result += first * conv.result.space[i];
  }
  call.source = static_cast<const std::byte*>(call.source) + source * SizeOf(conv.dtype);
  call.result = static_cast<std::byte*>(call.result) + result * SizeOf(conv.dtype);
  return call;
}

// Calls run(window) over a grid of windows of the size of `largest`, until one fails.
absl::Status ForEachWindow(const LoweredCall& call, const LoweredConv& largest, WindowRunner run) {
  Dims counts = {CeilDiv(call.conv.batch, largest.batch)};
  for (int i = 0; i < kAxes; ++i)
    counts.push_back(CeilDiv(call.conv.axes[i].out_size, largest.axes[i].out_size));
  absl::Status status;
  ForEachIndex(counts, [&](const Dims& index) {
    if (status.ok()) status = run(Window(call, largest, index));
  });
  return status;
}

// Tiles that divide the channels leave no thread idle, as long as they move whole sectors.
int TileWidthLog2(uint32_t vectors) {
  return std::clamp(std::countr_zero(vectors), vectors > 1 ? 1 : 0, 3);
}

absl::Status CopyResult(const Gpu& gpu, const LoweredCall& call) {
  const LoweredConv& conv = call.conv;
  const Layout& layout = conv.result;
  const int64_t pixels = conv.batch * Volume(conv.OutSize());
  const int64_t channels = conv.groups * conv.out_channels;
  const int64_t vectors = CeilDiv(channels, VectorElements(conv.dtype));
  const int width_log2 = TileWidthLog2(vectors);
  const int64_t across = CeilDiv(vectors, 1 << width_log2);
  const Extent size = conv.OutSize();
  const ResultCopyParams params{.copy = static_cast<const uint16_t*>(call.workspace),
                                .result = static_cast<uint16_t*>(call.result),
                                .layout = layout,
                                .pixels = static_cast<uint32_t>(pixels),
                                .sizes = {Narrow(size[0]), Narrow(size[1]), Narrow(size[2])},
                                .channels = Int(channels),
                                .tile_width_log2 = width_log2,
                                .tiles_across = Narrow(across)};
  const int64_t all = size[2] | layout.outer | layout.channel | layout.space[0] | layout.space[1];
  const bool pairs =
      layout.space[2] == 1 && all % 2 == 0 && reinterpret_cast<uintptr_t>(call.result) % 4 == 0;
  return gpu.Run({ResultCopyKernel(pairs), across * CeilDiv(pixels, kCopyTileVectors >> width_log2),
                  kCopyThreads, &params},
                 call.stream);
}

}  // namespace

absl::Status CopySource(const Gpu& gpu, const LoweredCall& call, int64_t unrolled_axes,
                        bool taps_innermost, bool follows_packing) {
  const LoweredConv conv = Unroll(call.conv, unrolled_axes);
  const int64_t pixels = conv.batch * Volume(conv.InSize());
  if (pixels == 0) return absl::OkStatus();
  const int64_t group_vectors = CopiedChannels(conv) / VectorElements(conv.dtype);
  const auto vectors = static_cast<uint32_t>(conv.groups * group_vectors);
  const int width_log2 = TileWidthLog2(vectors);
  const int64_t across = CeilDiv(vectors, 1 << width_log2);
  CopyParams params{.source = call.source,
                    .layout = call.conv.source,
                    .copy = call.workspace,
                    .pixels = static_cast<uint32_t>(pixels),
                    .sizes = {Narrow(conv.axes[0].in_size), Narrow(conv.axes[1].in_size),
                              Narrow(conv.axes[2].in_size)},
                    .channels = static_cast<int>(conv.in_channels),
                    .group_vectors = Narrow(group_vectors),
                    .pixel_vectors = vectors,
                    .tile_width_log2 = width_log2,
                    .tiles_across = Narrow(across),
                    .follows_packing = follows_packing,
                    .unrolling = Unrolling(call.conv, unrolled_axes, taps_innermost)};
  for (int i = 0; i < kAxes; ++i) {
    const LoweredAxis& axis = call.conv.axes[i];
    if (i >= kAxes - unrolled_axes) {
      params.reach[i] = {static_cast<int>(axis.in_stride), static_cast<int>(axis.padding),
                         static_cast<int>(axis.tap_distance)};
    }
    params.reach[i].in_size = axis.in_size;
  }
  return gpu.Run({CopyKernel(unrolled_axes > 0),
                  across * CeilDiv(pixels, kCopyTileVectors >> width_log2), kCopyThreads, &params},
                 call.stream);
}

absl::Status RunOnCopies(const Gpu& gpu, const LoweredCall& call, const Tiling& tiling,
                         WindowRunner run, bool follows_packing) {
  const auto unroll = [&](const LoweredConv& conv) {
    return Unroll(conv, tiling.unrolled_axes, tiling.taps_innermost);
  };
  const LoweredConv largest = LargestWindow(unroll(call.conv), tiling.source_copy_mib * kMebibyte);
  return ForEachWindow(call, largest, [&](LoweredCall window) {
    HALOCONV_RETURN_IF_ERROR(CopySource(gpu, window, tiling.unrolled_axes, tiling.taps_innermost,
                                        std::exchange(follows_packing, false)));
    window.conv = unroll(window.conv);
    window.source = call.workspace;
    window.conv.source = CopiedLayout(window.conv);
    return run(window);
  });
}

absl::Status RunThroughResultCopy(const Gpu& gpu, const LoweredCall& call, const Tiling& tiling,
                                  WindowRunner run) {
  const int64_t bytes = tiling.result_copy_mib * kMebibyte;
  return ForEachWindow(call, LargestResultWindow(call.conv, bytes), [&](const LoweredCall& window) {
    LoweredCall inner = window;
    inner.conv.result = CopiedResultLayout(window.conv);
    inner.result = call.workspace;
    inner.workspace = static_cast<std::byte*>(call.workspace) + bytes;
    HALOCONV_RETURN_IF_ERROR(run(inner));
    return CopyResult(gpu, window);
  });
}

}  // namespace haloconv::cuda
