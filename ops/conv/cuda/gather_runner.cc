#include "ops/conv/cuda/gather_runner.h"

#include <algorithm>
#include <cstdlib>

#include "ops/conv/cuda/gather_params.h"
#include "ops/conv/cuda/gradient/merge.h"
#include "platform/status.h"

namespace haloconv::cuda {
namespace {

template <class Runner>
absl::StatusOr<Runner> CreateRunner(const LoweredConv& conv, const DeviceDescription& device,
                                    const Tiling& tiling) {
  HALOCONV_ASSIGN_OR_RETURN(const Gpu gpu, Gpu::Open(device));
  const auto find = conv.dtype == DType::kBf16   ? GatherKernelBf16
                    : conv.dtype == DType::kFp16 ? GatherKernelFp16
                    : IsByte(conv.dtype)         ? GatherKernelBytes
                                                 : GatherKernelFp32;
  const auto variant =
      std::ranges::find(kGatherColumns, tiling.registers.columns) - kGatherColumns.begin();
  const void* kernel = find(conv.pass == Pass::kWeightGradient, static_cast<int>(variant));
  HALOCONV_RETURN_IF_ERROR(gpu.Load(kernel));
  if (tiling.work.reduction_splits > 1) HALOCONV_RETURN_IF_ERROR(gpu.Load(MergeKernel()));
  return Runner{{}, gpu, tiling, kernel};
}

// Neighbouring threads should read neighbouring addresses.
LoadOrder ScalarOrder(int64_t row_stride, int64_t term_stride) {
  return std::abs(row_stride) < std::abs(term_stride) ? LoadOrder::kAcrossRows
                                                      : LoadOrder::kAlongTerms;
}

GatherParams CommonParams(const LoweredCall& call, const Tiling& tiling, int64_t rows) {
  using Wide = Divider<uint64_t>;
  const LoweredConv& conv = call.conv;
  const Extent outputs = conv.PhaseOutputs();
  GatherParams params{.call = call,
                      .column_tiles = Wide(CeilDiv(conv.out_channels, tiling.registers.columns)),
                      .groups = Wide(conv.groups),
                      .phases = Wide(conv.Phases()),
                      .row_tiles = Wide(CeilDiv(rows, kGatherRows)),
                      .pixels = {Wide(outputs[0]), Wide(outputs[1]), Wide(outputs[2])},
                      .in_channels = Wide(conv.in_channels),
                      .splits = std::max<int64_t>(tiling.work.reduction_splits, 1)};
  params.items = params.column_tiles.divisor() * conv.groups * conv.Phases() *
                 params.row_tiles.divisor() * params.splits;
  return params;
}

}  // namespace

absl::StatusOr<GatherRunner> GatherRunner::Create(const LoweredConv& conv,
                                                  const DeviceDescription& device,
                                                  const Tiling& tiling) {
  return CreateRunner<GatherRunner>(conv, device, tiling);
}

absl::Status GatherRunner::Run(LoweredCall call, const HaloconvCall& /*host*/) const {
  if (call.packed != nullptr) UsePackedWeights(call);
  const LoweredConv& conv = call.conv;
  GatherParams params = CommonParams(call, tiling, conv.batch * Volume(conv.PhaseOutputs()));
  params.epilogue = Epilogue::For(call);
  params.row_order = HasChannelVectors(conv.source, conv.in_channels, conv.dtype)
                         ? LoadOrder::kVectors
                     : conv.in_channels * SizeOf(conv.dtype) < kVectorBytes
                         ? LoadOrder::kAcrossRows
                         : ScalarOrder(conv.source.space[2], conv.source.channel);
  params.column_order =
      conv.in_channels % VectorElements(conv.dtype) == 0 && WeightsAreMappable(conv)
          ? LoadOrder::kVectors
          : ScalarOrder(conv.weights.out_channel, conv.weights.in_channel);
  return gpu.Run({kernel, static_cast<int64_t>(params.items), kGatherThreads, &params},
                 call.stream);
}

absl::StatusOr<GatherWeightGradientRunner> GatherWeightGradientRunner::Create(
    const LoweredConv& conv, const DeviceDescription& device, const Tiling& tiling) {
  return CreateRunner<GatherWeightGradientRunner>(conv, device, tiling);
}

absl::Status GatherWeightGradientRunner::Run(const LoweredCall& call,
                                             const HaloconvCall& /*host*/) const {
  const LoweredConv& conv = call.conv;
  GatherParams params = CommonParams(call, tiling, GradientRows(conv));
  params.split_pixels =
      RoundUp(CeilDiv(conv.batch * Volume(conv.OutSize()), params.splits), GatherStep(conv.dtype));
  params.part_elements = PartElements(conv);
  params.row_order = ScalarOrder(conv.source.channel, conv.source.space[2]);
  params.column_order = ScalarOrder(conv.result.channel, conv.result.space[2]);
  HALOCONV_RETURN_IF_ERROR(
      gpu.Run({kernel, static_cast<int64_t>(params.items), kGatherThreads, &params}, call.stream));
  if (params.splits == 1) return absl::OkStatus();
  return MergePartials(gpu, call, {conv, params.splits});
}

}  // namespace haloconv::cuda
