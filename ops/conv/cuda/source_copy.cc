#include "ops/conv/cuda/source_copy.h"

#include <algorithm>
#include <bit>
#include <cstddef>

#include "ops/conv/cuda/copy_params.h"
#include "platform/dims.h"
#include "platform/status.h"
#include "tiling/cuda/source_copy.h"

namespace haloconv::cuda {
namespace {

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

}  // namespace

absl::Status CopySource(const Gpu& gpu, const LoweredCall& call, int64_t unrolled_axes) {
  using Narrow = Divider<uint32_t>;
  const LoweredConv conv = Unroll(call.conv, unrolled_axes);
  const int64_t pixels = conv.batch * Volume(conv.InSize());
  if (pixels == 0) return absl::OkStatus();
  const int64_t group_vectors = CopiedChannels(conv) / VectorElements(conv.dtype);
  const auto vectors = static_cast<uint32_t>(conv.groups * group_vectors);
  // Tiles that divide the channels leave no thread idle, as long as they write whole sectors.
  const int width_log2 = std::clamp(std::countr_zero(vectors), vectors > 1 ? 1 : 0, 3);
  const int64_t across = CeilDiv(vectors, 1 << width_log2);
  CopyParams params{.source = call.source,
                    .layout = conv.source,
                    .copy = call.workspace,
                    .pixels = static_cast<uint32_t>(pixels),
                    .sizes = {Narrow(conv.axes[0].in_size), Narrow(conv.axes[1].in_size),
                              Narrow(conv.axes[2].in_size)},
                    .channels = static_cast<int>(conv.in_channels),
                    .group_vectors = Narrow(group_vectors),
                    .pixel_vectors = vectors,
                    .tile_width_log2 = width_log2,
                    .tiles_across = Narrow(across),
                    .unrolling = Unrolling(call.conv, unrolled_axes)};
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
                         absl::FunctionRef<absl::Status(const LoweredCall&)> run) {
  const LoweredConv largest =
      LargestWindow(Unroll(call.conv, tiling.unrolled_axes), tiling.source_copy_mib * kMebibyte);
  Dims counts = {CeilDiv(call.conv.batch, largest.batch)};
  for (int i = 0; i < kAxes; ++i)
    counts.push_back(CeilDiv(call.conv.axes[i].out_size, largest.axes[i].out_size));
  absl::Status status;
  ForEachIndex(counts, [&](const Dims& index) {
    LoweredCall window = Window(call, largest, index);
    if (status.ok()) status = CopySource(gpu, window, tiling.unrolled_axes);
    window.conv = Unroll(window.conv, tiling.unrolled_axes);
    window.source = call.workspace;
    window.conv.source = CopiedLayout(window.conv);
    if (status.ok()) status = run(window);
  });
  return status;
}

}  // namespace haloconv::cuda
