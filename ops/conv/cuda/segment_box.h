// A box that a kernel lays over a tensor of 16-bit elements: see tiling/cuda/segments.h.
#ifndef HALOCONV_OPS_CONV_CUDA_SEGMENT_BOX_H_
#define HALOCONV_OPS_CONV_CUDA_SEGMENT_BOX_H_

#include <cstdint>

#include "ops/conv/cuda/divider.h"
#include "tiling/cuda/segments.h"

namespace haloconv::cuda {

struct SegmentBox {
  struct Axis {
    // The tensor's.
    int64_t size;
    int64_t stride;
    // The box's. Along a row it counts segments.
    int64_t side;
  };

  SegmentBox() = default;
  // `count` boxes lie `stride` apart. Only `width` elements of a row are wanted.
  SegmentBox(const std::array<Axis, kAxes>& axes, int64_t width, int64_t count = 1,
             int64_t stride = 0)
      : outer_stride(stride), segments(static_cast<int>(count)) {
    for (int i = 0; i < kAxes; ++i) {
      sizes[i] = static_cast<int>(axes[i].size);
      strides[i] = axes[i].stride;
      sides[i] = Divider<uint32_t>(axes[i].side);
      wanted[i] = static_cast<int>(i == 2 ? width : axes[i].side);
      segments *= static_cast<int>(axes[i].side);
    }
  }

  // Finds the widest aligned access. `offsets` is the bitwise or of all else that moves the box.
  void ChooseVector(const void* data, int64_t offsets) {
    const int64_t all = static_cast<int64_t>(reinterpret_cast<uintptr_t>(data) / 2) | offsets |
                        outer_stride | strides[0] | strides[1] | sizes[2] | kSegment;
    vector = strides[2] == 1 ? static_cast<int>(all & -all) : 1;
  }

  int64_t outer_stride;
  int64_t strides[kAxes];
  int sizes[kAxes];
  int wanted[kAxes];
  Divider<uint32_t> sides[kAxes];
  int segments;
  // Elements of a row that move together: 1, 2, 4 or 8.
  int vector;
};

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_SEGMENT_BOX_H_
