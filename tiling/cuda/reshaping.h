// Ways to restate a convolution so that its taps, phases or groups become channels.
#ifndef HALOCONV_TILING_CUDA_RESHAPING_H_
#define HALOCONV_TILING_CUDA_RESHAPING_H_

#include <cstdint>

#include "tiling/cuda/weights.h"
#include "tiling/tiling.h"

namespace haloconv::cuda {

// Whether `channels` channels and the taps of the `count` innermost axes lie one after another.
constexpr bool LieTogether(const LoweredConv& conv, int64_t count, bool taps_innermost,
                           int64_t channels, int64_t channel_stride, const Extent& tap_strides) {
  int64_t next = 1;
  bool together = true;
  const auto follow = [&](int64_t size, int64_t stride) {
    together = together && (size == 1 || stride == next);
    next *= size;
  };
  if (!taps_innermost) follow(channels, channel_stride);
  for (int64_t i = kAxes - 1; i >= kAxes - count; --i) follow(conv.axes[i].kernel, tap_strides[i]);
  if (taps_innermost) follow(channels, channel_stride);
  return together;
}

// Whether every tap of every output reads the source.
constexpr bool IsUnpadded(const LoweredAxis& axis) {
  return axis.out_stride == 1 && axis.Phase(0).in_offset == 0 &&
         (axis.out_size - 1) * axis.in_stride + axis.Halo() < axis.in_size;
}

constexpr bool CanUnroll(const LoweredConv& conv) {
  return conv.groups == 1 && conv.pass == Pass::kForward;
}

// The convolution that is left once the taps of the `count` innermost axes have joined the source's
// channels. Few channels then fill an instruction, and a patch embedding is a plain product. The
// source and the weights stay mappable only if they already lie in that order.
constexpr LoweredConv Unroll(LoweredConv conv, int64_t count, bool taps_innermost = false) {
  if (count == 0) return conv;
  Extent tap_strides = conv.source.space;
  for (int i = 0; i < kAxes; ++i) tap_strides[i] *= conv.axes[i].tap_distance;
  if (!LieTogether(conv, count, taps_innermost, conv.in_channels, conv.source.channel, tap_strides))
    conv.source.alignment = 0;
  if (!LieTogether(conv, count, taps_innermost, conv.in_channels, conv.weights.in_channel,
                   conv.weights.tap)) {
    conv.weights.alignment = 0;
  }
  for (int64_t i = kAxes - 1; i >= kAxes - count; --i) {
    LoweredAxis& axis = conv.axes[i];
    if (!IsUnpadded(axis)) conv.source.alignment = 0;
    conv.in_channels *= axis.kernel;
    conv.source.space[i] *= axis.in_stride;
    axis = {.in_size = axis.out_size, .out_size = axis.out_size};
  }
  conv.source.channel = conv.weights.in_channel = 1;
  return conv;
}

// Whether each pixel of the source makes a patch of the result by itself along the `count`
// innermost axes, and that patch lies together. So it is in a patch embedding's data gradient.
constexpr bool CanMergePhases(const LoweredConv& conv, int64_t count, bool taps_innermost) {
  bool patches =
      conv.pass == Pass::kDataGradient && conv.groups == 1 && !conv.has_bias && !conv.fusion.active;
  for (int64_t i = kAxes - 1; i >= kAxes - count; --i) {
    const LoweredAxis& axis = conv.axes[i];
    patches = patches && axis.kernel == axis.out_stride && axis.Halo() == axis.kernel - 1 &&
              axis.padding == 0 && axis.out_size == axis.in_size * axis.kernel;
  }
  return patches && LieTogether(conv, count, taps_innermost, conv.out_channels, conv.result.channel,
                                conv.result.space);
}

// The convolution whose result has those patches as its channels.
constexpr LoweredConv MergePhases(LoweredConv conv, int64_t count, bool taps_innermost) {
  if (count == 0) return conv;
  if (!LieTogether(conv, count, taps_innermost, conv.out_channels, conv.weights.out_channel,
                   conv.weights.tap)) {
    conv.weights.alignment = 0;
  }
  for (int64_t i = kAxes - 1; i >= kAxes - count; --i) {
    LoweredAxis& axis = conv.axes[i];
    conv.out_channels *= axis.kernel;
    conv.result.space[i] *= axis.kernel;
    axis = {.in_size = axis.in_size, .out_size = axis.in_size};
  }
  conv.result.channel = conv.weights.out_channel = 1;
  return conv;
}

// Dense and channels-last.
constexpr Layout CopiedResultLayout(const LoweredConv& conv) {
  return DenseLayout(conv.OutSize(), conv.groups * conv.out_channels);
}

// The convolution that a kernel runs under a tiling, before any copy of its source.
constexpr LoweredConv Reshape(LoweredConv conv, const Tiling& tiling) {
  if (tiling.result_copy_mib > 0) conv.result = CopiedResultLayout(conv);
  conv = MergeGroups(conv, tiling.merged_groups);
  conv = MergePhases(conv, tiling.merged_phase_axes, tiling.taps_innermost);
  return Unroll(conv, tiling.unrolled_axes, tiling.taps_innermost);
}

}  // namespace haloconv::cuda

#endif  // HALOCONV_TILING_CUDA_RESHAPING_H_
