// Runs a kernel that needs a channels-last source on one that is not, through a copy in the
// workspace.
#ifndef HALOCONV_OPS_CONV_CUDA_SOURCE_COPY_H_
#define HALOCONV_OPS_CONV_CUDA_SOURCE_COPY_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "ops/conv/cuda/gpu.h"
#include "tiling/tiling.h"

namespace haloconv::cuda {

// Copies the whole source to call.workspace, in the CopiedLayout of what Unroll makes.
absl::Status CopySource(const Gpu& gpu, const LoweredCall& call, int64_t unrolled_axes);

// For each window of the result, copies its source to the start of the workspace and calls
// run(window), which has been through Unroll.
absl::Status RunOnCopies(const Gpu& gpu, const LoweredCall& call, const Tiling& tiling,
                         absl::FunctionRef<absl::Status(const LoweredCall&)> run);

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_SOURCE_COPY_H_
