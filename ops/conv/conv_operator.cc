#include "ops/conv/conv_operator.h"

#include <algorithm>

#include "ops/conv/conv_call.h"
#include "ops/conv/step_operands.h"
#include "platform/status.h"
#include "platform/tensor_view.h"
#include "tiling/lowering.h"
#include "tiling/shape_rules.h"

namespace haloconv {
namespace {

void Fill(const char* name, Signature::Role role, DType dtype, const Dims& shape,
          const Dims& strides, int64_t alignment, Signature::Operand& operand) {
  operand.set_name(name);
  operand.set_role(role);
  operand.mutable_shape()->Add(shape.begin(), shape.end());
  TensorSpec& spec = *operand.mutable_spec();
  spec.set_dtype(static_cast<DataType>(dtype));
  spec.mutable_strides()->Add(strides.begin(), strides.end());
  spec.set_alignment(alignment);
}

// `windowed` is the tensor whose own indices the window counts; the other one has a halo.
void AddReach(const ConvShape& shape, bool windowed, Signature::Operand& operand) {
  operand.mutable_reach()->Reserve(shape.rank + 1);
  for (int window_axis = 0; window_axis <= shape.rank; ++window_axis) {
    Signature::Reach& reach = *operand.add_reach();
    reach.set_window_axis(window_axis);
    reach.set_dimension(window_axis == 0 ? 0 : window_axis + 1);
    reach.set_scale(1);
    reach.set_divisor(1);
    if (windowed || window_axis == 0) continue;
    const AxisShape& axis = shape.axes[kAxes - 1 - shape.rank + window_axis];
    const int64_t halo = axis.dilation * (axis.kernel - 1);
    if (shape.pass == Pass::kDataGradient) {
      reach.set_divisor(axis.stride);
      reach.set_low(axis.padding - halo);
    } else {
      reach.set_scale(axis.stride);
      reach.set_low(-axis.padding);
    }
    reach.set_high(reach.low() + halo);
  }
}

void DescribeFusion(const ConvShape& shape, Signature& signature) {
  const OperandOrder order = OrderOf(shape);
  const auto per_channel = [&](const char* name, Signature::Role role, const OptionalTensor& tensor,
                               int place) {
    if (!tensor) return;
    Fill(name, role, tensor.dtype, BiasShape(shape), {tensor.layout.channel},
         tensor.layout.alignment, *signature.mutable_operands(place));
  };
  per_channel("weight_zero_points", Signature::WEIGHTS, shape.fusion.weight_zero_points,
              order.weight_zero_points);
  per_channel("scales", Signature::INPUT, shape.fusion.scales, order.scales);
  if (const OptionalTensor& residual = shape.fusion.residual) {
    Signature::Operand& operand = *signature.mutable_operands(order.residual);
    Fill("residual", Signature::INPUT, residual.dtype, ResultShape(shape),
         Strides(residual.layout, shape.rank), residual.layout.alignment, operand);
    AddReach(shape, true, operand);
    operand.set_may_be_output(true);
  }
}

// Such a problem runs whole, so no operand has a reach.
void DescribeSteps(const SteppedShape& shape, Signature& signature) {
  auto& operands = *signature.mutable_operands();
  Describe(
      {"input", Signature::INPUT, shape.conv.dtype, shape.InputShape(), shape.steps.prologue.input},
      operands[0]);
  for (const StepOperand& operand : ListStepOperands(shape)) {
    Describe(operand, *operands.Add());
    operands.SwapElements(operands.size() - 2, operands.size() - 1);
  }
  for (Signature::Operand& operand : operands) operand.clear_reach();
}

// With the least explicit padding that gives the same output under floor rounding.
void SpellAxis(const AxisShape& shape, ConvProblem::Axis& axis) {
  const int64_t overhang = (shape.output - 1) * shape.stride + shape.dilation * (shape.kernel - 1) +
                           1 - shape.padding - shape.input;
  if (shape.stride == 1) axis.clear_stride();
  if (shape.dilation == 1 || shape.kernel == 1) axis.clear_dilation();
  axis.clear_same();
  axis.set_pad_before(shape.padding);
  axis.set_pad_after(std::max<int64_t>(overhang, 0));
  axis.set_output_padding(-overhang >= shape.stride ? -overhang : 0);
}

void SpellTensor(DType dtype, const Dims& shape, Dims strides, TensorSpec& spec) {
  Dims dense = ChannelsLastStrides(shape);
  for (int i = 0; i < shape.size(); ++i) {
    // Frameworks give a dimension of size 1 any stride.
    if (shape[i] == 1) strides[i] = dense[i] = 0;
  }
  spec.set_dtype(static_cast<DataType>(dtype));
  spec.clear_strides();
  if (strides != dense) spec.mutable_strides()->Add(strides.begin(), strides.end());
  if (spec.alignment() >= 16) spec.clear_alignment();
}

// Layers that differ only in scales and bounds are equally fast.
void SpellEpilogue(const ConvShape& shape, ConvProblem::Epilogue& epilogue) {
  ConvProblem::Epilogue spelled;
  spelled.set_activation(epilogue.activation());
  if (epilogue.has_scales()) spelled.mutable_scales();
  if (const OptionalTensor& residual = shape.fusion.residual) {
    *spelled.mutable_residual() = epilogue.residual();
    SpellTensor(residual.dtype, ResultShape(shape), Strides(residual.layout, shape.rank),
                *spelled.mutable_residual());
  }
  epilogue = spelled;
}

}  // namespace

absl::StatusOr<Signature> ConvOperator::Describe(std::string_view name,
                                                 const ConvProblem& problem) {
  HALOCONV_ASSIGN_OR_RETURN(const SteppedShape stepped, ResolveSteps(problem));
  const ConvShape& shape = stepped.conv;
  if (name != kName && name != kAliases[shape.rank - 1]) {
    return Invalid(name, " cannot take a problem with ", shape.rank, " spatial axes");
  }
  const bool forward = shape.pass == Pass::kForward;
  const bool data = shape.pass == Pass::kDataGradient;
  const bool weights = shape.pass == Pass::kWeightGradient;
  const auto role = [](bool written, Signature::Role otherwise = Signature::INPUT) {
    return written ? Signature::OUTPUT : otherwise;
  };

  Signature signature;
  const OperandOrder order = OrderOf(shape);
  for (int i = 0; i < order.count; ++i) signature.add_operands();
  auto& operands = *signature.mutable_operands();
  Fill(data ? "input_gradient" : "input", role(data), shape.InputDType(), InputShape(shape),
       Strides(shape.input, shape.rank), shape.input.alignment, operands[order.input]);
  Fill(weights ? "weight_gradient" : "weight", role(weights, Signature::WEIGHTS),
       shape.weight_dtype, WeightShape(shape), Strides(shape.weight, shape.rank),
       shape.weight.alignment, operands[order.weight]);
  Fill(forward ? "output" : "output_gradient", role(forward), shape.OutputDType(),
       OutputShape(shape), Strides(shape.output, shape.rank), shape.output.alignment,
       operands[order.output]);
  if (shape.has_bias) {
    Fill(weights ? "bias_gradient" : "bias", role(weights), shape.bias_dtype, BiasShape(shape),
         {shape.bias.channel}, shape.bias.alignment, operands[order.bias]);
  }
  DescribeFusion(shape, signature);
  AddReach(shape, data, operands[order.input]);
  AddReach(shape, !data, operands[order.output]);
  if (HasSteps(problem)) DescribeSteps(stepped, signature);

  const Dims windowed = ResultShape(shape);
  signature.add_window(shape.batch);
  signature.mutable_window()->Add(windowed.begin() + 2, windowed.end());
  signature.set_operations(2.0 * static_cast<double>(OutputShape(shape).Product()) *
                           static_cast<double>(shape.in_channels * Volume(Lower(shape).Kernel())));
  return signature;
}

absl::StatusOr<ConvProblem> ConvOperator::Canonicalize(ConvProblem problem) {
  HALOCONV_ASSIGN_OR_RETURN(const ConvShape shape, Resolve(problem));
  if (shape.batch_invariant) {
    return Decline(
        "a batch_invariant problem is never tuned, as all batch sizes must share a plan");
  }
  if (HasSteps(problem)) return problem;
  if (shape.groups == 1) problem.clear_groups();
  problem.clear_rounding();
  for (int i = 0; i < shape.rank; ++i) {
    SpellAxis(shape.axes[kAxes - shape.rank + i], *problem.mutable_axes(i));
  }
  SpellTensor(shape.InputDType(), InputShape(shape), Strides(shape.input, shape.rank),
              *problem.mutable_input());
  SpellTensor(shape.weight_dtype, WeightShape(shape), Strides(shape.weight, shape.rank),
              *problem.mutable_weight());
  SpellTensor(shape.OutputDType(), OutputShape(shape), Strides(shape.output, shape.rank),
              *problem.mutable_output());
  if (shape.has_bias) {
    SpellTensor(shape.bias_dtype, BiasShape(shape), {shape.bias.channel}, *problem.mutable_bias());
  }
  if (problem.has_epilogue()) SpellEpilogue(shape, *problem.mutable_epilogue());
  return problem;
}

}  // namespace haloconv
