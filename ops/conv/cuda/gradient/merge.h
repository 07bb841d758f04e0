// The partial sums of a split weight gradient, and the step that merges them.
#ifndef HALOCONV_OPS_CONV_CUDA_GRADIENT_MERGE_H_
#define HALOCONV_OPS_CONV_CUDA_GRADIENT_MERGE_H_

#include <cstdint>

#include "ops/conv/cuda/gpu.h"
#include "ops/conv/cuda/gradient/merge_params.h"

namespace haloconv::cuda {

// Parts of PartElements floats each, at the start of the workspace.
struct Partials {
  // Of a part's weights.
  WeightMap Map() const;

  // The convolution that the parts are sums of. It differs from the caller's if a copy has moved
  // `unrolled_taps` along each axis into the channels.
  LoweredConv conv;
  int64_t parts;
  // Output channels before this one, over all groups, have no partial sums.
  int64_t first_channel = 0;
  // As in channels-first weights. Otherwise input channels are.
  bool taps_innermost = false;
  Extent unrolled_taps = {1, 1, 1};
};

// Writes call.weights and call.bias. The caller has loaded MergeKernel().
absl::Status MergePartials(const Gpu& gpu, const LoweredCall& call, const Partials& partials);

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_GRADIENT_MERGE_H_
