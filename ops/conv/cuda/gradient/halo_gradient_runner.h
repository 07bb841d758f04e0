// The host's side of the halo weight-gradient kernel.
#ifndef HALOCONV_OPS_CONV_CUDA_GRADIENT_HALO_GRADIENT_RUNNER_H_
#define HALOCONV_OPS_CONV_CUDA_GRADIENT_HALO_GRADIENT_RUNNER_H_

#include "ops/conv/cuda/gpu.h"
#include "ops/conv/cuda/gradient/halo_gradient_params.h"
#include "ops/conv/cuda/gradient/merge.h"
#include "ops/conv/cuda/kernel_names.h"
#include "ops/plugin_abi.h"
#include "tiling/cuda/gradient/rules.h"

namespace haloconv::cuda::gradient {

class HaloGradientRunner : public HaloGradientName {
 public:
  static absl::StatusOr<HaloGradientRunner> Create(const LoweredConv& conv,
                                                   const DeviceDescription& device,
                                                   const Tiling& tiling);

  absl::Status Run(const LoweredCall& call, const HaloconvCall& host) const;

 private:
  HaloGradientRunner(const Gpu& gpu, const LoweredConv& conv, const Tiling& tiling,
                     int64_t shared_bytes);

  // Makes the copies, if any, and points the window at them.
  absl::Status CopyOperands(LoweredCall& window) const;
  // On operands that TMA can load. If it `continues`, it adds to the partial sums. `rank` is the
  // sum of the ranks of its Pieces.
  absl::Status Reduce(const LoweredCall& call, int rank, bool continues) const;
  // Fill in what a call changes.
  void SetSizes(const LoweredConv& conv, Params& p) const;
  void SetTargets(const LoweredCall& call, Params& p) const;
  absl::Status SetTensorMaps(const LoweredCall& call, Params& p) const;

  Gpu gpu_;
  Tiling tiling_;
  int64_t shared_bytes_;
  Blueprint plan_;
  Partials partials_;
  const void* kernel_;
  Params constant_;
};

}  // namespace haloconv::cuda::gradient

#endif  // HALOCONV_OPS_CONV_CUDA_GRADIENT_HALO_GRADIENT_RUNNER_H_
