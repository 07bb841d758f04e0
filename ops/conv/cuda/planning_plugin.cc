#include "ops/conv/cuda/planning_plugin.h"

#include "ops/conv/cuda/kernel_names.h"
#include "ops/conv/normalization.h"
#include "ops/conv/stepped_kernel.h"
#include "ops/host_device.h"

namespace haloconv::cuda {
namespace {

constexpr const char* kAbsence = "this build has no CUDA back end; build with --config=cuda";

struct NoDevices : plugin::HostDevice {
  static constexpr const char* kName = "cuda";
  static constexpr DLDeviceType kDlpackType = kDLCUDA;

  static DeviceList List() {
    DeviceList list;
    list.set_absence(kAbsence);
    return list;
  }
};

template <class Name>
struct Absent : Name {
  static absl::StatusOr<Absent> Create(const LoweredConv& /*conv*/,
                                       const DeviceDescription& /*device*/,
                                       const Tiling& /*tiling*/) {
    return absl::FailedPreconditionError(kAbsence);
  }
  absl::Status Run(const LoweredCall& /*call*/, const HaloconvCall& /*host*/) const {
    return absl::FailedPreconditionError(kAbsence);
  }
};

struct AbsentSteps : StepNames {
  static absl::StatusOr<SharedStepDevice> Open(const DeviceDescription& /*device*/) {
    return absl::FailedPreconditionError(kAbsence);
  }
};

template <class Name>
using Forward = SteppedKernel<Absent<Name>, AbsentSteps>;

}  // namespace

const HaloconvPlugin* PlanningPlugin() {
  return plugin::Make<
      NoDevices, Forward<HaloName>, Forward<ThinName>, Forward<BandedName>, Forward<DepthwiseName>,
      Forward<Depthwise3x3Name>, Forward<GatherName>, TiledKernel<Absent<HaloGradientName>>,
      TiledKernel<Absent<DepthwiseGradientName>>, TiledKernel<Absent<GatherWeightGradientName>>,
      LoneStepKernel<StatisticsProblem, AbsentSteps>,
      LoneStepKernel<NormalizeProblem, AbsentSteps>>("cuda");
}

}  // namespace haloconv::cuda
