#include "tiling/step_rules.h"

#include <algorithm>
#include <cmath>

#include "platform/status.h"

namespace haloconv {
namespace {

using Epilogue = ConvProblem::Epilogue;

bool HasSteps(const ConvProblem::Axis& axis) {
  return axis.padding_mode() != ConvProblem::ZEROS || axis.has_upsampling() || axis.crop() != 0;
}

const TensorSpec& SourceOf(const ConvProblem& problem) {
  return problem.pass() == ConvProblem::DATA_GRADIENT ? problem.output() : problem.input();
}

absl::StatusOr<PrologueAxis> TakeSteps(ConvProblem::Axis& axis) {
  const int64_t upsampling = axis.has_upsampling() ? axis.upsampling() : 1;
  if (!ConvProblem::PaddingMode_IsValid(axis.padding_mode()))
    return Invalid("unknown padding mode ", axis.padding_mode());
  HALOCONV_RETURN_IF_ERROR(CheckRange("size", axis.size(), 1));
  HALOCONV_RETURN_IF_ERROR(CheckRange("upsampling", upsampling, 1, kMaxAxisSize / axis.size()));
  HALOCONV_RETURN_IF_ERROR(CheckRange("crop", axis.crop(), 0, upsampling - 1));
  const PrologueAxis taken{.size = static_cast<int>(axis.size()),
                           .upsampling = static_cast<int>(upsampling),
                           .crop = static_cast<int>(axis.crop()),
                           .mode = static_cast<PaddingMode>(axis.padding_mode())};
  axis.set_size(taken.Length());
  axis.clear_padding_mode();
  axis.clear_upsampling();
  axis.clear_crop();
  return taken;
}

absl::Status ResolveConvolution(ConvProblem problem, SteppedShape& shape) {
  const int rank = problem.axes_size();
  if (rank > kAxes) return Invalid("a convolution has 1 to 3 spatial axes, not ", rank);
  for (int i = 0; i < rank; ++i) {
    const absl::StatusOr<PrologueAxis> axis = TakeSteps(*problem.mutable_axes(i));
    HALOCONV_RETURN_IF_ERROR(Annotate(axis.status(), "axis ", i));
    shape.steps.prologue.axes[kAxes - rank + i] = *axis;
  }
  const bool transposed = problem.pass() == ConvProblem::DATA_GRADIENT;
  (transposed ? problem.mutable_output() : problem.mutable_input())->clear_strides();
  problem.clear_joined();
  problem.clear_normalization();
  problem.clear_cache();
  problem.clear_next_cache();
  problem.clear_statistics();
  HALOCONV_ASSIGN_OR_RETURN(shape.conv, Resolve(problem));
  for (int i = 0; transposed && i < kAxes; ++i)
    shape.steps.prologue.axes[i].size = static_cast<int>(shape.conv.axes[i].output);
  return absl::OkStatus();
}

absl::Status ResolveInputs(const ConvProblem& problem, SteppedShape& shape) {
  const LoweredConv conv = Lower(shape.conv);
  Prologue& prologue = shape.steps.prologue;
  prologue.dtype = conv.dtype;
  prologue.channels = prologue.own_channels = static_cast<int>(conv.groups * conv.in_channels);
  if (problem.has_joined()) {
    const ConvProblem::Part& joined = problem.joined();
    HALOCONV_RETURN_IF_ERROR(
        CheckRange("the joined channels", joined.size(), 1, prologue.channels - 1));
    prologue.own_channels -= static_cast<int>(joined.size());
    HALOCONV_ASSIGN_OR_RETURN(
        prologue.joined,
        ResolveLayout("joined", joined.tensor(), shape.PreparedShape(joined.size()), conv.dtype));
  }
  HALOCONV_ASSIGN_OR_RETURN(
      prologue.input, ResolveLayout("input", SourceOf(problem), shape.InputShape(), conv.dtype));
  HALOCONV_RETURN_IF_ERROR(CheckTapSteps(shape.conv, prologue.input));
  HALOCONV_ASSIGN_OR_RETURN(
      prologue.normalization,
      ResolveNormalization(problem.normalization(), conv.batch, prologue.channels));
  return absl::OkStatus();
}

absl::Status ResolveCaches(const ConvProblem& problem, SteppedShape& shape) {
  const int first = kAxes - shape.conv.rank;
  Steps& steps = shape.steps;
  PrologueAxis& time = steps.prologue.axes[first];
  if (problem.has_cache()) {
    const int64_t frames = problem.cache().size();
    if (frames < 1 || frames > shape.conv.axes[first].padding) {
      return Invalid("a cache takes the place of padding, so it must have from 1 to ",
                     shape.conv.axes[first].padding, " frames, not ", frames);
    }
    time.cached = static_cast<int>(frames);
    HALOCONV_ASSIGN_OR_RETURN(steps.prologue.cache,
                              ResolveLayout("cache", problem.cache().tensor(),
                                            shape.FramesShape(frames), shape.conv.dtype));
  }
  if (!problem.has_next_cache()) return absl::OkStatus();
  steps.next_frames = problem.next_cache().size();
  HALOCONV_RETURN_IF_ERROR(
      CheckRange("the next cache's frames", steps.next_frames, 1, time.cached + time.Length()));
  HALOCONV_ASSIGN_OR_RETURN(steps.next_cache,
                            ResolveLayout("next_cache", problem.next_cache().tensor(),
                                          shape.FramesShape(steps.next_frames), shape.conv.dtype));
  return absl::OkStatus();
}

}  // namespace

bool HasSteps(const ConvProblem& problem) {
  return problem.has_joined() || problem.has_normalization() || problem.has_cache() ||
         problem.has_next_cache() || problem.statistics() ||
         std::ranges::any_of(problem.axes(), [](const auto& axis) { return HasSteps(axis); });
}

Dims SteppedShape::InputShape() const {
  Dims shape = {conv.batch, steps.prologue.own_channels};
  for (int i = kAxes - conv.rank; i < kAxes; ++i) shape.push_back(steps.prologue.axes[i].size);
  return shape;
}

Dims SteppedShape::PreparedShape(int64_t channels) const {
  Dims shape = {conv.batch, channels};
  for (int i = kAxes - conv.rank; i < kAxes; ++i) shape.push_back(steps.prologue.axes[i].Length());
  return shape;
}

Dims SteppedShape::FramesShape(int64_t frames) const {
  Dims shape = PreparedShape(steps.prologue.channels);
  shape[2] = frames;
  return shape;
}

absl::Status CheckStepDType(DType dtype) {
  if (IsFloat(dtype) && dtype != DType::kFp64) return absl::OkStatus();
  return Invalid(
      "padding modes, upsampling, joins, caches, normalization and statistics take fp32, fp16 or "
      "bf16, not ",
      Name(dtype));
}

absl::StatusOr<Normalization> ResolveNormalization(const ConvProblem::Normalization& proto,
                                                   int64_t batch, int64_t channels) {
  if (!Epilogue::Activation_IsValid(proto.activation()) || proto.activation() == Epilogue::CLAMP)
    return Invalid("a normalization takes any activation but the clamp");
  if (proto.has_slope() && proto.activation() != Epilogue::LEAKY_RELU)
    return Invalid("slope is only for the leaky ReLU activation");
  Normalization normalization{.rms = proto.has_rms_epsilon(),
                              .epsilon = proto.rms_epsilon(),
                              .activation = static_cast<Activation>(proto.activation()),
                              .slope = proto.has_slope() ? proto.slope() : 0.01F};
  if (!std::isfinite(normalization.slope))
    return Invalid("a slope must be finite, not ", normalization.slope);
  if (!std::isfinite(normalization.epsilon) || normalization.epsilon < 0)
    return Invalid("rms_epsilon must be finite and at least 0, not ", normalization.epsilon);
  const auto resolve = [&](const char* name, const TensorSpec& spec,
                           OptionalTensor& tensor) -> absl::Status {
    tensor.dtype = DType::kFp32;
    HALOCONV_ASSIGN_OR_RETURN(tensor.layout,
                              ResolveLayout(name, spec, {batch, channels}, tensor.dtype));
    return absl::OkStatus();
  };
  if (proto.has_scales())
    HALOCONV_RETURN_IF_ERROR(resolve("the input's scale", proto.scales(), normalization.scales));
  if (proto.has_shifts())
    HALOCONV_RETURN_IF_ERROR(resolve("the input's shift", proto.shifts(), normalization.shifts));
  return normalization;
}

absl::StatusOr<SteppedShape> ResolveSteps(const ConvProblem& problem) {
  SteppedShape shape;
  if (!HasSteps(problem)) {
    HALOCONV_ASSIGN_OR_RETURN(shape.conv, Resolve(problem));
    return shape;
  }
  if (problem.pass() == ConvProblem::WEIGHT_GRADIENT)
    return Invalid("a weight gradient takes neither a prologue nor statistics");
  if (problem.pass() == ConvProblem::DATA_GRADIENT &&
      (problem.has_cache() || problem.has_next_cache() ||
       std::ranges::any_of(problem.axes(), [](const auto& axis) { return HasSteps(axis); }))) {
    return Invalid("a transposed convolution takes no padding mode, upsampling or cache");
  }
  HALOCONV_RETURN_IF_ERROR(ResolveConvolution(problem, shape));
  HALOCONV_RETURN_IF_ERROR(CheckStepDType(shape.conv.dtype));
  shape.steps.statistics = problem.statistics();
  if (problem.statistics()) HALOCONV_RETURN_IF_ERROR(CheckStepDType(shape.conv.result_dtype));
  HALOCONV_RETURN_IF_ERROR(ResolveInputs(problem, shape));
  HALOCONV_RETURN_IF_ERROR(ResolveCaches(problem, shape));
  return shape;
}

}  // namespace haloconv
