#include "tiling/cuda/copy_rules.h"

#include <algorithm>

#include "tiling/cuda/costs.h"

namespace haloconv::cuda {

absl::Status ValidateCopy(const LoweredConv& conv, const Tiling& tiling, bool needed) {
  if (tiling.source_copy_mib == 0 && needed) {
    return Invalid(
        "source_copy_mib must be set, because the kernel cannot load a source with these "
        "strides, channels and alignment");
  }
  if (tiling.source_copy_mib > 0 && conv.batch > 0 &&
      LargestWindow(conv, tiling.source_copy_mib * kMebibyte).batch == 0) {
    return Invalid("source_copy_mib must have room for what one output reads");
  }
  return absl::OkStatus();
}

std::vector<Candidate> EnumerateWithCopy(const TilerQuery& query,
                                         std::vector<Candidate> (*enumerate)(const TilerQuery&)) {
  constexpr int64_t kMostMib = 256;
  constexpr double kCopyEfficiency = 0.85;
  const LoweredConv& conv = query.conv;
  LoweredConv window = LargestWindow(
      conv, std::clamp<int64_t>(query.workspace_limit / kMebibyte, 0, kMostMib) * kMebibyte);
  if (window.batch == 0) return {};
  window.source = CopiedLayout(window);

  int64_t windows = CeilDiv(conv.batch, window.batch);
  for (int i = 0; i < kAxes; ++i)
    windows *= CeilDiv(conv.axes[i].out_size, window.axes[i].out_size);
  const auto copied = static_cast<double>(CopiedBytes(window));
  const double read =
      copied * static_cast<double>(conv.in_channels) / static_cast<double>(CopiedChannels(conv));
  const double copying =
      kLaunchMicroseconds + MemoryMicroseconds(read + copied, query.device) / kCopyEfficiency;
  std::vector<Candidate> candidates =
      enumerate({window, query.device, query.prepacked, query.exhaustive});
  for (Candidate& candidate : candidates) {
    candidate.tiling.source_copy_mib = CeilDiv(CopiedBytes(window), kMebibyte);
    candidate.microseconds = static_cast<double>(windows) * (copying + candidate.microseconds);
  }
  return candidates;
}

}  // namespace haloconv::cuda
