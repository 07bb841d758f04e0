#include "ops/conv/cuda/depthwise_3x3_runner.h"

#include <cstddef>

#include "ops/conv/cuda/depthwise_3x3_params.h"
#include "platform/status.h"

namespace haloconv::cuda {

absl::StatusOr<Depthwise3x3Runner> Depthwise3x3Runner::Create(const LoweredConv& conv,
                                                              const DeviceDescription& device,
                                                              const Tiling& tiling) {
  HALOCONV_ASSIGN_OR_RETURN(const Gpu gpu, Gpu::Open(device));
  const void* kernel =
      Depthwise3x3Kernel(conv.dtype, Int(conv.axes[1].in_stride), LoadsApart(tiling));
  HALOCONV_RETURN_IF_ERROR(gpu.Load(kernel));
  return Depthwise3x3Runner{{}, gpu, tiling, kernel};
}

absl::Status Depthwise3x3Runner::Run(LoweredCall call, const HaloconvCall& /*host*/) const {
  using Narrow = Divider<uint32_t>;
  if (call.packed != nullptr) UsePackedWeights(call);
  const LoweredConv& conv = call.conv;
  const auto describe = [&](int i) {
    const LoweredAxis& axis = conv.axes[i];
    return PatchAxis{.tiles = Narrow(CeilDiv(axis.out_size, tiling.work.pixels[i])),
                     .tile = Int(tiling.work.pixels[i]),
                     .in_offset = axis.Phase(0).in_offset,
                     .in_size = axis.in_size,
                     .out_size = axis.out_size,
                     .source_stride = Int(conv.source.space[i]),
                     .result_stride = Int(conv.result.space[i]),
                     .weight_stride = axis.tap_step * conv.weights.tap[i]};
  };
  const int64_t threads = PatchThreads(conv, tiling);
  const PatchParams p{
      .source = call.source,
      .weights = static_cast<std::byte*>(call.weights) + FirstTapOffset(conv) * SizeOf(conv.dtype),
      .epilogue = Epilogue::For(call),
      .threads = static_cast<uint32_t>(threads),
      .pairs = Narrow(conv.groups / 2),
      .height = describe(1),
      .width = describe(2),
      .batch = conv.batch,
      .tile_batch = Int(tiling.work.batch),
      .source_batch_stride = conv.source.outer,
      .source_channel_stride = conv.source.channel,
      .result_batch_stride = conv.result.outer,
      .weight_channel_stride = conv.weights.group};
  return gpu.Run({kernel, CeilDiv(threads, kPatchThreads), kPatchThreads, &p}, call.stream);
}

}  // namespace haloconv::cuda
