// The one form of convolution that kernels see. Plain data, also for device code.
//
// A lowered convolution reads a source and writes a result. Along each axis the result is cut into
// phases, and each phase is a small forward convolution:
//
//   result[out_offset + i * out_stride] =
//       sum over t < taps of source[in_offset + i * in_stride + t * tap_distance]
//                          * filter[first_tap + t * tap_step]
//
// A forward pass has one phase. A data gradient of stride s has s, which take turns at the result
// and share out the flipped filter, so that nothing is multiplied by an inserted zero.
//
// A weight gradient lowers like its forward pass; it reads the result and writes the filter.
#ifndef HALOCONV_TILING_LOWERING_H_
#define HALOCONV_TILING_LOWERING_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>

#include "platform/arithmetic.h"
#include "tiling/conv_shape.h"

namespace haloconv {

struct AxisPhase {
  int64_t out_offset = 0;
  int64_t outputs = 0;
  int64_t in_offset = 0;
  // May be 0: then the phase's results are only the bias.
  int64_t taps = 0;
  int64_t first_tap = 0;
};

struct LoweredAxis {
  int64_t in_size = 1;
  int64_t out_size = 1;
  int64_t kernel = 1;
  int64_t in_stride = 1;
  // Also the number of phases.
  int64_t out_stride = 1;
  int64_t tap_distance = 1;
  // Negative where the filter is flipped.
  int64_t tap_step = 1;
  int64_t padding = 0;

  // Phases are numbered by their taps, so a window changes neither their order nor their weights.
  constexpr AxisPhase Phase(int64_t index) const {
    if (tap_step > 0) return {0, out_size, -padding, kernel, 0};
    const int64_t period = -tap_step;
    const int64_t dilation = tap_distance * (out_stride / period);
    const int64_t lowest_tap = index % period;
    // A stride and a dilation with a common factor leave gaps that no tap reaches.
    const int64_t gap = index / period;
    AxisPhase phase{.out_offset = FloorMod(lowest_tap * dilation - padding + gap, out_stride)};
    phase.outputs = CeilDiv(out_size - phase.out_offset, out_stride);
    if (gap > 0 || lowest_tap >= kernel) return phase;
    phase.taps = CeilDiv(kernel - lowest_tap, period);
    phase.first_tap = lowest_tap + (phase.taps - 1) * period;
    phase.in_offset = (phase.out_offset + padding - phase.first_tap * dilation) / out_stride;
    return phase;
  }

  // Of the filter, in the larger of the source and the result.
  constexpr int64_t Halo() const {
    return (kernel - 1) * tap_distance * (tap_step > 0 ? 1 : out_stride / -tap_step);
  }

  // Keeps `count` results from `first` on, and the source that they read. Returns where that
  // begins.
  constexpr int64_t Crop(int64_t first, int64_t count) {
    const bool forward = tap_step > 0;
    const int64_t last = first + count - 1;
    const int64_t low =
        forward ? first * in_stride - padding : -FloorDiv(Halo() - first - padding, out_stride);
    const int64_t high =
        forward ? last * in_stride - padding + Halo() : FloorDiv(last + padding, out_stride);
    const int64_t begin = std::clamp<int64_t>(low, 0, in_size);
    in_size = std::clamp(high + 1, begin, in_size) - begin;
    out_size = count;
    padding += forward ? begin - first * in_stride : first - begin * out_stride;
    return begin;
  }

  // The most that any phase has.
  constexpr int64_t PhaseOutputs() const { return CeilDiv(out_size, out_stride); }
  constexpr int64_t PhaseTaps() const { return tap_step > 0 ? kernel : CeilDiv(kernel, -tap_step); }
};

using Phase = std::array<AxisPhase, kAxes>;

// Where the weight for (group, result channel, source channel, filter tap) lies, in elements.
struct WeightMap {
  int64_t group = 0;
  int64_t out_channel = 0;
  int64_t in_channel = 0;
  Extent tap = {};
  // In bytes.
  int64_t alignment = 0;
};

struct LoweredConv {
  int64_t batch = 0;
  int64_t groups = 1;
  // Of one group: the source's, and the result's.
  int64_t in_channels = 0;
  int64_t out_channels = 0;
  std::array<LoweredAxis, kAxes> axes;

