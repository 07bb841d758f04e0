// The host's side of the halo kernel.
#ifndef HALOCONV_OPS_CONV_CUDA_HALO_RUNNER_H_
#define HALOCONV_OPS_CONV_CUDA_HALO_RUNNER_H_

#include "ops/conv/cuda/gpu.h"
#include "ops/conv/cuda/halo_params.h"
#include "ops/conv/cuda/kernel_names.h"
#include "ops/plugin_abi.h"
#include "tiling/cuda/halo_rules.h"

namespace haloconv::cuda {

class HaloRunner : public HaloName {
 public:
  static absl::StatusOr<HaloRunner> Create(const LoweredConv& original,
                                           const DeviceDescription& device, const Tiling& tiling);

  absl::Status Pack(const LoweredCall& call, const HaloconvCall& /*host*/) const {
    return gpu_.PackWeights(call, tiling_);
  }
  absl::Status Run(LoweredCall call, const HaloconvCall& host) const;

 private:
  HaloRunner(const Gpu& gpu, const LoweredConv& original, const HaloSetup& setup,
             const Tiling& tiling);

  // On a source that TMA can load, and weights that are packed unless it can load them too.
  absl::Status Convolve(LoweredCall call) const;
  Transposed TransposedOperand(bool packed) const;
  // Fills in what a window changes.
  void SetSizes(const LoweredConv& conv, HaloParams& params) const;
  absl::Status MapSource(const LoweredCall& call, HaloParams& params) const;
  absl::Status MapWeights(const LoweredCall& call, HaloParams& params) const;

  Gpu gpu_;
  Tiling tiling_;
  Flattening flattening_;
  Transposed transposed_;
  bool packs_weights_;
  int64_t packed_plane_bytes_;
  Slabs slabs_;
  Extent box_;
  int64_t shared_bytes_;
  // For plain weights, and for packed ones.
  std::array<const void*, 2> kernels_ = {};
  // From one of a slab's taps to the next along each axis.
  Extent filter_steps_ = {};
  Extent box_steps_ = {};
  // The fields that are the same in every call.
  HaloParams constant_ = {};
};

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_HALO_RUNNER_H_
