#include <algorithm>
#include <cstdlib>
#include <utility>
#include <vector>

#include "tiling/cuda/costs.h"
#include "tiling/cuda/depthwise_3x3_geometry.h"
#include "tiling/cuda/depthwise_geometry.h"
#include "tiling/cuda/tilers.h"

namespace haloconv::cuda {
namespace {

constexpr TilingField kFields[] = {{"work.batch"}, {"work.pixels"}};

bool HasPairs(const LoweredConv& conv) {
  return HasChannelVectors(conv.source, conv.groups, conv.dtype, 2 * SizeOf(conv.dtype)) &&
         FinishesInPairs(conv, conv.groups);
}

Patch PatchOf(const LoweredConv& conv, bool apart) {
  return {SizeOf(conv.dtype), static_cast<int>(conv.axes[1].in_stride), apart};
}

absl::Status Supports(const LoweredConv& conv, const DeviceDescription& device) {
  HALOCONV_RETURN_IF_ERROR(SupportsHopper(conv, device));
  if (conv.in_channels != 1 || conv.out_channels != 1) return Decline("the layer is not depthwise");
  const auto& [depth, height, width] = conv.axes;
  if (conv.Kernel() != Extent{1, 3, 3} || depth.in_size != 1 || depth.out_size != 1 ||
      depth.padding != 0 || height.tap_distance != 1 || width.tap_distance != 1)
    return Decline("it takes only 2-D layers with an undilated 3 x 3 filter");
  if (conv.Phases() > 1 || height.in_stride > 2 || height.in_stride != width.in_stride)
    return Decline("it takes a stride of 1, or of 2 in a forward pass, along both axes");
  if (!IsFloat(conv.dtype) || !FinishesInOwnType(conv))
    return Decline("it needs one float dtype throughout, and a residual with the result's strides");
  if (conv.groups % 2 != 0 || (conv.dtype != DType::kFp32 && !HasPairs(conv)))
    return Decline("it needs pairs of channels, which in 16 bits must lie together");
  if (std::max({std::abs(conv.source.space[1]), std::abs(conv.source.space[2]),
                std::abs(conv.result.space[1]), std::abs(conv.result.space[2])}) >= int64_t{1}
                                                                                        << 31)
    return Decline("rows and pixels must lie under 2^31 elements apart");
  return absl::OkStatus();
}

absl::Status Validate(const LoweredConv& conv, const DeviceDescription& /*device*/,
                      const Tiling& tiling) {
  const bool apart = LoadsApart(tiling);
  const Patch patch = PatchOf(conv, apart);
  const Extent& pixels = tiling.work.pixels;
  if (pixels[2] != patch.columns || (apart ? conv.dtype != DType::kFp32 : !HasPairs(conv)))
    return Invalid("work.pixels must be 2 wide, for aligned pairs of channels, or 1, for fp32");
  if (pixels[0] != 1 || pixels[1] % patch.rows != 0)
    return Invalid("work.pixels must be 1 deep, and a multiple of ", patch.rows, " high");
  if (PatchThreads(conv, tiling) >= int64_t{1} << 31)
    return Invalid("there must be under 2^31 threads");
  return absl::OkStatus();
}

// Counts the instructions that a block's warps issue, and the loads that they wait for.
double Estimate(const TilerQuery& query, const Tiling& tiling) {
  constexpr double kIssueRate = 3.2;
  constexpr double kLoadInstructions = 6;
  constexpr double kOutputInstructions = 28;
  constexpr double kPatchInstructions = 60;
  constexpr double kStartInstructions = 330;
  constexpr double kCyclesPerLine = 0.7;
  constexpr double kLatencyCycles = 1000;
  constexpr double kWarps = kPatchThreads / 32.0;

  const LoweredConv& conv = query.conv;
  const bool apart = LoadsApart(tiling);
  const Patch patch = PatchOf(conv, apart);
  const double accesses = apart ? 2 : 1;
  const double loads =
      accesses * Reach(patch.rows, patch.stride) * Reach(patch.columns, patch.stride);
  const double outputs = patch.rows * patch.columns;
  // On average, since the last thread of a column may have fewer.
  const int64_t height = std::max<int64_t>(conv.axes[1].out_size, 1);
  const double patches = Real(tiling.work.batch * CeilDiv(height, patch.rows)) /
                         Real(CeilDiv(height, tiling.work.pixels[1]));
  const double size = Real(SizeOf(conv.dtype));
  const auto lines = [&](const Layout& layout, int64_t step) {
    return CacheLines(32, size * Real(apart ? step * layout.space[2] : 2));
  };
  const double issuing =
      kStartInstructions +
      patches * (kLoadInstructions * loads + kOutputInstructions * outputs + kPatchInstructions);
  const double loading = 18 * (apart ? 1 : CacheLines(32, 2 * size * Real(conv.weights.group))) +
                         patches * (loads * lines(conv.source, patch.stride) +
                                    accesses * outputs * lines(conv.result, 1));
  const double blocks = Real(CeilDiv(
      PatchThreads(conv, tiling), int64_t{kPatchThreads} * query.device.cuda().multiprocessors()));
  const double busy = blocks * kWarps * std::max(issuing / kIssueRate, kCyclesPerLine * loading);
  const double block = kLatencyCycles * (1 + patches * (conv.fusion.residual ? 2 : 1));
  const double computing =
      SoftMax(busy, std::max(blocks / kPatchBlocks, 1.0) * block) / kCyclesPerMicrosecond;
  // The last blocks leave the memory partly idle.
  return kLaunchMicroseconds / 2 + 0.4 * block / kCyclesPerMicrosecond +
         SoftMax(computing, MemoryMicroseconds(MovedBytes(conv), query.device));
}

std::vector<Candidate> Enumerate(const TilerQuery& query) {
  const LoweredConv& conv = query.conv;
  std::vector<Candidate> candidates;
  for (const bool apart : {false, true}) {
    const Patch patch = PatchOf(conv, apart);
    int64_t last = 0;
    // Longer threads gain nothing, and leave a longer tail.
    for (int64_t patches = 1; patches * patch.stride <= 4; patches *= 2) {
      const int64_t down = EvenPart(CeilDiv(conv.axes[1].out_size, patch.rows), patches);
      const Tiling tiling{
          .work = {EvenPart(conv.batch, patches / down), {1, down * patch.rows, patch.columns}}};
      const int64_t taken = tiling.work.batch * down;
      if (std::exchange(last, taken) != taken && Validate(conv, query.device, tiling).ok())
        candidates.emplace_back(tiling, Estimate(query, tiling));
    }
  }
  return candidates;
}

}  // namespace

const Tiler kDepthwise3x3Tiler = {kFields,  Supports,         Enumerate,
                                  Validate, WithoutWorkspace, CudaPacking};

}  // namespace haloconv::cuda
