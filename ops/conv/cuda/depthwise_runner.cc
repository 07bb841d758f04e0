#include "ops/conv/cuda/depthwise_runner.h"

#include <algorithm>

#include "ops/conv/cuda/depthwise_params.h"
#include "ops/conv/cuda/source_copy.h"
#include "platform/status.h"

namespace haloconv::cuda {
namespace {

using Narrow = Divider<uint32_t>;

absl::Status Convolve(const Gpu& gpu, const Tiling& tiling, const LoweredCall& call) {
  const LoweredConv conv = WithRows(call.conv);
  const Slabs slabs(conv, tiling.staged.taps);
  const Extent box = slabs.BoxFor(tiling.work.pixels);
  const int threads = Int(DepthwiseThreads(call.conv, tiling));
  // A copy's channels are padded to whole vectors.
  const bool vectors =
      tiling.source_copy_mib > 0 || HasChannelVectors(conv.source, conv.in_channels, conv.dtype);
  const int64_t row_units = tiling.work.batch * box[0] * box[1] * kDepthwiseChannels *
                            SizeOf(conv.dtype) / (vectors ? 16 : 4);
  // A sector of a channels-first row.
  const int64_t loaders = conv.source.channel == 1 ? threads / row_units : 8;
  DepthwiseParams p{
      .source = call.source,
      .weights = call.weights,
      .epilogue = Epilogue::For(call),
      .pair_stores = HasChannelVectors(conv.result, conv.out_channels, conv.result_dtype, 4),
      .vector_loads = vectors,
      .signed_source = conv.dtype == DType::kInt8,
      .weight_dtype = conv.weight_dtype,
      .channel_tiles = Narrow(CeilDiv(conv.out_channels, kDepthwiseChannels)),
      .phase_count = Narrow(conv.Phases()),
      .batch = Int(conv.batch),
      .tile_batch = Int(tiling.work.batch),
      .source_batch_stride = conv.source.outer,
      .source_channel_stride = conv.source.channel,
      .result_batch_stride = conv.result.outer,
      .weight_channel_stride = conv.weights.group,
      .row_loaders = Narrow(std::clamp<int64_t>(loaders, 2, box[2]))};
  constexpr Extent kStrip = {1, kStripRows, kStripWidth};
  for (int i = 0; i < kAxes; ++i) {
    const LoweredAxis& axis = conv.axes[i];
    p.axes[i] = {.tiles = Narrow(CeilDiv(axis.PhaseOutputs(), tiling.work.pixels[i])),
                 .tile = Int(tiling.work.pixels[i]),
                 .strips = Narrow(tiling.work.pixels[i] / kStrip[i]),
                 .box = Narrow(box[i]),
                 .staged_taps = Narrow(tiling.staged.taps[i]),
                 .in_stride = Int(axis.in_stride),
                 .in_size = Int(axis.in_size),
                 .source_stride = conv.source.space[i],
                 .result_stride = axis.out_stride * conv.result.space[i],
                 .residual_stride = axis.out_stride * conv.fusion.residual.layout.space[i],
                 .weight_stride = slabs.FilterStep(i) * conv.weights.tap[i]};
  }
  int slab_count = 0;
  for (int64_t index = 0; index < conv.Phases(); ++index) {
    p.phases[index] =
        ListPhase(conv, slabs, conv.PhaseAt(index), slab_count, [&](const Slab& slab, int at) {
          p.slabs[at].weight_offset = Dot(slab.first_tap, conv.weights.tap);
          std::ranges::transform(slab.in_offset, p.slabs[at].in_offset, Int);
          std::ranges::transform(slab.taps, p.slabs[at].taps, Int);
        });
  }
  return gpu.Run({DepthwiseKernel(call.conv), DepthwiseItems(conv, tiling), threads, &p,
                  DepthwiseSharedBytes(call.conv, tiling, box)},
                 call.stream);
}

}  // namespace

absl::StatusOr<DepthwiseRunner> DepthwiseRunner::Create(const LoweredConv& conv,
                                                        const DeviceDescription& device,
                                                        const Tiling& tiling) {
  HALOCONV_ASSIGN_OR_RETURN(const Gpu gpu, Gpu::Open(device));
  HALOCONV_RETURN_IF_ERROR(
      gpu.Load(DepthwiseKernel(MergeAllGroups(conv)), /*large_shared_memory=*/true));
  HALOCONV_RETURN_IF_ERROR(LoadCopyKernels(gpu, conv, tiling));
  return DepthwiseRunner{{}, gpu, tiling};
}

absl::Status DepthwiseRunner::Run(LoweredCall call, const HaloconvCall& /*host*/) const {
  if (call.packed != nullptr) UsePackedWeights(call);
  call.conv = MergeAllGroups(call.conv);
  if (tiling.source_copy_mib == 0) return Convolve(gpu, tiling, call);
  return RunOnCopies(gpu, call, tiling,
                     [&](const LoweredCall& window) { return Convolve(gpu, tiling, window); });
}

}  // namespace haloconv::cuda
