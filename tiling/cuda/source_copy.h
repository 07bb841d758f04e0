// A copy of the source that TMA can load: dense and channels-last, with channels padded by zeros.
// A source too large for the workspace is copied and convolved one window of the result at a time.
#ifndef HALOCONV_TILING_CUDA_SOURCE_COPY_H_
#define HALOCONV_TILING_CUDA_SOURCE_COPY_H_

#include <algorithm>
#include <array>
#include <cstdint>

#include "tiling/cuda/formats.h"
#include "tiling/cuda/reshaping.h"
#include "tiling/windows.h"

namespace haloconv::cuda {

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

constexpr int CopiedPieces(const LoweredConv& conv, bool cuts_stages) {
  return conv.pass == Pass::kWeightGradient && !cuts_stages ? Pieces(conv) : 1;
}

constexpr LoweredConv LargestWindow(const LoweredConv& conv, int64_t bytes) {
  return LargestWindow(conv, conv.groups * CopiedChannels(conv) * SizeOf(conv.dtype), bytes);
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
