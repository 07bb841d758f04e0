#include "ops/conv/normalization.h"

#include "platform/status.h"
#include "tiling/staging.h"

namespace haloconv {
namespace {

// The input alone, as a prologue that does nothing.
template <class Problem>
absl::StatusOr<LoneStep> ResolveInput(const Problem& problem) {
  const Dims shape(problem.shape());
  if (problem.shape_size() < 3 || problem.shape_size() > 2 + kAxes)
    return Invalid("input must have 3 to 5 dimensions (batch, channels, space), not shape ", shape);
  for (int i = 0; i < shape.size(); ++i)
    HALOCONV_RETURN_IF_ERROR(CheckRange(i == 0   ? "batch"
                                        : i == 1 ? "channels"
                                                 : "size",
                                        shape[i], i == 0 ? 0 : 1));
  LoneStep step;
  Prologue& prologue = step.box.prologue;
  prologue.dtype = DTypeFromNumber(problem.input().dtype());
  HALOCONV_RETURN_IF_ERROR(CheckStepDType(prologue.dtype));
  HALOCONV_ASSIGN_OR_RETURN(prologue.input,
                            ResolveLayout("input", problem.input(), shape, prologue.dtype));
  prologue.own_channels = prologue.channels = static_cast<int>(shape[1]);
  for (int i = 2; i < shape.size(); ++i)
    prologue.axes[kAxes - shape.size() + i].size = static_cast<int>(shape[i]);
  step.box.size = prologue.Lengths();
  step.operands = {
      {"input", Signature::INPUT, prologue.dtype, shape, prologue.input, &StepPointers::input}};
  return step;
}

}  // namespace

absl::StatusOr<LoneStep> LoneStep::Resolve(const StatisticsProblem& problem) {
  HALOCONV_ASSIGN_OR_RETURN(LoneStep step, ResolveInput(problem));
  const Prologue& prologue = step.box.prologue;
  step.measurement = {prologue.dtype, problem.shape(0), prologue.channels, step.box.size,
                      prologue.input};
  AddStatistics(problem.shape(0), prologue.channels, step.operands);
  return step;
}

absl::StatusOr<LoneStep> LoneStep::Resolve(const NormalizeProblem& problem) {
  HALOCONV_ASSIGN_OR_RETURN(LoneStep step, ResolveInput(problem));
  PrologueBox& box = step.box;
  Prologue& prologue = box.prologue;
  const Dims shape(problem.shape());
  box.samples = shape[0];
  HALOCONV_ASSIGN_OR_RETURN(prologue.normalization,
                            ResolveNormalization(problem.normalization(), shape[0], shape[1]));
  HALOCONV_ASSIGN_OR_RETURN(box.layout,
                            ResolveLayout("output", problem.output(), shape, prologue.dtype));
  AddOperands(prologue.normalization, shape[0], shape[1], step.operands);
  step.operands.push_back(
      {"output", Signature::OUTPUT, prologue.dtype, shape, box.layout, &StepPointers::normalized});
  return step;
}

Signature LoneStep::Describe() const {
  Signature signature;
  for (const StepOperand& operand : operands)
    haloconv::Describe(operand, *signature.add_operands());
  signature.set_operations(2 * static_cast<double>(operands[0].shape.Product()));
  return signature;
}

double LoneStep::Microseconds(const DeviceDescription& device) const {
  return StepMicroseconds(
      (box.samples > 0 ? 2 : 1) * operands[0].shape.Product() * SizeOf(operands[0].dtype), device);
}

absl::Status LoneStep::Run(const StepDevice& device, const HaloconvCall& host) const {
  const StepPointers pointers = BindSteps(operands, 0, [&](int i) { return host.tensors[i].data; });
  if (measurement.samples > 0) {
    Measurement bound = measurement;
    bound.data = pointers.input;
    return device.Measure(bound, pointers, host);
  }
  PrologueBox bound = box;
  bound.pointers = pointers;
  bound.target = pointers.normalized;
  return device.Write(bound, host);
}

}  // namespace haloconv
