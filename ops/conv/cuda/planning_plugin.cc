#include "ops/conv/cuda/planning_plugin.h"

#include "ops/conv/cuda/kernel_names.h"
#include "ops/conv/tiled_kernel.h"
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

template <class... Names>
const HaloconvPlugin* MakePlugin() {
  return plugin::Make<NoDevices, TiledKernel<Absent<Names>>...>("cuda");
}

}  // namespace

const HaloconvPlugin* PlanningPlugin() {
  return MakePlugin<HaloName, ThinName, BandedName, DepthwiseName, GatherName, HaloGradientName,
                    GatherWeightGradientName>();
}

}  // namespace haloconv::cuda
