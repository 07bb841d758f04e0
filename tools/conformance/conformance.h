// The property test that every convolution kernel must pass, built in or from a plugin.
//
// It draws problems until the kernel has taken enough. Every tiling that the kernel proposes, and
// every random edit of one that it accepts, must be exact on small integers. Some of them also run
// on random data, with NaNs, with packed weights and in windows. Outputs and workspaces start
// poisoned, and all memory around a view is NaN.
#ifndef HALOCONV_TOOLS_CONFORMANCE_CONFORMANCE_H_
#define HALOCONV_TOOLS_CONFORMANCE_CONFORMANCE_H_

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "haloconv.h"

namespace haloconv {

struct ConformanceOptions {
  uint64_t seed = 1;
  int problems = 50;
  // Bounds the size of a problem.
  double multiply_adds = 4e6;
  // For a kernel that transforms its input, and so is exact only after rounding. One that
  // declines problems with `direct_sum` gets this without asking.
  bool round_results = false;
  // Called after each problem.
  std::function<void(int done)> progress;
};

struct ConformanceReport {
  int problems = 0;
  int64_t tilings = 0;
  // Among the tilings.
  int64_t edited_tilings = 0;
};

// The convolution kernels that run on a device's kind.
std::vector<std::string> ConvKernels(const Registry& registry, const Device& device);

// An error holds the plan that failed, as text that `haloconv run --plan` reads. It is also an
// error if the kernel takes no problem at all: Unavailable if it always gives one reason, as a
// kernel for another device does.
absl::StatusOr<ConformanceReport> CheckKernel(const Registry& registry, const std::string& kernel,
                                              const Device& device,
                                              const ConformanceOptions& options = {});

}  // namespace haloconv

#endif  // HALOCONV_TOOLS_CONFORMANCE_CONFORMANCE_H_
