// Turns a call to `conv` into sizes and pointers, for any plugin's convolution kernels.
#ifndef HALOCONV_OPS_CONV_CONV_CALL_H_
#define HALOCONV_OPS_CONV_CONV_CALL_H_

#include "ops/plugin_abi.h"
#include "tiling/conv_shape.h"

namespace haloconv {

// What Resolve takes into account. A kernel that starts from Resolve can list these as understood.
inline constexpr const char* kConvFeatures[] = {
    "haloconv.ConvProblem.pass",
    "haloconv.ConvProblem.DATA_GRADIENT",
    "haloconv.ConvProblem.WEIGHT_GRADIENT",
    "haloconv.ConvProblem.batch",
    "haloconv.ConvProblem.in_channels",
    "haloconv.ConvProblem.out_channels",
    "haloconv.ConvProblem.groups",
    "haloconv.ConvProblem.axes",
    "haloconv.ConvProblem.Axis.size",
    "haloconv.ConvProblem.Axis.kernel",
    "haloconv.ConvProblem.Axis.stride",
    "haloconv.ConvProblem.Axis.dilation",
    "haloconv.ConvProblem.Axis.pad_before",
    "haloconv.ConvProblem.Axis.pad_after",
    "haloconv.ConvProblem.Axis.same",
    "haloconv.ConvProblem.Axis.output_padding",
    "haloconv.ConvProblem.rounding",
    "haloconv.ConvProblem.CEIL",
    "haloconv.ConvProblem.input",
    "haloconv.ConvProblem.weight",
    "haloconv.ConvProblem.output",
    "haloconv.ConvProblem.bias",
    "haloconv.ConvProblem.batch_invariant",
    "haloconv.ConvProblem.direct_sum",
    "haloconv.TensorSpec.dtype",
    "haloconv.TensorSpec.strides",
    "haloconv.TensorSpec.alignment",
    "haloconv.FP32",
    "haloconv.FP16",
    "haloconv.BF16",
    "haloconv.FP64",
};

// Each tensor's place among the operands.
struct OperandOrder {
  int input;
  int weight;
  int output;
  int bias;
};

constexpr OperandOrder OrderOf(const ConvShape& shape) {
  const int last = shape.has_bias ? 3 : 2;
  if (shape.pass == Pass::kForward) return {0, 1, last, 2};
  if (shape.pass == Pass::kDataGradient) return {last, 1, 0, 2};
  return {0, 2, 1, 3};
}

// A window of a convolution is a smaller convolution with other padding, which may be negative.
// Its sizes may be 0.
struct ConvCall {
  ConvShape shape;
  ConvPointers pointers;
};

inline ConvCall BindCall(const ConvShape& whole, const HaloconvCall& call) {
  const OperandOrder order = OrderOf(whole);
  const DLTensor& input = call.tensors[order.input];
  const DLTensor& output = call.tensors[order.output];
  ConvCall bound{whole,
                 {input.data, call.tensors[order.weight].data, output.data,
                  whole.has_bias ? call.tensors[order.bias].data : nullptr}};
  bound.shape.batch = input.shape[0];
  for (int dimension = 2; dimension < input.ndim; ++dimension) {
    AxisShape& axis = bound.shape.axes[kAxes - input.ndim + dimension];
    axis.input = input.shape[dimension];
    axis.output = output.shape[dimension];
    axis.padding +=
        call.origins[order.input][dimension] - call.origins[order.output][dimension] * axis.stride;
  }
  return bound;
}

}  // namespace haloconv

#endif  // HALOCONV_OPS_CONV_CONV_CALL_H_
