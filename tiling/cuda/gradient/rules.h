// What the halo weight-gradient kernel takes, and the rules of its tilings.
#ifndef HALOCONV_TILING_CUDA_GRADIENT_RULES_H_
#define HALOCONV_TILING_CUDA_GRADIENT_RULES_H_

#include <cstdint>

#include "tiling/cuda/gradient/copies.h"
#include "tiling/cuda/gradient/geometry.h"
#include "tiling/cuda/gradient/schedule.h"
#include "tiling/tiler.h"

namespace haloconv::cuda::gradient {

inline constexpr int64_t kMaxCount = (int64_t{1} << 31) - 1;

// All that follows from a valid tiling of a whole problem.
struct Blueprint {
  Blueprint(const LoweredConv& original, const Tiling& tiling);

  Copies copies;
  // The largest window, and what the kernel sees of it.
  LoweredConv window;
  LoweredConv conv;
  ItemShape item;
  Stage stage;
  int64_t tiles;
  Schedule schedule;
};

// Whether every group's first channel is aligned as TMA needs, once `merged` count as one.
bool GroupsAreAligned(const LoweredConv& conv, int64_t merged);
// Whether the item fits the registers and the tables of boxes.
bool ItemFits(const ItemShape& item);
// The longest tile along one side whose boxes TMA can load, or 0.
int64_t LongestTileSide(const LoweredConv& conv, const ItemShape& item, int side);

absl::Status Supports(const LoweredConv& conv, const DeviceDescription& device);
absl::Status Validate(const LoweredConv& original, const DeviceDescription& device,
                      const Tiling& tiling);
// Where a window may begin.
Extent WindowGrid(const LoweredConv& original, const Tiling& tiling);
// Partial sums come first in the workspace, then the copies.
Footprint Measure(const LoweredConv& original, const Tiling& tiling);

}  // namespace haloconv::cuda::gradient

#endif  // HALOCONV_TILING_CUDA_GRADIENT_RULES_H_
