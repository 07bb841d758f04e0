// Results in which Winograd's rounding may be most of the value.
//
// That rounding is relative to a tile's largest results. So a sum of zeros, as at the edge of a
// mask, would come out as noise. Chance makes one channel that small, but hardly a whole vector.
#ifndef HALOCONV_OPS_CONV_CPU_CANCELLATION_H_
#define HALOCONV_OPS_CONV_CPU_CANCELLATION_H_

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <span>

#include "ops/conv/cpu/tile_transform.h"

namespace haloconv::cpu {

// In a tile of results, whose channels are those of `bias`, finds the pixels that are under
// kCancelledFraction in all of them. They become the bias if reads_only_zeros(pixel), and else NaN,
// for Repair to replace. Returns whether any result is left that is not finite.
template <class ReadsOnlyZeros>
bool SettleCancelled(float* results, const Extent& size, const Extent& strides,
                     std::span<const float> bias, ReadsOnlyZeros reads_only_zeros) {
  bool spoiled = false;
  std::array<float, kMaxTileTaps> peaks;
  float* peak = peaks.data();
  ForEachTile(size, {1, 1, 1}, [&](const Extent& at, const Extent& /*size*/) {
    const float* const pixel = results + Dot(at, strides);
    float most = 0;
    for (size_t i = 0; i < bias.size(); ++i) {
      if (std::isfinite(pixel[i])) {
        most = std::max(most, std::abs(pixel[i] - bias[i]));
      } else {
        spoiled = true;
      }
    }
    *peak++ = most;
  });
  const float floor = kCancelledFraction * *std::max_element(peaks.data(), peak);
  peak = peaks.data();
  ForEachTile(size, {1, 1, 1}, [&](const Extent& at, const Extent& /*size*/) {
    if (*peak++ >= floor) return;
    float* const pixel = results + Dot(at, strides);
    // Zero times a weight that is not finite is NaN, so a spoiled tile takes no short cut.
    spoiled = spoiled || !reads_only_zeros(at);
    if (spoiled) {
      std::fill_n(pixel, bias.size(), std::numeric_limits<float>::quiet_NaN());
    } else {
      std::ranges::copy(bias, pixel);
    }
  });
  return spoiled;
}

}  // namespace haloconv::cpu

#endif  // HALOCONV_OPS_CONV_CPU_CANCELLATION_H_
