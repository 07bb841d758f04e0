// What the CUDA tilers share. Their cost models count cycles of one multiprocessor.
#ifndef HALOCONV_TILING_CUDA_COSTS_H_
#define HALOCONV_TILING_CUDA_COSTS_H_

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <string>
#include <utility>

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
  const double bandwidth = cuda.memory_gigabytes_per_second();
  if (cuda.multiprocessors() < 1 || cuda.multiprocessors() > kMaxTilingValue ||
      cuda.shared_memory_bytes() < 48 << 10 || cuda.shared_memory_bytes() > 1 << 24 ||
      std::isnan(bandwidth) || bandwidth < 1 || bandwidth > 1e6) {
    return Decline("the device description needs 1 to ", kMaxTilingValue,
                   " multiprocessors, 48 KiB to 16 MiB of shared memory and 1 to 1e6 GB/s");
  }
  if (cuda.compute_capability() < 80) return Decline("it needs compute capability 8.0 or later");
  if (Volume(conv.Kernel()) > 1 << 30) return Decline("the filter has more than 2^30 taps");
  // The epilogue divides by way of the reciprocal.
  if (conv.fusion.result_scale < 1e-30F || conv.fusion.result_scale > 1e30F)
    return Decline("the output's scale must lie between 1e-30 and 1e30");
  return absl::OkStatus();
}

inline absl::Status KeepsAccuracy(const LoweredConv& conv) {
  if (Volume(conv.Kernel()) * conv.in_channels <= MostTerms(conv) * conv.Phases())
    return absl::OkStatus();
  return Decline("a sum of more than ", MostTerms(conv), " terms would lose accuracy");
}

inline absl::Status RunsOnHopper(const LoweredConv& conv, const DeviceDescription& device) {
  HALOCONV_RETURN_IF_ERROR(SupportsCuda(conv, device));
  if (device.cuda().compute_capability() != 90) return Decline("it needs compute capability 9.0");
  return absl::OkStatus();
}

inline absl::Status SupportsHopper(const LoweredConv& conv, const DeviceDescription& device) {
  if (conv.pass == Pass::kWeightGradient) return Decline("it does not compute weight gradients");
  return RunsOnHopper(conv, device);
}

inline absl::Status FitsSharedMemory(int64_t bytes, const DeviceDescription& device) {
  if (bytes <= device.cuda().shared_memory_bytes()) return absl::OkStatus();
  return Invalid("it takes ", bytes, " bytes of shared memory, and a block has ",
                 device.cuda().shared_memory_bytes());
}

// How many blocks of that many bytes share a multiprocessor. The driver keeps 1 KiB for each.
inline int64_t BlocksBySharedMemory(int64_t bytes, const DeviceDescription& device) {
  return (device.cuda().shared_memory_bytes() + 1024) / (bytes + 1024);
}

inline double Real(int64_t value) { return static_cast<double>(value); }

// Two things that overlap take longer than the slower one when they are nearly level.
inline double SoftMax(double a, double b) {
  constexpr double kSoftness = 6;
  const double ratio = std::min(a, b) / std::max(a, b);
  return std::max(a, b) * (1 + ratio * ratio * ratio / kSoftness);
}

inline double MemoryMicroseconds(double bytes, const DeviceDescription& device) {
  constexpr double kAttainable = 0.88;
  return bytes / (device.cuda().memory_gigabytes_per_second() * 1e3 * kAttainable);
}

// That one access of `count` threads touches, if they lie `bytes` apart.
inline double CacheLines(int64_t count, double bytes) {
  return std::min(Real(count), 1 + Real(count - 1) * std::abs(bytes) / 128);
}

// Persistent blocks that take `groups` groups each drift apart, and a sector that two of them share
// then leaves the cache in between. Successive waves of shorter-lived blocks stay in step.
inline int64_t RenewedWorkers(const LoweredConv& conv, int64_t groups, int64_t workers,
                              double microseconds) {
  constexpr double kWaveMicroseconds = 40;
  constexpr int64_t kSectorBytes = 32;
  const int64_t offsets = groups * conv.out_channels | conv.result.space[2];
  const bool shared = conv.groups > groups && conv.result.channel == 1 &&
                      offsets * SizeOf(conv.result_dtype) % kSectorBytes != 0;
  if (!shared || workers == 0) return workers;
  return workers * static_cast<int64_t>(std::clamp(std::ceil(microseconds / kWaveMicroseconds), 1.0,
                                                   Real(kMaxTilingValue / workers)));
}

