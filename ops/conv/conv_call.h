// Turns a call to `conv` into sizes and pointers, for any plugin's convolution kernels.
#ifndef HALOCONV_OPS_CONV_CONV_CALL_H_
#define HALOCONV_OPS_CONV_CONV_CALL_H_

#include <algorithm>
#include <array>
#include <utility>

#include "ops/plugin_abi.h"
#include "tiling/conv_shape.h"

namespace haloconv {

// A kernel that starts from Resolve can list these as understood.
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
    "haloconv.ConvProblem.allow_tf32",
    "haloconv.TensorSpec.dtype",
    "haloconv.TensorSpec.strides",
    "haloconv.TensorSpec.alignment",
    "haloconv.FP32",
    "haloconv.FP16",
    "haloconv.BF16",
    "haloconv.FP64",
};

// What a kernel adds to those if it heeds ConvShape::fusion and the dtypes beside it.
inline constexpr const char* kFusionFeatures[] = {
    "haloconv.ConvProblem.epilogue",
    "haloconv.ConvProblem.Epilogue.scale",
    "haloconv.ConvProblem.Epilogue.scales",
    "haloconv.ConvProblem.Epilogue.residual",
    "haloconv.ConvProblem.Epilogue.residual_scale",
    "haloconv.ConvProblem.Epilogue.residual_zero_point",
    "haloconv.ConvProblem.Epilogue.activation",
    "haloconv.ConvProblem.Epilogue.RELU",
    "haloconv.ConvProblem.Epilogue.CLAMP",
    "haloconv.ConvProblem.Epilogue.LEAKY_RELU",
    "haloconv.ConvProblem.Epilogue.SILU",
    "haloconv.ConvProblem.Epilogue.GELU",
    "haloconv.ConvProblem.Epilogue.HARD_SWISH",
    "haloconv.ConvProblem.Epilogue.low",
    "haloconv.ConvProblem.Epilogue.high",
    "haloconv.ConvProblem.Epilogue.slope",
    "haloconv.ConvProblem.Epilogue.result_scale",
    "haloconv.ConvProblem.Epilogue.result_zero_point",
    "haloconv.ConvProblem.source_zero_point",
    "haloconv.ConvProblem.weight_zero_point",
    "haloconv.ConvProblem.weight_zero_points",
    "haloconv.INT8",
    "haloconv.UINT8",
    "haloconv.INT32",
};

template <const auto&... kLists>
inline constexpr auto kAllFeatures = [] {
  std::array<const char*, (std::size(kLists) + ...)> all = {};
  const char** next = all.data();
  ((next = std::ranges::copy(kLists, next).out), ...);
  return all;
}();

inline constexpr auto kFusedConvFeatures = kAllFeatures<kConvFeatures, kFusionFeatures>;

// Each tensor's place among the operands. The result comes last, except in a weight gradient.
struct OperandOrder {
  static constexpr int kAbsent = -1;

  int input;
  int weight;
  int output;
  int bias = kAbsent;
  int weight_zero_points = kAbsent;
  int scales = kAbsent;
  int residual = kAbsent;
  int count = 0;
};

constexpr OperandOrder OrderOf(const ConvShape& shape) {
  const bool weights = shape.pass == Pass::kWeightGradient;
  OperandOrder order{.input = 0, .weight = weights ? 2 : 1, .output = 1, .count = weights ? 3 : 2};
  if (shape.has_bias) order.bias = order.count++;
  if (weights) return order;
  if (shape.fusion.weight_zero_points) order.weight_zero_points = order.count++;
  if (shape.fusion.scales) order.scales = order.count++;
  if (shape.fusion.residual) order.residual = order.count++;
  order.output = order.count++;
  if (shape.pass == Pass::kDataGradient) std::swap(order.input, order.output);
  return order;
}

// `data` gives the address of one of `count` operands. Those of steps come just before the last.
template <class Data>
ConvPointers PointersOf(const ConvShape& shape, int count, Data data) {
  const OperandOrder order = OrderOf(shape);
  const auto at = [&](int i) -> void* {
    return i == OperandOrder::kAbsent ? nullptr : data(i == order.count - 1 ? count - 1 : i);
  };
  return {at(order.input),
          at(order.weight),
          at(order.output),
          at(order.bias),
          {at(order.weight_zero_points), at(order.scales), at(order.residual)}};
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
                 PointersOf(whole, call.tensor_count, [&](int i) { return call.tensors[i].data; })};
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
