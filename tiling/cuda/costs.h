// What the CUDA tilers share. Their cost models count cycles of one multiprocessor.
#ifndef HALOCONV_TILING_CUDA_COSTS_H_
#define HALOCONV_TILING_CUDA_COSTS_H_

#include <string>

#include "platform/status.h"
#include "tiling/cuda/weights.h"
#include "tiling/tiler.h"

namespace haloconv::cuda {

// Under load, an H100 runs at about this clock.
inline constexpr double kCyclesPerMicrosecond = 1700;
inline constexpr double kLaunchMicroseconds = 2.2;

inline absl::Status SupportsCuda(const LoweredConv& conv, const DeviceDescription& device) {
  const DeviceDescription::Cuda& cuda = device.cuda();
  if (conv.dtype == DType::kFp64) return Decline("it does not compute in fp64");
  if (cuda.multiprocessors() < 1 || !(cuda.memory_gigabytes_per_second() > 0)) {
    return Decline("the device description needs multiprocessors and a memory bandwidth");
  }
  if (cuda.compute_capability() < 80) return Decline("it needs compute capability 8.0 or later");
  if (Volume(conv.Kernel()) > 1 << 30) return Decline("the filter has more than 2^30 taps");
  return absl::OkStatus();
}

inline double MemoryMicroseconds(double bytes, const DeviceDescription& device) {
  constexpr double kAttainable = 0.88;
  return bytes / (device.cuda().memory_gigabytes_per_second() * 1e3 * kAttainable);
}

inline double PackingMicroseconds(const LoweredConv& conv, const DeviceDescription& device) {
  return kLaunchMicroseconds +
         MemoryMicroseconds(4.0 * static_cast<double>(PackedBytes(conv)), device);
}

// All CUDA kernels share one packed layout, but for the taps and groups that a row holds.
inline std::string CudaPacking(const Tiling& tiling) {
  return absl::StrCat("cuda rows ", tiling.unrolled_axes, "/", tiling.merged_groups);
}

}  // namespace haloconv::cuda

#endif  // HALOCONV_TILING_CUDA_COSTS_H_
