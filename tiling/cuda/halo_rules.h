// Which problems and tilings the halo kernel can run.
#ifndef HALOCONV_TILING_CUDA_HALO_RULES_H_
#define HALOCONV_TILING_CUDA_HALO_RULES_H_

#include <cstdint>

#include "tiling/cuda/flattening.h"
#include "tiling/cuda/halo_geometry.h"
#include "tiling/tiler.h"

namespace haloconv::cuda {

inline constexpr int64_t kMaxHaloItems = (int64_t{1} << 31) - kMaxTilingValue;

constexpr bool CanFold(const LoweredAxis& axis) {
  return axis.kernel == kFoldedTaps && axis.in_stride == 1 && axis.out_stride == 1 &&
         axis.tap_distance == 1;
}

// The most taps that a warpgroup may multiply in one turn.
constexpr int64_t MostTurnTaps(const LoweredConv& conv, const Tiling& tiling) {
  return FormatOf(conv) == Format::kSplit
             ? kMostSplitSteps * StepChannels(conv.dtype) / tiling.staged.channels
             : kMaxHaloItems;
}

// How the kernel can load a source that has been through Reshape, without a copy.
enum class SourceForm : uint8_t {
  kNone,
  kChannels,
  // A group's last wgmma reaches into the next group, whose channels it multiplies by zero.
  kOverlappingChannels,
  // Runs of pixels, for a filter one tap wide.
  kPixels,
};
SourceForm FindSourceForm(const LoweredConv& conv);

// What follows from a problem and a tiling.
struct HaloSetup {
  HaloSetup(const LoweredConv& original, const Tiling& tiling);

  // As the kernel would see it if there were no windows.
  LoweredConv conv;
  Flattening flattening;
  SourceForm source;
  bool multiplies_filler;
  // When the caller brings no packed weights.
  Transposed transposed;
  bool packs_weights;
};

// Whether the tiling's variant has a twin that reads these weights where they lie.
bool ReadsTransposedWeights(const LoweredConv& conv, const Tiling& tiling);

// The steps of the result at which a window may begin.
Extent HaloGrid(const LoweredConv& original, const Tiling& tiling);

// Over all phases.
int64_t CountSlabs(const LoweredConv& conv, const Slabs& slabs, int folded_axis);

// Whether TMA can load the box.
bool BoxFits(const LoweredConv& conv, int64_t batch, const Extent& box);

// Whether the kernel can locate the outputs that one box serves.
bool OutputsFit(const LoweredConv& conv, int64_t batch, const Extent& outputs);

absl::Status SupportsHalo(const LoweredConv& conv, const DeviceDescription& device);
absl::Status ValidateHalo(const LoweredConv& original, const DeviceDescription& device,
                          const Tiling& tiling);

}  // namespace haloconv::cuda

#endif  // HALOCONV_TILING_CUDA_HALO_RULES_H_
