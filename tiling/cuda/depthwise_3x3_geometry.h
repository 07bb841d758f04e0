// The 3 x 3 depthwise kernel's sizes, for the tiler and the kernel alike.
#ifndef HALOCONV_TILING_CUDA_DEPTHWISE_3X3_GEOMETRY_H_
#define HALOCONV_TILING_CUDA_DEPTHWISE_3X3_GEOMETRY_H_

#include <cstdint>

#include "tiling/lowering.h"
#include "tiling/tiling.h"

namespace haloconv::cuda {

inline constexpr int kPatchThreads = 256;
inline constexpr int kPatchBlocks = 3;

// The outputs that a thread computes at once, in each of its two channels.
struct Patch {
  // If `apart`, the two channels are loaded one by one, and neighbouring threads go along the
  // width. Otherwise they go along the channels.
  constexpr Patch(int64_t element_bytes, int stride, bool apart)
      : stride(stride),
        rows(apart ? 4 - stride : (element_bytes == 2 ? 4 : 2) / stride),
        columns(apart ? 1 : 2) {}

  int stride;
  int rows;
  int columns;
};

// What so many outputs read along one axis.
constexpr int Reach(int outputs, int stride) { return (outputs - 1) * stride + 3; }

constexpr bool LoadsApart(const Tiling& tiling) { return tiling.work.pixels[2] == 1; }

constexpr int64_t PatchThreads(const LoweredConv& conv, const Tiling& tiling) {
  return conv.groups / 2 * CountPixelTiles(conv, tiling.work);
}

}  // namespace haloconv::cuda

#endif  // HALOCONV_TILING_CUDA_DEPTHWISE_3X3_GEOMETRY_H_
