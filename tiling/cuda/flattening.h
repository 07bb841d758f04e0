// Joins the dimensions along which a convolution only repeats itself, so that tiles fill up
// whatever the image's size. It moves no data, and changes no sum.
#ifndef HALOCONV_TILING_CUDA_FLATTENING_H_
#define HALOCONV_TILING_CUDA_FLATTENING_H_

#include <array>
#include <cstdint>

#include "tiling/cuda/reshaping.h"

namespace haloconv::cuda {

class Flattening {
 public:
  // What holds for the whole holds for each window of it. See CanStack for `parts`.
  explicit constexpr Flattening(const LoweredConv& whole, int64_t parts = 1) : parts_(parts) {
    for (int i = 0; i < kAxes; ++i)
      pointwise_[i] = whole.axes[i].kernel == 1 && IsUnpadded(whole.axes[i]);
    split_rows_ = pointwise_[0] && whole.axes[0].out_size == 1 && !pointwise_[1] &&
                  whole.axes[1].in_stride > kMaxElementStride && IsUnpadded(whole.axes[1]);
    if (parts > 1) pointwise_[0] = split_rows_ = false;
  }

  // Whether the channels of a filter of one tap can be cut into that many taps along the depth. One
  // stage then holds a chunk of each part, and the stages are fewer.
  static constexpr bool CanStack(const LoweredConv& conv, int64_t parts) {
    const LoweredAxis& depth = conv.axes[0];
    return Volume(conv.Kernel()) == 1 && conv.groups == 1 && depth.in_size == 1 &&
           depth.out_size == 1 && IsUnpadded(depth) && conv.source.channel == 1 &&
           conv.in_channels % (parts * VectorElements(conv.dtype)) == 0;
  }

  constexpr LoweredConv operator()(LoweredConv conv) const {
    for (int i = 0; i < kAxes; ++i) {
      if (!pointwise_[i]) continue;
      conv.source.space[i] *= conv.axes[i].in_stride;
      Resize(conv, i, conv.axes[i].out_size);
    }
    if (split_rows_) SplitRows(conv);
    if (parts_ > 1) Stack(conv);
    // A stride that is never used must not keep the result from being stored in vectors.
    for (int i = 0; i < kAxes; ++i) {
      if (conv.axes[i].out_size == 1)
        conv.result.space[i] = conv.fusion.residual.layout.space[i] = 0;
    }
    // Offsets inside a tile then fit 32 bits, however the dimensions join.
    if (ResultSpan(conv) >= 0x1p30) return conv;
    for (int inner = kAxes - 1; inner >= 0; --inner) {
      for (int outer = inner - 1; pointwise_[inner] && outer >= -1; --outer) {
        if (outer < 0 || pointwise_[outer]) Join(conv, inner, outer);
      }
    }
    return conv;
  }

 private:
  static constexpr void Resize(LoweredConv& conv, int axis, int64_t size) {
    conv.axes[axis] = {.in_size = size, .out_size = size};
  }

  static constexpr double ResultSpan(const LoweredConv& conv) {
    const auto reach = [](int64_t size, int64_t stride) {
      return static_cast<double>(size - 1) * static_cast<double>(stride < 0 ? -stride : stride);
    };
    double span = reach(conv.batch, conv.result.outer) +
                  reach(conv.groups * conv.out_channels, conv.result.channel);
    for (int i = 0; i < kAxes; ++i) span += reach(conv.axes[i].out_size, conv.result.space[i]);
    return span;
  }

  // The rows of outputs move to the unused depth, and the height keeps only the taps.
  static constexpr void SplitRows(LoweredConv& conv) {
    LoweredAxis& height = conv.axes[1];
    Resize(conv, 0, height.out_size);
    conv.source.space[0] = conv.source.space[1] * height.in_stride;
    for (Layout* layout : {&conv.result, &conv.fusion.residual.layout})
      layout->space[0] = layout->space[1];
    height.in_size = height.Halo() + 1;
    height.out_size = height.in_stride = 1;
  }

  constexpr void Stack(LoweredConv& conv) const {
    conv.in_channels /= parts_;
    conv.axes[0] = {.in_size = parts_, .kernel = parts_};
    conv.source.space[0] = conv.in_channels;
    conv.weights.tap[0] = conv.in_channels * conv.weights.in_channel;
  }

  // If they are contiguous in every tensor. -1 is the batch.
  static constexpr void Join(LoweredConv& conv, int inner, int outer) {
    const int64_t size = conv.axes[inner].out_size;
    const int64_t count = outer < 0 ? conv.batch : conv.axes[outer].out_size;
    const auto stride = [&](const Layout& layout) {
      return outer < 0 ? layout.outer : layout.space[outer];
    };
    // A channels-first source must keep its contiguous dimension.
    if (count <= 1 || (size == 1 && inner == kAxes - 1 && conv.source.channel != 1)) return;
    for (Layout* layout : {&conv.source, &conv.result, &conv.fusion.residual.layout}) {
      if (size == 1) {
        layout->space[inner] = stride(*layout);
      } else if (stride(*layout) != size * layout->space[inner]) {
        return;
      }
    }
    Resize(conv, inner, size * count);
    if (outer < 0) conv.batch = 1;
    if (outer >= 0) Resize(conv, outer, 1);
  }

  std::array<bool, kAxes> pointwise_ = {};
  bool split_rows_ = false;
  int64_t parts_;
};

}  // namespace haloconv::cuda

#endif  // HALOCONV_TILING_CUDA_FLATTENING_H_
