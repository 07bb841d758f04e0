#include "ops/conv/cuda/source_copy.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <utility>

#include "ops/conv/cuda/copy_params.h"
#include "platform/status.h"
#include "tiling/cuda/source_copy.h"

namespace haloconv::cuda {
namespace {

using Narrow = Divider<uint32_t>;

struct Copy {
  // Of `groups` groups of `channels` channels, which take `group_vectors` vectors each.
  Copy(const LoweredCall& call, const void* view, const Layout& layout, const Extent& size,
       int64_t groups, int64_t channels, int64_t group_vectors) {
    const int64_t pixels = call.conv.batch * Volume(size);
    const auto vectors = static_cast<uint32_t>(groups * group_vectors);
    // Wide tiles move whole sectors, but should leave few threads idle.
    int width_log2 = 3;
    while (width_log2 > (vectors > 1 ? 1 : 0) &&
           4 * RoundUp(vectors, 1 << width_log2) > 5 * int64_t{vectors})
      --width_log2;
    const int64_t across = CeilDiv(vectors, 1 << width_log2);
    params = {.view = const_cast<void*>(view),
              .layout = layout,
              .dense = call.workspace,
              .pixels = static_cast<uint32_t>(pixels),
              .sizes = {Narrow(size[0]), Narrow(size[1]), Narrow(size[2])},
              .channels = Int(channels),
              .group_vectors = Narrow(group_vectors),
              .pixel_vectors = vectors,
              .tile_width_log2 = width_log2,
              .tiles_across = Narrow(across)};
    blocks = across * CeilDiv(pixels, kCopyTileVectors >> width_log2);
    const int64_t all = size[2] | layout.outer | layout.channel | layout.space[0] | layout.space[1];
    pairs = layout.space[2] == 1 && all % 2 == 0 && reinterpret_cast<uintptr_t>(view) % 4 == 0;
  }

  CopyParams params;
  int64_t blocks;
  bool pairs;
};

absl::Status CopyResult(const Gpu& gpu, const LoweredCall& call) {
  const LoweredConv& conv = call.conv;
  const int64_t channels = conv.groups * conv.out_channels;
  const Copy copy(call, call.result, conv.result, conv.OutSize(), 1, channels,
                  CeilDiv(channels, VectorElements(conv.result_dtype)));
  return gpu.Run({ResultCopyKernel(SizeOf(conv.result_dtype), copy.pairs), copy.blocks,
                  kCopyThreads, &copy.params},
                 call.stream);
}

const void* SourceCopyKernel(const LoweredConv& conv, const Tiling& tiling, bool pairs) {
  return CopyKernel(SizeOf(conv.dtype), CopiedPieces(conv, tiling.cuts_stages) > 1,
                    tiling.unrolled_axes > 0, pairs);
}

}  // namespace

absl::Status LoadCopyKernels(const Gpu& gpu, const LoweredConv& conv, const Tiling& tiling) {
  for (const bool pairs : {false, true}) {
    if (tiling.source_copy_mib > 0)
      HALOCONV_RETURN_IF_ERROR(gpu.Load(SourceCopyKernel(conv, tiling, pairs)));
    if (tiling.result_copy_mib > 0)
      HALOCONV_RETURN_IF_ERROR(gpu.Load(ResultCopyKernel(SizeOf(conv.result_dtype), pairs)));
  }
  return absl::OkStatus();
}

absl::Status CopySource(const Gpu& gpu, const LoweredCall& call, const Tiling& tiling,
                        bool follows_packing) {
  const int64_t unrolled_axes = tiling.unrolled_axes;
  const LoweredConv conv =
      Unroll(CopiedPieces(call.conv, tiling.cuts_stages) > 1 ? AsPiece(call.conv) : call.conv,
             unrolled_axes);
  Copy copy(call, call.source, call.conv.source, conv.InSize(), conv.groups, conv.in_channels,
            CopiedChannels(conv) / VectorElements(conv.dtype));
  if (copy.blocks == 0) return absl::OkStatus();
  CopyParams& params = copy.params;
  params.follows_packing = follows_packing;
  params.pieces = Pieces(call.conv);
  params.vectors = HasChannelVectors(call.conv.source, call.conv.in_channels, call.conv.dtype);
  params.padding_value = conv.fusion.source_zero_point;
  params.unrolling = Unrolling(call.conv, unrolled_axes, tiling.taps_innermost);
  for (int i = 0; i < kAxes; ++i) {
    const LoweredAxis& axis = call.conv.axes[i];
    if (i >= kAxes - unrolled_axes)
      params.reach[i] = {Int(axis.in_stride), Int(axis.padding), Int(axis.tap_distance)};
    params.reach[i].in_size = axis.in_size;
  }
  return gpu.Run(
      {SourceCopyKernel(call.conv, tiling, copy.pairs), copy.blocks, kCopyThreads, &params},
      call.stream);
}

absl::Status RunOnCopies(const Gpu& gpu, const LoweredCall& call, const Tiling& tiling,
                         WindowRunner run, bool follows_packing) {
  const auto unroll = [&](const LoweredConv& conv) {
    return Unroll(conv, tiling.unrolled_axes, tiling.taps_innermost);
  };
  const LoweredConv largest = LargestWindow(unroll(call.conv), tiling.source_copy_mib * kMebibyte);
  return ForEachWindow(call, largest, [&](LoweredCall window) {
    HALOCONV_RETURN_IF_ERROR(
        CopySource(gpu, window, tiling, std::exchange(follows_packing, false)));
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
