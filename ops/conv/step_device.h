// What a back end provides for the steps around a convolution, and for the two operators that run
// such a step alone.
#ifndef HALOCONV_OPS_CONV_STEP_DEVICE_H_
#define HALOCONV_OPS_CONV_STEP_DEVICE_H_

#include <memory>

#include "absl/status/statusor.h"
#include "ops/plugin_abi.h"
#include "proto/device.pb.h"
#include "tiling/steps.h"

namespace haloconv {

// A class of this kind also has kDeviceKind, kStatisticsName and kNormalizeName, and
//   static absl::StatusOr<SharedStepDevice> Open(const DeviceDescription&);
class StepDevice {
 public:
  virtual ~StepDevice() = default;

  virtual absl::Status Write(const PrologueBox& box, const HaloconvCall& host) const = 0;
  virtual absl::Status Sum(const WeightSumming& summing, const HaloconvCall& host) const = 0;

  // Takes any batch, with WorkspaceBytes() of the host's workspace.
  absl::Status Measure(Measurement all, const StepPointers& pointers,
                       const HaloconvCall& host) const {
    all.parts = static_cast<Moments*>(host.workspace);
    for (int64_t first = 0; first < all.samples; first += all.SamplesAtOnce()) {
      Measurement some = all;
      some.samples = std::min(all.SamplesAtOnce(), all.samples - first);
      some.data = static_cast<const char*>(all.data) + first * all.layout.outer * SizeOf(all.dtype);
      some.mean = static_cast<float*>(pointers.mean) + first * all.channels;
      some.variance = static_cast<float*>(pointers.variance) + first * all.channels;
      if (absl::Status status = MeasureAtOnce(some, host); !status.ok()) return status;
    }
    return absl::OkStatus();
  }

 private:
  virtual absl::Status MeasureAtOnce(const Measurement& measurement,
                                     const HaloconvCall& host) const = 0;
};

using SharedStepDevice = std::shared_ptr<const StepDevice>;

inline constexpr const char* kNormalizationFeatures[] = {
    "haloconv.ConvProblem.Normalization.rms_epsilon",
    "haloconv.ConvProblem.Normalization.scales",
    "haloconv.ConvProblem.Normalization.shifts",
    "haloconv.ConvProblem.Normalization.activation",
    "haloconv.ConvProblem.Normalization.slope",
};

}  // namespace haloconv

#endif  // HALOCONV_OPS_CONV_STEP_DEVICE_H_
