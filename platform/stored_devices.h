// Descriptions of GPUs, for planning on a machine that lacks them.
#ifndef HALOCONV_PLATFORM_STORED_DEVICES_H_
#define HALOCONV_PLATFORM_STORED_DEVICES_H_

#include <optional>
#include <string_view>
#include <vector>

#include "proto/device.pb.h"

namespace haloconv {

std::vector<std::string_view> StoredDeviceNames();

std::optional<DeviceDescription> StoredDevice(std::string_view name);

}  // namespace haloconv

#endif  // HALOCONV_PLATFORM_STORED_DEVICES_H_
