// Convolution by its definition, in float64, one element at a time. It uses no lowering and shares
// no index arithmetic with the kernels. Also for device code.
#ifndef HALOCONV_OPS_CONV_REFERENCE_REFERENCE_H_
#define HALOCONV_OPS_CONV_REFERENCE_REFERENCE_H_

#include <array>
#include <cstdint>

#include "tiling/conv_shape.h"

namespace haloconv {

struct ReferenceSum {
  double value = 0;
  // Of the terms: the scale of the rounding errors that a kernel may make.
  double squares = 0;

  constexpr void Add(double term) {
    value += term;
    squares += term * term;
  }
};

// Load reads elements as doubles; see HostLoad. A fused problem's bias is left to its epilogue.
template <class Load>
class Reference {
 public:
  constexpr Reference(const ConvShape& shape, const ConvPointers& pointers, Load load)
      : shape_(shape), pointers_(pointers), load_(load) {}

  // What the pass writes, with a bias gradient's elements last.
  constexpr int64_t size() const { return ResultSize() + BiasSize(); }

  struct Element {
    bool in_bias = false;
    int64_t offset = 0;
    ReferenceSum sum;
  };

  // Elements are numbered in logical order.
  constexpr Element Compute(int64_t number) const {
    if (number >= ResultSize()) {
      const int64_t channel = number - ResultSize();
      return {true, channel * shape_.bias.channel, BiasGradient(channel)};
    }
    const Index at = Locate(number);
    if (shape_.pass == Pass::kForward) return {false, Offset(shape_.output, at), Forward(at)};
    if (shape_.pass == Pass::kDataGradient) {
      return {false, Offset(shape_.input, at), DataGradient(at)};
    }
    return {false, Offset(shape_.weight, at), WeightGradient(at)};
  }

 protected:
  using Index = std::array<int64_t, 5>;

  constexpr Index Locate(int64_t number) const {
    const Index sizes = ResultShape();
    Index at = {};
    for (int i = 4; i >= 0; --i) {
      at[i] = number % sizes[i];
      number /= sizes[i];
    }
    return at;
  }

  static constexpr int64_t Offset(const Layout& layout, const Index& at) {
    return at[0] * layout.outer + at[1] * layout.channel + at[2] * layout.space[0] +
           at[3] * layout.space[1] + at[4] * layout.space[2];
  }

  constexpr Index ResultShape() const {
    const auto& [d, h, w] = shape_.axes;
    const int64_t outputs = shape_.groups * shape_.out_channels;
    if (shape_.pass == Pass::kForward) return {shape_.batch, outputs, d.output, h.output, w.output};
    if (shape_.pass == Pass::kDataGradient) {
      return {shape_.batch, shape_.groups * shape_.in_channels, d.input, h.input, w.input};
    }
    return {outputs, shape_.in_channels, d.kernel, h.kernel, w.kernel};
  }

  constexpr int64_t ResultSize() const {
    const Index sizes = ResultShape();
    return sizes[0] * sizes[1] * sizes[2] * sizes[3] * sizes[4];
  }

  constexpr int64_t BiasSize() const {
    const bool written = shape_.has_bias && shape_.pass == Pass::kWeightGradient;
    return written ? shape_.groups * shape_.out_channels : 0;
  }

  // Visits every spatial index below the axes' `size`, with the first two entries 0.
  template <class Visit>
  constexpr void ForEach(int64_t AxisShape::* size, Visit visit) const {
    for (int64_t d = 0; d < shape_.axes[0].*size; ++d) {
      for (int64_t h = 0; h < shape_.axes[1].*size; ++h) {
        for (int64_t w = 0; w < shape_.axes[2].*size; ++w) visit(Index{0, 0, d, h, w});
      }
    }
  }

  // Sets the pixel that a tap reads for an output. False if it lies in the padding.
  constexpr bool FindInput(const Index& output, const Index& tap, Index& input) const {
    for (int i = 2; i < 5; ++i) {
      const AxisShape& axis = shape_.axes[i - 2];
      input[i] = output[i] * axis.stride + tap[i] * axis.dilation - axis.padding;
      if (input[i] < 0 || input[i] >= axis.input) return false;
    }
    return true;
  }

