#include "ops/conv/step_operands.h"

#include "platform/dims.h"

namespace haloconv {

void Describe(const StepOperand& operand, Signature::Operand& proto) {
  const Dims strides = Strides(operand.layout, operand.shape.size() - 2);
  proto.set_name(operand.name);
  proto.set_role(operand.role);
  proto.mutable_shape()->Assign(operand.shape.begin(), operand.shape.end());
  TensorSpec& spec = *proto.mutable_spec();
  spec.set_dtype(static_cast<DataType>(operand.dtype));
  spec.mutable_strides()->Assign(strides.begin(), strides.end());
  spec.set_alignment(operand.layout.alignment);
}

void AddOperands(const Normalization& normalization, int64_t batch, int64_t channels,
                 std::vector<StepOperand>& operands) {
  const auto add = [&](const char* name, const OptionalTensor& tensor,
                       void* StepPointers::* pointer) {
    if (tensor)
      operands.push_back(
          {name, Signature::INPUT, tensor.dtype, {batch, channels}, tensor.layout, pointer});
  };
  add("input_scale", normalization.scales, &StepPointers::scales);
  add("input_shift", normalization.shifts, &StepPointers::shifts);
}

void AddStatistics(int64_t batch, int64_t channels, std::vector<StepOperand>& operands) {
  const Layout dense{.outer = channels, .channel = 1, .alignment = 4};
  operands.push_back(
      {"mean", Signature::OUTPUT, DType::kFp32, {batch, channels}, dense, &StepPointers::mean});
  operands.push_back({"variance",
                      Signature::OUTPUT,
                      DType::kFp32,
                      {batch, channels},
                      dense,
                      &StepPointers::variance});
}

std::vector<StepOperand> ListStepOperands(const SteppedShape& shape) {
  const auto& [conv, steps] = shape;
  const Prologue& prologue = steps.prologue;
  std::vector<StepOperand> operands;
  if (const int joined = prologue.channels - prologue.own_channels; joined > 0)
    operands.push_back({"joined", Signature::INPUT, conv.dtype, shape.PreparedShape(joined),
                        prologue.joined, &StepPointers::joined});
  if (const int frames = prologue.axes[kAxes - conv.rank].cached; frames > 0)
    operands.push_back({"cache", Signature::INPUT, conv.dtype, shape.FramesShape(frames),
                        prologue.cache, &StepPointers::cache});
  AddOperands(prologue.normalization, conv.batch, prologue.channels, operands);
  if (steps.next_frames > 0)
    operands.push_back({"next_cache", Signature::OUTPUT, conv.dtype,
                        shape.FramesShape(steps.next_frames), steps.next_cache,
                        &StepPointers::normalized});
  if (steps.statistics) AddStatistics(conv.batch, BiasShape(conv)[0], operands);
  return operands;
}

}  // namespace haloconv
