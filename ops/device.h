// One device of a registered kind, with enough memory management for tools and tests. A program
// that has its own allocator and streams needs only description().
#ifndef HALOCONV_OPS_DEVICE_H_
#define HALOCONV_OPS_DEVICE_H_

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "ops/plugin_abi.h"
#include "proto/device.pb.h"

namespace haloconv {

// Device memory, freed with its last copy.
using Buffer = std::shared_ptr<void>;

class Device {
 public:
  Device(const HaloconvDeviceKind& kind, DeviceDescription description)
      : kind_(kind), description_(std::move(description)) {}

  const DeviceDescription& description() const { return description_; }
  DLDevice dlpack() const {
    return {static_cast<DLDeviceType>(kind_.dlpack_type), description_.index()};
  }

  absl::StatusOr<Buffer> Allocate(int64_t bytes) const;
  absl::Status CopyToDevice(void* to, const void* from, int64_t bytes) const;
  absl::Status CopyToHost(void* to, const void* from, int64_t bytes) const;
  absl::Status Synchronize() const;

  // The microseconds of each of `count` repeats of what `work` queues on the stream it is given.
  absl::StatusOr<std::vector<double>> Time(
      int count, absl::FunctionRef<absl::Status(void* stream)> work) const;

 private:
  HaloconvDeviceKind kind_;
  DeviceDescription description_;
};

}  // namespace haloconv

#endif  // HALOCONV_OPS_DEVICE_H_
