// The host's side of the thin kernel.
#ifndef HALOCONV_OPS_CONV_CUDA_THIN_RUNNER_H_
#define HALOCONV_OPS_CONV_CUDA_THIN_RUNNER_H_

#include "ops/conv/cuda/gpu.h"
#include "ops/conv/cuda/kernel_names.h"
#include "ops/plugin_abi.h"
#include "tiling/cuda/thin_geometry.h"

namespace haloconv::cuda {

struct ThinRunner : ThinName {
  static absl::StatusOr<ThinRunner> Create(const LoweredConv& conv, const DeviceDescription& device,
                                           const Tiling& tiling);

  absl::Status Pack(const LoweredCall& call, const HaloconvCall& /*host*/) const {
    return gpu.PackWeights(call, tiling);
  }
  absl::Status Run(LoweredCall call, const HaloconvCall& host) const;

  Gpu gpu;
  Tiling tiling;
  ThinSharedMemory memory;
  const void* kernel;
};

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_THIN_RUNNER_H_
