// Kernels that load without TMA cut a box of a 16-bit tensor into segments: eight neighbouring
// elements of a row. See ops/conv/cuda/segments.cuh.
#ifndef HALOCONV_TILING_CUDA_SEGMENTS_H_
#define HALOCONV_TILING_CUDA_SEGMENTS_H_

#include <cstdint>

#include "tiling/conv_shape.h"

namespace haloconv::cuda {

inline constexpr int kSegment = 8;
inline constexpr int kSegmentBytes = 2 * kSegment;
inline constexpr int kSegmentEntryBytes = 12;

// The most layers, rows and segments in a row that a box can have.
inline constexpr Extent kMaxSegmentSides = {128, 512, 1023};

// Whether a kernel can address every segment of a box, given the elements between `count` such
// boxes, then between the layers, the rows and the elements of a row.
constexpr bool SegmentsFit(const Extent& sides, const Extent& strides, int64_t count = 1,
                           int64_t outer_stride = 0) {
  const auto reach = [](int64_t size, int64_t stride) {
    return static_cast<double>(size - 1) * static_cast<double>(stride < 0 ? -stride : stride);
  };
  double span = reach(count, outer_stride);
  for (int i = 0; i < kAxes; ++i) {
    if (sides[i] > kMaxSegmentSides[i]) return false;
    span += reach(sides[i] * (i == 2 ? kSegment : 1), strides[i]);
  }
  return span < 0x1p31;
}

}  // namespace haloconv::cuda

#endif  // HALOCONV_TILING_CUDA_SEGMENTS_H_
