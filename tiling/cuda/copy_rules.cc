#include "tiling/cuda/copy_rules.h"

#include <algorithm>

#include "tiling/cuda/costs.h"

namespace haloconv::cuda {

namespace {

constexpr int64_t kMostMib = 256;

// One of `shares` equal parts of the workspace, in bytes.
int64_t Room(const TilerQuery& query, int64_t shares) {
  return std::clamp<int64_t>(query.workspace_limit / kMebibyte, 0, kMostMib) / shares * kMebibyte;
}

// Turns one window's time into that of all, each with a copy that moves `bytes`.
void AddCopying(const TilerQuery& query, const LoweredConv& window, double bytes,
                Candidate& candidate) {
  constexpr double kCopyEfficiency = 1.1;
  constexpr double kStartMicroseconds = 1.2;
  int64_t windows = 1;
  for (const int64_t count : CountWindows(query.conv, window)) windows *= count;
  candidate.microseconds =
      static_cast<double>(windows) * (candidate.microseconds + kStartMicroseconds +
                                      MemoryMicroseconds(bytes, query.device) / kCopyEfficiency);
}

}  // namespace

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

std::vector<Candidate> EnumerateWithCopy(const TilerQuery& query, Enumeration enumerate) {
  const LoweredConv& conv = query.conv;
  LoweredConv window = LargestWindow(conv, Room(query, 1));
  if (window.batch == 0) return {};
  window.source = CopiedLayout(window);
  const auto copied = static_cast<double>(CopiedBytes(window));
  const double read =
      copied * static_cast<double>(conv.in_channels) / static_cast<double>(CopiedChannels(conv));
  std::vector<Candidate> candidates =
      enumerate({window, query.device, query.prepacked, query.exhaustive});
  for (Candidate& candidate : candidates) {
    candidate.tiling.source_copy_mib = CeilDiv(CopiedBytes(window), kMebibyte);
    AddCopying(query, window, read + copied, candidate);
  }
  return candidates;
}

std::vector<Candidate> EnumerateWithResultCopy(const TilerQuery& query, Enumeration enumerate) {
  LoweredConv window = LargestResultWindow(query.conv, Room(query, 2));
  if (window.batch == 0) return {};
  window.result = CopiedResultLayout(window);
  const int64_t bytes = CopiedBytes(ResultAsSource(window));
  const int64_t mebibytes = CeilDiv(bytes, kMebibyte);
  std::vector<Candidate> candidates =
      enumerate({window, query.device, query.prepacked, query.exhaustive,
                 std::min(query.workspace_limit, kMostMib * kMebibyte) - mebibytes * kMebibyte});
  for (Candidate& candidate : candidates) {
    candidate.tiling.result_copy_mib = mebibytes;
    AddCopying(query, window,
               2 * Real(SizeOf(window.result_dtype) * window.batch * window.result.outer),
               candidate);
  }
  return candidates;
}

}  // namespace haloconv::cuda
