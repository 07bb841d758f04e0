#include "platform/stored_devices.h"

#include <cstdint>

namespace haloconv {
namespace {

struct StoredGpu {
  std::string_view key;
  std::string_view name;
  int compute_capability;
  int multiprocessors;
  int64_t shared_memory_bytes;
  double memory_gigabytes_per_second;
};

constexpr StoredGpu kStoredGpus[] = {
    {"a100", "NVIDIA A100-SXM4-80GB", 80, 108, 166912, 2039},
    {"h100", "NVIDIA H100 80GB HBM3", 90, 132, 232448, 3352},
    {"h200", "NVIDIA H200", 90, 132, 232448, 4814},
};

}  // namespace

std::vector<std::string_view> StoredDeviceNames() {
  std::vector<std::string_view> names;
  for (const StoredGpu& gpu : kStoredGpus) names.push_back(gpu.key);
  return names;
}

std::optional<DeviceDescription> StoredDevice(std::string_view name) {
  for (const StoredGpu& gpu : kStoredGpus) {
    if (gpu.key != name) continue;
    DeviceDescription device;
    device.set_kind("cuda");
    device.set_name(gpu.name);
    DeviceDescription::Cuda& cuda = *device.mutable_cuda();
    cuda.set_compute_capability(gpu.compute_capability);
    cuda.set_multiprocessors(gpu.multiprocessors);
    cuda.set_shared_memory_bytes(gpu.shared_memory_bytes);
    cuda.set_memory_gigabytes_per_second(gpu.memory_gigabytes_per_second);
    return device;
  }
  return std::nullopt;
}

}  // namespace haloconv