  // Sets the output for which a tap reads a pixel. False if there is none.
  constexpr bool FindOutput(const Index& input, const Index& tap, Index& output) const {
    for (int i = 2; i < 5; ++i) {
      const AxisShape& axis = shape_.axes[i - 2];
      const int64_t start = input[i] + axis.padding - tap[i] * axis.dilation;
      output[i] = start / axis.stride;
      if (start < 0 || start % axis.stride != 0 || output[i] >= axis.output) return false;
    }
    return true;
  }

  constexpr ReferenceSum Bias(int64_t channel) const {
    ReferenceSum sum;
    if (shape_.has_bias && !shape_.fusion.active)
      sum.Add(load_.Bias(pointers_.bias, channel * shape_.bias.channel));
    return sum;
  }

  constexpr ReferenceSum Forward(const Index& output) const {
    ReferenceSum sum = Bias(output[1]);
    Index input = {output[0], output[1] / shape_.out_channels * shape_.in_channels};
    ForEach(&AxisShape::kernel, [&](Index tap) {
      if (!FindInput(output, tap, input)) return;
      tap[0] = output[1];
      const int64_t x = Offset(shape_.input, input);
      const int64_t w = Offset(shape_.weight, tap);
      for (int64_t c = 0; c < shape_.in_channels; ++c) {
        sum.Add(load_.Activation(pointers_.input, x + c * shape_.input.channel) *
                load_.Weight(pointers_.weight, w + c * shape_.weight.channel, output[1]));
      }
    });
    return sum;
  }

  constexpr ReferenceSum DataGradient(const Index& input) const {
    ReferenceSum sum = Bias(input[1]);
    Index output = {input[0], input[1] / shape_.in_channels * shape_.out_channels};
    ForEach(&AxisShape::kernel, [&](Index tap) {
      if (!FindOutput(input, tap, output)) return;
      tap[0] = output[1];
      tap[1] = input[1] % shape_.in_channels;
      const int64_t y = Offset(shape_.output, output);
      const int64_t w = Offset(shape_.weight, tap);
      for (int64_t c = 0; c < shape_.out_channels; ++c) {
        sum.Add(load_.Activation(pointers_.output, y + c * shape_.output.channel) *
                load_.Weight(pointers_.weight, w + c * shape_.weight.outer, input[1]));
      }
    });
    return sum;
  }

  constexpr ReferenceSum WeightGradient(const Index& tap) const {
    ReferenceSum sum;
    for (int64_t sample = 0; sample < shape_.batch; ++sample) {
      Index input = {sample, tap[0] / shape_.out_channels * shape_.in_channels + tap[1]};
      ForEach(&AxisShape::output, [&](Index output) {
        if (!FindInput(output, tap, input)) return;
        output[0] = sample;
        output[1] = tap[0];
        sum.Add(load_.Activation(pointers_.input, Offset(shape_.input, input)) *
                load_.Activation(pointers_.output, Offset(shape_.output, output)));
      });
    }
    return sum;
  }

  constexpr ReferenceSum BiasGradient(int64_t channel) const {
    ReferenceSum sum;
    for (int64_t sample = 0; sample < shape_.batch; ++sample) {
      ForEach(&AxisShape::output, [&](Index output) {
        output[0] = sample;
        output[1] = channel;
        sum.Add(load_.Activation(pointers_.output, Offset(shape_.output, output)));
      });
    }
    return sum;
  }

  ConvShape shape_;
  ConvPointers pointers_;
  Load load_;
};

// The tensor that holds an element of the reference.
constexpr void* Destination(Pass pass, const ConvPointers& pointers, bool in_bias) {
  if (in_bias) return pointers.bias;
  if (pass == Pass::kForward) return pointers.output;
  return pass == Pass::kDataGradient ? pointers.input : pointers.weight;
}

constexpr DType ResultDType(const ConvShape& shape) {
  return shape.pass == Pass::kWeightGradient ? shape.weight_dtype : shape.result_dtype;
}

}  // namespace haloconv

#endif  // HALOCONV_OPS_CONV_REFERENCE_REFERENCE_H_
