// Finds the tap and the channel behind a channel that Unroll or MergePhases has made.
#ifndef HALOCONV_OPS_CONV_CUDA_UNROLLING_H_
#define HALOCONV_OPS_CONV_CUDA_UNROLLING_H_

#include <cstdint>

#include "ops/conv/cuda/divider.h"
#include "tiling/lowering.h"

namespace haloconv::cuda {

class Unrolling {
 public:
  struct Origin {
    // 0 along the axes that are not unrolled.
    Extent tap;
    int64_t channel;
    // False for the padding after the last.
    bool exists;
  };

  Unrolling() = default;
  Unrolling(const LoweredConv& conv, int64_t channels, int64_t count, bool taps_innermost)
      : taps_innermost_(taps_innermost), channels_(channels) {
    for (int i = 0; i < kAxes; ++i)
      taps_[i] = Divider<uint32_t>(i >= kAxes - count ? conv.axes[i].kernel : 1);
  }
  Unrolling(const LoweredConv& conv, int64_t count, bool taps_innermost = false)
      : Unrolling(conv, conv.in_channels, count, taps_innermost) {}

  constexpr Origin Find(uint32_t index) const {
    Origin origin{.channel = taps_innermost_ ? 0 : channels_.Peel(index)};
    for (int i = kAxes - 1; i >= 0; --i) origin.tap[i] = taps_[i].Peel(index);
    if (taps_innermost_) origin.channel = index;
    origin.exists = index < (taps_innermost_ ? channels_.divisor() : 1);
    return origin;
  }

 private:
  bool taps_innermost_;
  Divider<uint32_t> channels_;
  Divider<uint32_t> taps_[kAxes];
};

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_UNROLLING_H_
