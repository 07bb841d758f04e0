// Sizes and strides at rank 3. Plain data, also for device code.
#ifndef HALOCONV_TILING_LAYOUT_H_
#define HALOCONV_TILING_LAYOUT_H_

#include <array>
#include <cstdint>

namespace haloconv {

// Depth, height and width. Lower ranks have leading axes of size 1.
inline constexpr int kAxes = 3;
using Extent = std::array<int64_t, kAxes>;

constexpr int64_t Volume(const Extent& extent) { return extent[0] * extent[1] * extent[2]; }

constexpr int64_t Dot(const Extent& a, const Extent& b) {
  return a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
}

// Strides in elements.
struct Layout {
  // Of the batch, or of a filter's output channel.
  int64_t outer = 0;
  int64_t channel = 0;
  Extent space = {};
  // In bytes.
  int64_t alignment = 0;
};

constexpr bool HaveSameStrides(const Layout& a, const Layout& b) {
  return a.outer == b.outer && a.channel == b.channel && a.space[0] == b.space[0] &&
         a.space[1] == b.space[1] && a.space[2] == b.space[2];
}

}  // namespace haloconv

#endif  // HALOCONV_TILING_LAYOUT_H_
