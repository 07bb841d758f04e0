// A copy of the source that TMA can load: dense and channels-last, with channels padded by zeros.
// A source too large for the workspace is copied and convolved one window of the result at a time.
#ifndef HALOCONV_TILING_CUDA_SOURCE_COPY_H_
#define HALOCONV_TILING_CUDA_SOURCE_COPY_H_

#include <algorithm>
#include <array>
#include <cstdint>

#include "tiling/cuda/reshaping.h"

namespace haloconv::cuda {

inline constexpr int64_t kMebibyte = 1 << 20;

// Of one group. Past the last channel TMA gives zeros, but between groups the copy must.
constexpr int64_t CopiedChannels(const LoweredConv& conv) {
  return RoundUp(conv.in_channels, (conv.groups > 1 ? 2 : 1) * VectorElements(conv.dtype));
}

constexpr Layout CopiedLayout(const LoweredConv& conv) {
  return DenseLayout(conv.InSize(), conv.groups * CopiedChannels(conv));
}

constexpr int64_t CopiedBytes(const LoweredConv& conv) {
  return conv.batch * CopiedLayout(conv).outer * SizeOf(conv.dtype);
}

// What the weight gradient's copies hold: see Pieces.
constexpr LoweredConv AsPiece(LoweredConv conv) {
  if (conv.dtype == DType::kFp32) conv.dtype = conv.result_dtype = DType::kBf16;
  return conv;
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

// A convolution whose source is as large as this one's result, for sizing a copy of that.
constexpr LoweredConv ResultAsSource(const LoweredConv& conv) {
  LoweredConv copy{.batch = conv.batch,
                   .in_channels = conv.groups * conv.out_channels,
                   .dtype = conv.result_dtype,
                   .pass = conv.pass,
                   .allow_tf32 = conv.allow_tf32};
  for (int i = 0; i < kAxes; ++i)
    copy.axes[i] = {.in_size = conv.axes[i].out_size, .out_size = conv.axes[i].out_size};
  return copy;
}

// The same for a copy of the result.
constexpr LoweredConv LargestResultWindow(LoweredConv conv, int64_t bytes) {
  const LoweredConv fitting = LargestWindow(ResultAsSource(conv), bytes);
  conv.batch = fitting.batch;
  for (int i = 0; i < kAxes; ++i) {
    const int64_t size = fitting.axes[i].out_size;
    if (size < conv.axes[i].out_size) conv.axes[i].Crop((conv.axes[i].out_size - size) / 2, size);
  }
  return conv;
}

}  // namespace haloconv::cuda

#endif  // HALOCONV_TILING_CUDA_SOURCE_COPY_H_
