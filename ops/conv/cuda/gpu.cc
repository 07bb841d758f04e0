#include "ops/conv/cuda/gpu.h"

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <limits>

#include "ops/conv/cuda/devices.h"
#include "ops/conv/cuda/pack_params.h"
#include "platform/cuda/runtime.h"
#include "tiling/cuda/source_copy.h"

namespace haloconv::cuda {

absl::StatusOr<Gpu> Gpu::Open(const DeviceDescription& planned) {
  const DeviceList& list = CudaDevices::List();
  if (planned.index() < 0 || planned.index() >= list.devices_size()) {
    return absl::NotFoundError(absl::StrCat("there is no device cuda:", planned.index()));
  }
  const DeviceDescription& actual = list.devices(planned.index());
  if (planned.cuda().compute_capability() != actual.cuda().compute_capability() ||
      planned.cuda().shared_memory_bytes() > actual.cuda().shared_memory_bytes()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the plan is for compute capability ", planned.cuda().compute_capability(), " with ",
        planned.cuda().shared_memory_bytes(), " bytes of shared memory, and ", actual.name(),
        " has ", actual.cuda().compute_capability(), " with ",
        actual.cuda().shared_memory_bytes()));
  }
  return Gpu(actual);
}

absl::Status Gpu::Load(const void* kernel, bool large_shared_memory) const {
  return OnDevice(index(), [&] {
    const auto bytes =
        static_cast<int>(large_shared_memory ? actual_->cuda().shared_memory_bytes() : 0);
    return ToStatus(
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
  });
}

absl::Status Gpu::LoadPacking(DType dtype) const {
  if (IsByte(dtype)) HALOCONV_RETURN_IF_ERROR(Load(WeightSumKernel()));
  return Load(PackKernel(SizeOf(dtype)));
}

absl::Status Gpu::Run(const Launch& launch, void* stream) const {
  // Every kernel waits for its predecessor itself: see JoinStream.
  cudaLaunchAttribute attributes[] = {
      {.id = cudaLaunchAttributeProgrammaticStreamSerialization,
       .val = {.programmaticStreamSerializationAllowed = 1}},
      {.id = cudaLaunchAttributeClusterDimension,
       .val = {.clusterDim = {static_cast<unsigned>(launch.cluster), 1, 1}}}};
  const bool hopper = actual_->cuda().compute_capability() == 90;
  const cudaLaunchConfig_t config{.gridDim = static_cast<unsigned>(std::min<int64_t>(
                                      launch.blocks, std::numeric_limits<int>::max())),
                                  .blockDim = launch.threads,
                                  .dynamicSmemBytes = static_cast<size_t>(launch.shared_bytes),
                                  .stream = static_cast<cudaStream_t>(stream),
                                  .attrs = attributes,
                                  .numAttrs = launch.cluster > 1 ? 2U
                                              : hopper           ? 1U
                                                                 : 0U};
  void* arguments[] = {const_cast<void*>(launch.params)};
  return OnDevice(index(),
                  [&] { return ToStatus(cudaLaunchKernelExC(&config, launch.kernel, arguments)); });
}

absl::Status Gpu::PackWeights(const LoweredCall& call, const Tiling& tiling) const {
  const LoweredConv conv = Reshape(call.conv, tiling);
  using Wide = Divider<uint64_t>;
  const WeightMap& map = call.conv.weights;
  const int64_t sectors = CeilDiv(conv.in_channels, 2 * VectorElements(conv.dtype));
  const int64_t threads = 2 * sectors * conv.groups * conv.out_channels * Volume(conv.Kernel());
  const int64_t merged = std::max<int64_t>(tiling.merged_groups, 1);
  void* const after_plane = static_cast<std::byte*>(call.packed) + PackedPlaneBytes(conv);
  const PackParams params{
      .weights = call.weights,
      .map = map,
      .packed = call.packed,
      .packed_map = PackedWeightMap(conv),
      .corrections = FormatOf(conv) == Format::kSplit ? after_plane : nullptr,
      .zero_points = {static_cast<const uint8_t*>(call.fusion.weight_zero_points),
                      conv.fusion.weight_zero_points.layout.channel,
                      static_cast<uint8_t*>(call.packed) + PackedZeroPointsOffset(conv),
                      PackedBytes(conv) - PackedZeroPointsOffset(conv)},
      .across_taps =
          std::abs(map.tap[2]) < std::min(std::abs(map.in_channel), std::abs(map.out_channel)),
      .across_outputs = std::abs(map.out_channel) < std::abs(map.in_channel),
      .threads = static_cast<uint64_t>(threads),
      .unrolled = tiling.unrolled_axes > 0,
      .unrolling = Unrolling(call.conv, tiling.unrolled_axes, tiling.taps_innermost),
      .patch = Unrolling(call.conv, call.conv.out_channels, tiling.merged_phase_axes,
                         tiling.taps_innermost),
      .row_sectors = Wide(sectors),
      .kernel = {Wide(conv.axes[0].kernel), Wide(conv.axes[1].kernel), Wide(conv.axes[2].kernel)},
      .out_channels = Wide(conv.out_channels),
      .merged_groups = Int(merged),
      .own_in_channels = Int(call.conv.in_channels),
      .own_out_channels = Divider<uint32_t>(conv.out_channels / merged)};
  HALOCONV_RETURN_IF_ERROR(
      Run({PackKernel(SizeOf(conv.dtype)), CeilDiv(threads, kPackThreads), kPackThreads, &params},
          call.stream));
  if (WeightSums(conv) == 0) return absl::OkStatus();
  const WeightSumParams sums{conv, params.packed_map, static_cast<const int8_t*>(call.packed),
                             static_cast<int32_t*>(after_plane), WeightSums(conv)};
  return Run({WeightSumKernel(), CeilDiv(32 * sums.count, kPackThreads), kPackThreads, &sums},
             call.stream);
}

void UsePackedWeights(LoweredCall& call) {
  call.weights = call.packed;
  call.conv.weights = PackedWeightMap(call.conv);
  if (!call.conv.fusion.weight_zero_points) return;
  call.fusion.weight_zero_points =
      static_cast<uint8_t*>(call.packed) + PackedZeroPointsOffset(call.conv);
  call.conv.fusion.weight_zero_points.layout.channel = 1;
}

}  // namespace haloconv::cuda
