// The CUDA kernels' packed weights: [group][output channel][tap][input channel] in the lowered
// orientation, with rows padded to 16 bytes. Channels-last weights of a forward pass are already in
// that form, and are read where they lie. Strict fp32 adds a plane of corrections, and bytes add
// the int32 sum of each phase's weights for each output channel, and then any zero points for each
// channel.
#ifndef HALOCONV_TILING_CUDA_WEIGHTS_H_
#define HALOCONV_TILING_CUDA_WEIGHTS_H_

#include <cstdint>
#include <utility>

#include "tiling/cuda/formats.h"
#include "tiling/lowering.h"

namespace haloconv::cuda {

// TMA and 16-byte loads both need this of a base address and of every outer stride.
inline constexpr int64_t kVectorBytes = 16;

// The most elements that a side of a TMA box spans, and the largest step between them.
inline constexpr int kMaxBoxSide = 256;
inline constexpr int64_t kMaxElementStride = 8;

constexpr int64_t VectorElements(DType dtype) { return kVectorBytes / SizeOf(dtype); }

// Channels-last, with `pixel` elements from one pixel to the next.
constexpr Layout DenseLayout(const Extent& size, int64_t pixel) {
  return {
      Volume(size) * pixel, 1, {size[1] * size[2] * pixel, size[2] * pixel, pixel}, kVectorBytes};
}

constexpr WeightMap PackedWeightMap(const LoweredConv& conv) {
  const Extent kernel = conv.Kernel();
  const int64_t row = RoundUp(conv.in_channels, VectorElements(conv.dtype));
  return {.group = conv.out_channels * Volume(kernel) * row,
          .out_channel = Volume(kernel) * row,
          .in_channel = 1,
          .tap = {kernel[1] * kernel[2] * row, kernel[2] * row, row},
          .alignment = kVectorBytes};
}

// The most that a kernel keeps in a table.
inline constexpr int kMaxListedPhases = 16;

constexpr int64_t PackedPlaneBytes(const LoweredConv& conv) {
  return conv.groups * PackedWeightMap(conv).group * SizeOf(conv.dtype);
}

constexpr int64_t WeightSums(const LoweredConv& conv) {
  const bool kept = IsByte(conv.dtype) && conv.Phases() <= kMaxListedPhases;
  return kept ? conv.Phases() * conv.groups * conv.out_channels : 0;
}

constexpr int64_t PackedZeroPointsOffset(const LoweredConv& conv) {
  return Planes(FormatOf(conv)) * PackedPlaneBytes(conv) + 4 * WeightSums(conv);
}

constexpr int64_t PackedBytes(const LoweredConv& conv) {
  return PackedZeroPointsOffset(conv) +
         (conv.fusion.weight_zero_points ? conv.groups * conv.out_channels : 0);
}

// The distance between consecutive taps in row-major order, or 0 if it is not constant.
constexpr int64_t TapStride(const LoweredConv& conv) {
  int64_t stride = 0;
  int64_t inner_taps = 1;
  for (int i = kAxes - 1; i >= 0; --i) {
    if (conv.axes[i].kernel == 1) continue;
    if (inner_taps == 1) stride = conv.weights.tap[i];
    if (conv.weights.tap[i] != stride * inner_taps) return 0;
    inner_taps *= conv.axes[i].kernel;
  }
  return inner_taps == 1 ? VectorElements(conv.dtype) : stride;
}

// Whether a dimension suits a tensor map.
constexpr bool IsMappable(int64_t size, int64_t stride, DType dtype) {
  return size == 1 || (stride > 0 && stride % VectorElements(dtype) == 0 &&
                       stride * SizeOf(dtype) < int64_t{1} << 40);
}

constexpr bool WeightsAreMappable(const LoweredConv& conv) {
  const WeightMap& map = conv.weights;
  return map.alignment >= kVectorBytes && (map.in_channel == 1 || conv.in_channels == 1) &&
         IsMappable(Volume(conv.Kernel()), TapStride(conv), conv.dtype) &&
         IsMappable(conv.out_channels, map.out_channel, conv.dtype) &&
         IsMappable(conv.groups, map.group, conv.dtype);
}

// The same for weights whose output channels are contiguous, as a data gradient's are.
constexpr bool TransposedWeightsAreMappable(LoweredConv conv) {
  std::swap(conv.in_channels, conv.out_channels);
  std::swap(conv.weights.in_channel, conv.weights.out_channel);
  return WeightsAreMappable(conv);
}

// Whether whole vectors of channels can be loaded or stored at every pixel.
constexpr bool HasChannelVectors(const Layout& layout, int64_t channels, DType dtype,
                                 int64_t bytes = kVectorBytes) {
  const int64_t all = channels | layout.outer | layout.space[0] | layout.space[1] | layout.space[2];
  return layout.channel == 1 && layout.alignment >= bytes && all % (bytes / SizeOf(dtype)) == 0;
}

// The same for the vectors that an epilogue moves.
constexpr bool HasEpilogueVectors(const Layout& layout, int64_t channels, DType dtype) {
  return HasChannelVectors(layout, channels, dtype, SizeOf(dtype) == 2 ? kVectorBytes : 8);
}

constexpr bool HasResultVectors(const LoweredConv& conv) {
  return HasEpilogueVectors(conv.result, conv.out_channels, conv.result_dtype);
}

// With only a few channels, neighbouring pixels are the longer run.
constexpr bool StoresAlongChannels(const LoweredConv& conv) {
  return conv.result.channel == 1 && conv.out_channels > 6 && SizeOf(conv.result_dtype) == 2;
}

// Whether the result is channels-first, with planes that keep vectors of pixels aligned.
constexpr bool HasPixelVectors(const LoweredConv& conv) {
  return conv.result.space[2] == 1 && conv.axes[2].out_stride == 1 &&
         SizeOf(conv.result_dtype) == 2 && (conv.result.channel | conv.out_channels) % 8 == 0;
}

}  // namespace haloconv::cuda

#endif  // HALOCONV_TILING_CUDA_WEIGHTS_H_
