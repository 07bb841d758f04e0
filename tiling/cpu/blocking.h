// Rules, choices and costs that the CPU tilers share.
#ifndef HALOCONV_TILING_CPU_BLOCKING_H_
#define HALOCONV_TILING_CPU_BLOCKING_H_

#include <cstdint>

#include "tiling/cpu/geometry.h"
#include "tiling/tiler.h"

namespace haloconv::cpu {

// The cost models count cycles of a core with two FMA pipes and two load ports.
inline constexpr double kCyclesPerMicrosecond = 3500;
inline constexpr double kMemoryBytesPerCycle = 6;
inline constexpr double kWakeUpMicroseconds = 4;

// Lets a kernel align its workspace to a cache line.
inline constexpr int64_t kAlignmentSlack = 64;

// Keeps the default tilings' scratch well inside the default workspace limit on any core count.
inline constexpr int64_t kScratchBudget = int64_t{128} << 20;

absl::Status SupportsCpu(const LoweredConv& conv, const DeviceDescription& device);

// The rules for registers, merged groups and the size of the scratch memory.
absl::Status ValidateBlocking(const LoweredConv& conv, const DeviceDescription& device,
                              const Tiling& tiling);

inline bool IsDepthwise(const LoweredConv& conv) {
  return conv.groups > 1 && conv.in_channels == 1 && conv.out_channels == 1;
}

// As many taps as can share a slab of a sensible size. Depends only on the filter.
Extent ChooseTaps(const LoweredConv& conv);

// Sets work.batch and work.pixels to about `pixels` outputs with little halo. Widths that do not
// span the image are multiples of `row_multiple`.
void ChoosePixels(const LoweredConv& conv, int64_t pixels, int64_t row_multiple, Tiling& tiling);

// One term of a microkernel's sum.
double TermCycles(double rows, double vectors, bool depthwise);

// Moving `channels` channels of one pixel between a tensor and scratch memory.
double CopyCycles(const Layout& layout, int64_t channels, DType dtype);

// Sets work.workers, and returns the time of `cycles` of work in `items` equal parts.
double ShareOut(const LoweredConv& conv, const DeviceDescription& device, double cycles,
                int64_t items, Tiling& tiling);

}  // namespace haloconv::cpu

#endif  // HALOCONV_TILING_CPU_BLOCKING_H_
