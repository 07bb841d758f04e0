// The host's side of the steps around a convolution.
#ifndef HALOCONV_OPS_CONV_CUDA_STEPS_H_
#define HALOCONV_OPS_CONV_CUDA_STEPS_H_

#include "ops/conv/cuda/gpu.h"
#include "ops/conv/cuda/kernel_names.h"
#include "ops/conv/step_device.h"

namespace haloconv::cuda {

class CudaSteps : public StepDevice, public StepNames {
 public:
  static absl::StatusOr<SharedStepDevice> Open(const DeviceDescription& device);
  explicit CudaSteps(const Gpu& gpu) : gpu_(gpu) {}

  absl::Status Write(const PrologueBox& box, const HaloconvCall& host) const override;
  absl::Status Sum(const WeightSumming& summing, const HaloconvCall& host) const override;

 private:
  absl::Status MeasureAtOnce(const Measurement& measurement,
                             const HaloconvCall& host) const override;

  Gpu gpu_;
};

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_STEPS_H_
