// A copy of the source that TMA can load: dense and channels-last, with channels padded by zeros.
// A source too large for the workspace is copied and convolved one window of the result at a time.
#ifndef HALOCONV_TILING_CUDA_SOURCE_COPY_H_
#define HALOCONV_TILING_CUDA_SOURCE_COPY_H_

#include <algorithm>
#include <cstdint>

#include "tiling/cuda/weights.h"
#include "tiling/tiling.h"

namespace haloconv::cuda {

inline constexpr int64_t kMebibyte = 1 << 20;

constexpr bool CanUnroll(const LoweredConv& conv) {
  return conv.groups == 1 && conv.pass == Pass::kForward;
}

// The convolution that is left once the copy has moved the taps of the `count` innermost axes into
// the channels, as [tap][channel]. Few channels then fill an instruction, and a patch embedding is
// a plain product. The weights stay mappable only if they already lie in that order.
constexpr LoweredConv Unroll(LoweredConv conv, int64_t count) {
  if (count == 0) return conv;
  bool in_order = conv.weights.in_channel == 1 || conv.in_channels == 1;
  for (int64_t i = kAxes - 1; i >= kAxes - count; --i) {
    LoweredAxis& axis = conv.axes[i];
    in_order = in_order && (axis.kernel == 1 || conv.weights.tap[i] == conv.in_channels);
    conv.in_channels *= axis.kernel;
    axis = {.in_size = axis.out_size, .out_size = axis.out_size};
  }
  conv.weights.in_channel = 1;
  if (!in_order) conv.weights.alignment = 0;
  return conv;
}

// The convolution that a kernel runs under a tiling.
constexpr LoweredConv Reshape(const LoweredConv& conv, const Tiling& tiling) {
  return Unroll(MergeGroups(conv, tiling.merged_groups), tiling.unrolled_axes);
}

// Of one group. Past the last channel TMA gives zeros, but between groups the copy must.
constexpr int64_t CopiedChannels(const LoweredConv& conv) {
  return RoundUp(conv.in_channels, (conv.groups > 1 ? 2 : 1) * VectorElements(conv.dtype));
}

constexpr Layout CopiedLayout(const LoweredConv& conv) {
  const int64_t pixel = conv.groups * CopiedChannels(conv);
  const int64_t row = pixel * conv.axes[2].in_size;
  const int64_t plane = row * conv.axes[1].in_size;
  return {plane * conv.axes[0].in_size, 1, {plane, row, pixel}, kVectorBytes};
}

constexpr int64_t CopiedBytes(const LoweredConv& conv) {
  return conv.batch * CopiedLayout(conv).outer * SizeOf(conv.dtype);
}

// The sizes of the largest window whose copy fits `bytes`, wherever the window lies. Outer
// dimensions are cut first. If not even one output fits, the batch is 0.
constexpr LoweredConv LargestWindow(LoweredConv conv, int64_t bytes) {
  if (CopiedBytes(conv) <= bytes) return conv;
  const int64_t samples = conv.batch;
  conv.batch = 1;
  if (CopiedBytes(conv) <= bytes) {
    conv.batch = EvenPart(samples, bytes / CopiedBytes(conv));
    return conv;
  }
  for (LoweredAxis& axis : conv.axes) {
    if (CopiedBytes(conv) <= bytes) break;
    const int64_t room = bytes / (CopiedBytes(conv) / axis.in_size);
    const int64_t outputs = (room * axis.out_stride - axis.Halo() - 1) / axis.in_stride + 1;
    // A few planes at a time would copy their halo over and over, where many rows still fit.
    const LoweredAxis& height = conv.axes[1];
    if (&axis == conv.axes.data() && outputs < 8 * axis.Halo() &&
        bytes / (CopiedBytes(conv) / height.in_size) >= 16 * (height.Halo() + 1)) {
      continue;
    }
    axis.out_size = EvenPart(axis.out_size, std::max<int64_t>(outputs, 1));
    axis.in_size =
        std::min(axis.in_size,
                 CeilDiv((axis.out_size - 1) * axis.in_stride + axis.Halo() + 1, axis.out_stride));
  }
  if (CopiedBytes(conv) > bytes) conv.batch = 0;
  return conv;
}

}  // namespace haloconv::cuda

#endif  // HALOCONV_TILING_CUDA_SOURCE_COPY_H_
