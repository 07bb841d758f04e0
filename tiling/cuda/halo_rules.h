// Which problems and tilings the halo kernel can run.
#ifndef HALOCONV_TILING_CUDA_HALO_RULES_H_
#define HALOCONV_TILING_CUDA_HALO_RULES_H_

#include <cstdint>

#include "tiling/cuda/halo_geometry.h"
#include "tiling/tiler.h"

namespace haloconv::cuda {

inline constexpr int64_t kMaxHaloItems = (int64_t{1} << 31) - kMaxTilingValue;

constexpr bool CanFold(const LoweredAxis& axis) {
  return axis.kernel == kFoldedTaps && axis.in_stride == 1 && axis.out_stride == 1 &&
         axis.tap_distance == 1;
}

// Whether the kernel can load the source where it lies.
bool SourceIsMappable(const LoweredConv& conv);

// Over all phases.
int64_t CountSlabs(const LoweredConv& conv, const Slabs& slabs, int folded_axis);

// Whether TMA can load the box.
bool BoxFits(const LoweredConv& conv, const Extent& box);

// Whether the kernel can locate the outputs that one box serves.
bool OutputsFit(const LoweredConv& conv, int64_t batch, const Extent& outputs);

absl::Status SupportsHalo(const LoweredConv& conv, const DeviceDescription& device);
absl::Status ValidateHalo(const LoweredConv& original, const DeviceDescription& device,
                          const Tiling& tiling);

}  // namespace haloconv::cuda

#endif  // HALOCONV_TILING_CUDA_HALO_RULES_H_
