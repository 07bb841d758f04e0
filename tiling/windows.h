// Cuts a convolution into windows whose sources fit a workspace.
#ifndef HALOCONV_TILING_WINDOWS_H_
#define HALOCONV_TILING_WINDOWS_H_

#include <algorithm>
#include <array>
#include <cstdint>

#include "tiling/lowering.h"

namespace haloconv {

inline constexpr int64_t kMebibyte = 1 << 20;

// The sizes of the largest window whose copy fits `bytes`, wherever the window lies. Outer
// dimensions are cut first. If not even one output fits, the batch is 0.
constexpr LoweredConv LargestWindow(LoweredConv conv, int64_t pixel_bytes, int64_t bytes) {
  const auto needed = [&] { return conv.batch * Volume(conv.InSize()) * pixel_bytes; };
  if (needed() <= bytes) return conv;
  const int64_t samples = conv.batch;
  conv.batch = 1;
  if (needed() <= bytes) {
    conv.batch = EvenPart(samples, bytes / needed());
    return conv;
  }
  for (LoweredAxis& axis : conv.axes) {
    if (needed() <= bytes) break;
    const int64_t room = bytes / (needed() / axis.in_size);
    const int64_t outputs = (room * axis.out_stride - axis.Halo() - 1) / axis.in_stride + 1;
    // A few planes at a time would copy their halo over and over, where many rows still fit.
    const LoweredAxis& height = conv.axes[1];
    if (&axis == conv.axes.data() && outputs < 8 * axis.Halo() &&
        bytes / (needed() / height.in_size) >= 16 * (height.Halo() + 1)) {
      continue;
    }
    axis.out_size = EvenPart(axis.out_size, std::max<int64_t>(outputs, 1));
    axis.in_size =
        std::min(axis.in_size,
                 CeilDiv((axis.out_size - 1) * axis.in_stride + axis.Halo() + 1, axis.out_stride));
  }
  if (needed() > bytes) conv.batch = 0;
  return conv;
}

// How many windows of the size of `largest` lie along each axis, and along the batch. An empty
// convolution is one window, since a weight gradient still writes zeros.
constexpr std::array<int64_t, kAxes + 1> CountWindows(const LoweredConv& conv,
                                                      const LoweredConv& largest) {
  const auto count = [](int64_t size, int64_t part) {
    return size <= part ? 1 : CeilDiv(size, part);
  };
  std::array<int64_t, kAxes + 1> counts = {};
  for (int i = 0; i < kAxes; ++i)
    counts[i] = count(conv.axes[i].out_size, largest.axes[i].out_size);
  counts[kAxes] = count(conv.batch, largest.batch);
  return counts;
}

}  // namespace haloconv

#endif  // HALOCONV_TILING_WINDOWS_H_