  DType dtype = DType::kUnknown;
  DType weight_dtype = DType::kUnknown;
  Layout source;
  Layout result;
  WeightMap weights;
  bool has_bias = false;
  int64_t bias_stride = 0;

  Pass pass = Pass::kForward;
  bool batch_invariant = false;
  bool allow_tf32 = false;
  DType result_dtype = DType::kUnknown;
  DType bias_dtype = DType::kUnknown;
  Fusion fusion;

  template <class Of>
  constexpr Extent PerAxis(Of of) const {
    return {of(axes[0]), of(axes[1]), of(axes[2])};
  }
  constexpr Extent InSize() const { return {axes[0].in_size, axes[1].in_size, axes[2].in_size}; }
  constexpr Extent OutSize() const {
    return {axes[0].out_size, axes[1].out_size, axes[2].out_size};
  }
  constexpr Extent Kernel() const { return {axes[0].kernel, axes[1].kernel, axes[2].kernel}; }
  constexpr Extent PhaseOutputs() const {
    return {axes[0].PhaseOutputs(), axes[1].PhaseOutputs(), axes[2].PhaseOutputs()};
  }

  constexpr int64_t Phases() const {
    return axes[0].out_stride * axes[1].out_stride * axes[2].out_stride;
  }
  constexpr Phase PhaseAt(int64_t index) const {
    const int64_t row = index / axes[2].out_stride;
    return {axes[0].Phase(row / axes[1].out_stride), axes[1].Phase(row % axes[1].out_stride),
            axes[2].Phase(index % axes[2].out_stride)};
  }
};

// Fewer, wider groups, each made of `count` neighbours. Their weights are block-diagonal, so they
// must be packed; and the zeros between the blocks spread NaN, so a kernel must repair that.
constexpr LoweredConv MergeGroups(LoweredConv conv, int64_t count) {
  if (count <= 1) return conv;
  conv.groups /= count;
  conv.in_channels *= count;
  conv.out_channels *= count;
  conv.weights = {};
  return conv;
}

constexpr LoweredConv Lower(const ConvShape& shape) {
  const bool transposed = shape.pass == Pass::kDataGradient;
  const Layout& weight = shape.weight;
  LoweredConv conv{
      .batch = shape.batch,
      .groups = shape.groups,
      .in_channels = transposed ? shape.out_channels : shape.in_channels,
      .out_channels = transposed ? shape.in_channels : shape.out_channels,
      .dtype = shape.dtype,
      .weight_dtype = shape.weight_dtype,
      .source = transposed ? shape.output : shape.input,
      .result = transposed ? shape.input : shape.output,
      .weights = {.group = weight.outer * shape.out_channels,
                  .out_channel = transposed ? weight.channel : weight.outer,
                  .in_channel = transposed ? weight.outer : weight.channel,
                  .tap = weight.space,
                  .alignment = weight.alignment},
      .has_bias = shape.has_bias,
      .bias_stride = shape.bias.channel,
      .pass = shape.pass,
      .batch_invariant = shape.batch_invariant,
      .allow_tf32 = shape.allow_tf32,
      .result_dtype = shape.result_dtype,
      .bias_dtype = shape.bias_dtype,
      .fusion = shape.fusion,
  };
  for (int i = 0; i < kAxes; ++i) {
    const AxisShape& axis = shape.axes[i];
    const int64_t common = std::gcd(axis.stride, axis.dilation);
    conv.axes[i] = {.in_size = transposed ? axis.output : axis.input,
                    .out_size = transposed ? axis.input : axis.output,
                    .kernel = axis.kernel,
                    .in_stride = transposed ? 1 : axis.stride,
                    .out_stride = transposed ? axis.stride : 1,
                    .tap_distance = transposed ? axis.dilation / common : axis.dilation,
                    .tap_step = transposed ? -axis.stride / common : 1,
                    .padding = axis.padding};
  }
  return conv;
}

}  // namespace haloconv

#endif  // HALOCONV_TILING_LOWERING_H_
