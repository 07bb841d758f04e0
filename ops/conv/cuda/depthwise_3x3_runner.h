// The host's side of the 3 x 3 depthwise kernel.
#ifndef HALOCONV_OPS_CONV_CUDA_DEPTHWISE_3X3_RUNNER_H_
#define HALOCONV_OPS_CONV_CUDA_DEPTHWISE_3X3_RUNNER_H_

#include "ops/conv/cuda/gpu.h"
#include "ops/conv/cuda/kernel_names.h"
#include "ops/plugin_abi.h"

namespace haloconv::cuda {

struct Depthwise3x3Runner : Depthwise3x3Name {
  static absl::StatusOr<Depthwise3x3Runner> Create(const LoweredConv& conv,
                                                   const DeviceDescription& device,
                                                   const Tiling& tiling);

  absl::Status Pack(const LoweredCall& call, const HaloconvCall& /*host*/) const {
    return gpu.PackWeights(call, tiling);
  }
  absl::Status Run(LoweredCall call, const HaloconvCall& host) const;

  Gpu gpu;
  Tiling tiling;
  const void* kernel;
};

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_DEPTHWISE_3X3_RUNNER_H_
