#include "ops/conv/cuda/gradient/depthwise_gradient_runner.h"

#include <bit>

#include "ops/conv/cuda/gradient/depthwise_gradient_params.h"
#include "ops/conv/cuda/gradient/merge.h"
#include "platform/status.h"
#include "tiling/cuda/depthwise_geometry.h"
#include "tiling/cuda/gather_geometry.h"

namespace haloconv::cuda::gradient {

absl::StatusOr<DepthwiseGradientRunner> DepthwiseGradientRunner::Create(
    const LoweredConv& conv, const DeviceDescription& device, const Tiling& tiling) {
  HALOCONV_ASSIGN_OR_RETURN(const Gpu gpu, Gpu::Open(device));
  const void* kernel = DepthwiseKernel(Int(tiling.registers.columns), Int(conv.axes[1].in_stride));
  HALOCONV_RETURN_IF_ERROR(gpu.Load(kernel, /*large_shared_memory=*/true));
  HALOCONV_RETURN_IF_ERROR(gpu.Load(MergeKernel()));
  return DepthwiseGradientRunner{{}, gpu, tiling, kernel};
}

absl::Status DepthwiseGradientRunner::Run(const LoweredCall& call,
                                          const HaloconvCall& /*host*/) const {
  using Narrow = Divider<uint32_t>;
  const LoweredConv conv = WithRows(call.conv);
  const Columns columns(conv, tiling);
  const int64_t splits = tiling.work.reduction_splits;
  DepthwiseParams p{.conv = conv,
                    .source = static_cast<const float*>(call.source),
                    .result = static_cast<const float*>(call.result),
                    .partials = static_cast<float*>(call.workspace),
                    .part_elements = PartElements(conv),
                    .tap_stride = conv.axes[2].tap_distance * conv.source.space[2],
                    .channel_tiles = Narrow(columns.channel_tiles),
                    .columns = static_cast<uint32_t>(columns.count),
                    .splits = static_cast<uint32_t>(splits),
                    .rows = Int(tiling.registers.rows),
                    .channels_log2 = std::countr_zero<uint64_t>(tiling.work.channels)};
  for (int i = 0; i < kAxes; ++i) {
    p.squares[i] = Narrow(columns.squares[i]);
    p.along[i] = Narrow(columns.along[i]);
  }
  HALOCONV_RETURN_IF_ERROR(gpu.Run({kernel, columns.BlocksPerSplit() * splits, kDepthwiseThreads,
                                    &p, TotalsBytes(tiling.registers.columns)},
                                   call.stream));
  return MergePartials(gpu, call, {call.conv, splits});
}

}  // namespace haloconv::cuda::gradient
