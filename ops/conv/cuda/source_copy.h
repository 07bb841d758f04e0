// Runs a kernel that needs channels-last tensors on others, through copies in the workspace.
#ifndef HALOCONV_OPS_CONV_CUDA_SOURCE_COPY_H_
#define HALOCONV_OPS_CONV_CUDA_SOURCE_COPY_H_

#include <cstdint>

#include "ops/conv/call_windows.h"
#include "ops/conv/cuda/gpu.h"
#include "tiling/tiling.h"

namespace haloconv::cuda {

using WindowRunner = absl::FunctionRef<absl::Status(const LoweredCall&)>;

// Loads the kernels that a tiling's copies may launch.
absl::Status LoadCopyKernels(const Gpu& gpu, const LoweredConv& conv, const Tiling& tiling);

// Copies the whole source to call.workspace, in the CopiedLayout of what Unroll makes. Without
// `cuts_stages`, a weight gradient's fp32 becomes one such copy for each of its Pieces. See
// CopyParams for `follows_packing`.
absl::Status CopySource(const Gpu& gpu, const LoweredCall& call, const Tiling& tiling,
                        bool follows_packing = false);

// For each window of the result, copies its source to the start of the workspace and calls
// run(window), which has been through Unroll.
absl::Status RunOnCopies(const Gpu& gpu, const LoweredCall& call, const Tiling& tiling,
                         WindowRunner run, bool follows_packing = false);

// For each window of the result, calls run(window) with a result at the start of the workspace, and
// copies that to its place. The window's own workspace lies after it.
absl::Status RunThroughResultCopy(const Gpu& gpu, const LoweredCall& call, const Tiling& tiling,
                                  WindowRunner run);

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_SOURCE_COPY_H_
