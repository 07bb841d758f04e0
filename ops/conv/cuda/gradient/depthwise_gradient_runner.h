// The host's side of the depthwise weight gradient.
#ifndef HALOCONV_OPS_CONV_CUDA_GRADIENT_DEPTHWISE_GRADIENT_RUNNER_H_
#define HALOCONV_OPS_CONV_CUDA_GRADIENT_DEPTHWISE_GRADIENT_RUNNER_H_

#include "ops/conv/cuda/gpu.h"
#include "ops/conv/cuda/kernel_names.h"
#include "ops/plugin_abi.h"

namespace haloconv::cuda::gradient {

struct DepthwiseGradientRunner : DepthwiseGradientName {
  static absl::StatusOr<DepthwiseGradientRunner> Create(const LoweredConv& conv,
                                                        const DeviceDescription& device,
                                                        const Tiling& tiling);

  absl::Status Run(const LoweredCall& call, const HaloconvCall& host) const;

  Gpu gpu;
  Tiling tiling;
  const void* kernel;
};

}  // namespace haloconv::cuda::gradient

#endif  // HALOCONV_OPS_CONV_CUDA_GRADIENT_DEPTHWISE_GRADIENT_RUNNER_H_
