// The device kind `cuda`, for plugin::Make.
#ifndef HALOCONV_OPS_CONV_CUDA_DEVICES_H_
#define HALOCONV_OPS_CONV_CUDA_DEVICES_H_

#include <cstdint>

#include "ops/plugin.h"

namespace haloconv::cuda {

struct CudaDevices {
  static constexpr const char* kName = "cuda";
  static constexpr DLDeviceType kDlpackType = kDLCUDA;

  // The first call starts the driver.
  static const DeviceList& List();
  static absl::StatusOr<void*> Allocate(int index, int64_t bytes);
  static void Release(int index, void* memory);
  static absl::Status CopyToDevice(int index, void* to, const void* from, int64_t bytes);
  static absl::Status CopyToHost(int index, void* to, const void* from, int64_t bytes);
  static absl::Status Synchronize(int index);
  // Captures the work in a graph and times its replays, so that the host's time does not count.
  static absl::Status Time(int index, plugin::Work work, absl::Span<double> microseconds);
};

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_DEVICES_H_