// That the epilogue moves for one result.
inline int64_t ResultBytes(const LoweredConv& conv) {
  const OptionalTensor& residual = conv.fusion.residual;
  return SizeOf(conv.result_dtype) + (residual ? SizeOf(residual.dtype) : 0);
}

// Of all tensors, each in its own dtype.
inline double MovedBytes(const LoweredConv& conv) {
  return TensorBytes(conv) +
         Real(ResultBytes(conv) - SizeOf(conv.dtype)) *
             Real(conv.batch * Volume(conv.OutSize()) * conv.groups * conv.out_channels);
}

// What the epilogue's writes of partial sectors add. A warp's 16 rows are `run` neighbouring pixels
// at a time, which begin at whole vectors if `aligned`.
inline double PartialSectorMicroseconds(const LoweredConv& conv, int64_t run, bool aligned) {
  constexpr double kSectorsPerMicrosecond = 150000;
  const int64_t sector = 32 / SizeOf(conv.result_dtype);
  const auto sectors = [&](int64_t elements) { return Real(elements + sector - 1) / Real(sector); };
  const double channels = Real(conv.out_channels);
  const int64_t span = (run - 1) * conv.axes[2].out_stride * std::abs(conv.result.space[2]) + 1;
  double per_pixel = channels * std::min(sectors(span), Real(run)) / Real(run);
  if (HasResultVectors(conv)) return 0;
  if (StoresAlongChannels(conv))
    per_pixel = sectors(conv.out_channels + 15 * ((conv.out_channels - 1) / 32));
  if (aligned && HasPixelVectors(conv) && conv.axes[2].out_size % 8 == 0)
    per_pixel = run < 16 ? channels / 16 : 0;
  if (aligned && sector == 8 && span == run && conv.axes[2].out_size % 8 == 0) return 0;
  return per_pixel * Real(conv.groups * conv.batch * Volume(conv.OutSize())) /
         kSectorsPerMicrosecond;
}

inline double PackingMicroseconds(const LoweredConv& conv, const DeviceDescription& device) {
  constexpr double kStartMicroseconds = 3.1;
  constexpr double kSummingMicroseconds = 2;
  // As if it moved the weights this many times.
  constexpr double kPasses = 2.4;
  return kStartMicroseconds + MemoryMicroseconds(kPasses * Real(PackedBytes(conv)), device) +
         (IsByte(conv.dtype) ? kSummingMicroseconds : 0);
}

// How many planes an item should stream, where `columns` items cover one plane. Deep items waste
// the fewest planes on the halo; shallow ones keep the workers busy.
inline int64_t StreamedPlanes(int64_t planes, int64_t halo, int64_t columns, int64_t workers) {
  std::pair<int64_t, int64_t> best = {std::numeric_limits<int64_t>::max(), 0};
  const int64_t fewest_waves = CeilDiv(columns * CeilDiv(planes, kMaxTilingValue), workers);
  for (int64_t waves = fewest_waves; waves < fewest_waves + 4; ++waves) {
    const int64_t each = CeilDiv(planes, waves * workers / columns);
    best = std::min(best, {waves * (each + halo), each});
  }
  return best.second;
}

inline Footprint WithoutWorkspace(const LoweredConv& conv, const Tiling& /*tiling*/) {
  return {.packed_bytes = PackedBytes(conv)};
}

// All CUDA kernels share one packed layout, but for what Reshape has made channels.
inline std::string CudaPacking(const Tiling& tiling) {
  return absl::StrCat("cuda rows ", tiling.unrolled_axes, "/", tiling.merged_phase_axes, "/",
                      tiling.merged_groups, tiling.taps_innermost ? " taps innermost" : "");
}

}  // namespace haloconv::cuda

#endif  // HALOCONV_TILING_CUDA_COSTS_H_
