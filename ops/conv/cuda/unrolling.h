// Finds the tap and the channel behind a channel of an unrolled copy: see Unroll.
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

  Unrolling(const LoweredConv& conv, int64_t count) : channels_(conv.in_channels) {
    for (int i = 0; i < kAxes; ++i)
      taps_[i] = Divider<uint32_t>(i >= kAxes - count ? conv.axes[i].kernel : 1);
  }

  constexpr Origin Find(uint32_t index) const {
    Origin origin{.channel = channels_.Peel(index)};
    for (int i = kAxes - 1; i >= 0; --i) origin.tap[i] = taps_[i].Peel(index);
    origin.exists = index == 0;
    return origin;
  }

 private:
  Divider<uint32_t> channels_;
  Divider<uint32_t> taps_[kAxes];
};

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_UNROLLING_H_
