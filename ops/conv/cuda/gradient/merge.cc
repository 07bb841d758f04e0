#include "ops/conv/cuda/gradient/merge.h"

#include <cstddef>

#include "tiling/cuda/gather_geometry.h"
#include "tiling/cuda/weights.h"
#include "tiling/tiler.h"

namespace haloconv::cuda {
namespace {

bool HasLayoutOf(const LoweredConv& conv, const Partials& partials) {
  // Unrolled taps lie in the channels as they do in channels-last weights, unless some remain.
  if (Volume(partials.unrolled_taps) > 1 && Volume(partials.conv.Kernel()) > 1) return false;
  const WeightMap dense = Partials{.conv = conv, .taps_innermost = partials.taps_innermost}.Map();
  const WeightMap& map = conv.weights;
  bool same = map.alignment >= kVectorBytes && map.out_channel == dense.out_channel &&
              partials.first_channel % 4 == 0 &&
              (conv.in_channels == 1 || map.in_channel == dense.in_channel);
  for (int i = 0; i < kAxes; ++i) same &= conv.axes[i].kernel == 1 || map.tap[i] == dense.tap[i];
  return same;
}

// Discarding takes a microsecond, and pays where writing back would hold up the operands' loads.
bool IsBoundByMemory(const LoweredConv& conv) {
  constexpr double kMultiplyAddsPerByte = 200;
  return MultiplyAdds(conv) < kMultiplyAddsPerByte * TensorBytes(conv);
}

// Enough threads to fill the device, each with a few loads.
int LanesLog2(int64_t vectors, int64_t parts) {
  constexpr int64_t kEnoughThreads = 1 << 17;
  int log2 = 0;
  while (log2 < 5 && (vectors << log2) < kEnoughThreads && (kMergeLoads << log2) < parts) ++log2;
  return log2;
}

}  // namespace

WeightMap Partials::Map() const {
  const Extent kernel = conv.Kernel();
  const int64_t tap = taps_innermost ? 1 : conv.in_channels;
  return {.out_channel = Volume(kernel) * conv.in_channels,
          .in_channel = taps_innermost ? Volume(kernel) : 1,
          .tap = {kernel[1] * kernel[2] * tap, kernel[2] * tap, tap},
          .alignment = kVectorBytes};
}

absl::Status MergePartials(const Gpu& gpu, const LoweredCall& call, const Partials& partials) {
  constexpr int64_t kFewestDiscardedVectors = 1 << 17;
  using Narrow = Divider<uint32_t>;
  const LoweredConv& conv = call.conv;
  const Extent taps = partials.conv.Kernel();
  const int64_t channels = conv.groups * conv.out_channels - partials.first_channel;
  const int64_t vectors = PartElements(partials.conv, channels) / 4;
  const auto from_first_channel = [&](void* data, int64_t stride) {
    return static_cast<std::byte*>(data) +
           partials.first_channel * stride * SizeOf(conv.weight_dtype);
  };
  LoweredConv unrolled = conv;
  for (int i = 0; i < kAxes; ++i) unrolled.axes[i].kernel = partials.unrolled_taps[i];
  const MergeParams params{
      .partials = call.workspace,
      .parts = static_cast<int>(partials.parts),
      .vectors = static_cast<uint32_t>(vectors),
      .lanes_log2 = LanesLog2(vectors, partials.parts),
      .weight_elements = static_cast<uint32_t>(channels * partials.Map().out_channel),
      .bias_elements = static_cast<uint32_t>(conv.has_bias ? channels : 0),
      .inner_channels = Narrow(partials.taps_innermost ? 1 : partials.conv.in_channels),
      .taps = {Narrow(taps[0]), Narrow(taps[1]), Narrow(taps[2])},
      .outer_channels = Narrow(partials.taps_innermost ? partials.conv.in_channels : 1),
      .unrolling = Unrolling(unrolled, kAxes),
      .unrolled_taps = partials.unrolled_taps,
      .kernel = conv.Kernel(),
      .weights = from_first_channel(call.weights, conv.weights.out_channel),
      .bias = conv.has_bias ? from_first_channel(call.bias, conv.bias_stride) : nullptr,
      .map = conv.weights,
      .bias_stride = conv.bias_stride,
      .dtype = conv.weight_dtype,
      .same_layout = HasLayoutOf(conv, partials),
      .discards = vectors * partials.parts >= kFewestDiscardedVectors && IsBoundByMemory(conv)};
  return gpu.Run(
      {MergeKernel(),
       CeilDiv(vectors, MergedVectors(params.parts) * kMergeThreads >> params.lanes_log2),
       kMergeThreads, &params},
      call.stream);
}

}  // namespace haloconv::cuda
