// The host's side of the banded kernel.
#ifndef HALOCONV_OPS_CONV_CUDA_BANDED_RUNNER_H_
#define HALOCONV_OPS_CONV_CUDA_BANDED_RUNNER_H_

#include "ops/conv/cuda/gpu.h"
#include "ops/conv/cuda/kernel_names.h"
#include "ops/plugin_abi.h"
#include "tiling/cuda/banded_geometry.h"

namespace haloconv::cuda {

struct BandedRunner : BandedName {
  static absl::StatusOr<BandedRunner> Create(const LoweredConv& conv,
                                             const DeviceDescription& device, const Tiling& tiling);

  absl::Status Pack(const LoweredCall& call, const HaloconvCall& /*host*/) const {
    return gpu.PackWeights(call, tiling);
  }
  absl::Status Run(LoweredCall call, const HaloconvCall& host) const;

  Gpu gpu;
  Tiling tiling;
  // The whole problem's, so that a window keeps its band.
  BandedSharedMemory memory;
  const void* kernel;
};

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_BANDED_RUNNER_H_
