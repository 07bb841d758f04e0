// A box that a kernel lays over a tensor of 16-bit elements: see tiling/cuda/segments.h.
#ifndef HALOCONV_OPS_CONV_CUDA_SEGMENT_BOX_H_
#define HALOCONV_OPS_CONV_CUDA_SEGMENT_BOX_H_

#include <array>
#include <cstdint>

#include "ops/conv/cuda/divider.h"
#include "platform/arithmetic.h"
#include "tiling/cuda/segments.h"

namespace haloconv::cuda {

struct SegmentBox {
  struct Axis {
    // The tensor's.
    int64_t size;
    int64_t stride;
    // The part of the box that can lie inside the tensor.
    int64_t begin;
    int64_t end;
    // Bytes of shared memory from one element to the next.
    int64_t shared_step;
  };

  SegmentBox() = default;
  // `outer` repeats the box, wherever it stands.
  explicit SegmentBox(const std::array<Axis, kAxes>& axes, const Axis& outer = {.end = 1})
      : outer_stride(outer.stride),
        outer_shared_step(static_cast<int>(outer.shared_step)),
        segments(static_cast<int>(outer.end)) {
    for (int i = 0; i < kAxes; ++i) {
      const int64_t unit = i == 2 ? kSegment : 1;
      const int64_t side =
          axes[i].end > axes[i].begin ? CeilDiv(axes[i].end, unit) - axes[i].begin / unit : 0;
      sizes[i] = static_cast<int>(axes[i].size);
      strides[i] = axes[i].stride;
      begins[i] = static_cast<int>(axes[i].begin / unit * unit);
      ends[i] = static_cast<int>(axes[i].end);
      sides[i] = Divider<uint32_t>(side);
      shared_steps[i] = static_cast<int>(axes[i].shared_step);
      segments *= static_cast<int>(side);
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
  int begins[kAxes];
  int ends[kAxes];
  int outer_shared_step;
  int shared_steps[kAxes];
  // Along a row they count segments.
  Divider<uint32_t> sides[kAxes];
  int segments;
  // Elements of a row that move together: 1, 2, 4 or 8.
  int vector;
};

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_SEGMENT_BOX_H_
