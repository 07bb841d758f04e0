// Winograd's transforms along one axis of a tile whose elements are vectors of channels.
#ifndef HALOCONV_OPS_CONV_CPU_TRANSFORMS_H_
#define HALOCONV_OPS_CONV_CPU_TRANSFORMS_H_

#include <array>
#include <cstdint>

#include "tiling/cpu/winograd_geometry.h"

namespace haloconv::cpu {

// One bit for each index of each axis. An element is present if all three of its bits are set.
using Presence = std::array<uint32_t, kAxes>;
inline constexpr Presence kAllPresent = {~0U, ~0U, ~0U};

// A tile, with its axes in an order that ends with the one to transform.
struct Lines {
  const float* from;
  float* to;
  Extent from_strides;
  Extent to_strides;
  std::array<int64_t, 2> counts;
  // Absent results of the last inverse are not stored. Elsewhere, absent inputs count as zero.
  Presence present = kAllPresent;
  // For the last inverse.
  const float* bias = nullptr;
  bool stream = false;
};

// Of a tile's largest result: far above what rounding leaves of a sum of zeros.
inline constexpr float kCancelledFraction = 0x1p-12F;

// Of a tile's results. See SettleCancelled.
enum class Verdict : uint8_t { kSound, kMayCancel, kNonFinite };

using Transform = Verdict (*)(const Lines&);

struct AxisTransforms {
  int64_t outputs;
  int64_t taps;
  Transform input;
  Transform filter;
  Transform inverse;
  // Along the last axis. Only this one adds a bias, and judges its results.
  Transform last_inverse;
};

using Transforms = std::array<AxisTransforms, kAxisMethods.size()>;

const Transforms& TransformsFor(int64_t target);

}  // namespace haloconv::cpu

#endif  // HALOCONV_OPS_CONV_CPU_TRANSFORMS_H_
