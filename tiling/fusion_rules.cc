#include "tiling/fusion_rules.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <string_view>

#include "platform/status.h"
#include "tiling/lowering.h"
#include "tiling/shape_rules.h"

namespace haloconv {
namespace {

using Epilogue = ConvProblem::Epilogue;

absl::Status CheckZeroPoint(std::string_view name, int32_t value, DType dtype) {
  if (value == 0) return absl::OkStatus();
  if (!IsByte(dtype)) return Invalid(name, " is only for int8 and uint8, not ", Name(dtype));
  const auto [least, most] = RangeOf(dtype);
  if (value >= least && value <= most) return absl::OkStatus();
  return Invalid(name, " must be from ", least, " to ", most, " for ", Name(dtype), ", not ",
                 value);
}

absl::Status ResolveZeroPoints(const ConvProblem& problem, ConvShape& shape) {
  Fusion& fusion = shape.fusion;
  fusion.source_zero_point = problem.source_zero_point();
  fusion.weight_zero_point = problem.weight_zero_point();
  HALOCONV_RETURN_IF_ERROR(
      CheckZeroPoint("the input's zero point", fusion.source_zero_point, shape.dtype));
  HALOCONV_RETURN_IF_ERROR(
      CheckZeroPoint("the weight's zero point", fusion.weight_zero_point, shape.weight_dtype));
  if (problem.has_weight_zero_points()) {
    if (!IsByte(shape.dtype) || fusion.weight_zero_point != 0) {
      return Invalid("weight_zero_points are only for int8 and uint8, without weight_zero_point");
    }
    fusion.weight_zero_points.dtype = shape.weight_dtype;
    HALOCONV_ASSIGN_OR_RETURN(fusion.weight_zero_points.layout,
                              ResolveLayout("weight_zero_points", problem.weight_zero_points(),
                                            BiasShape(shape), shape.weight_dtype));
  }
  if (!IsByte(shape.dtype)) return absl::OkStatus();

  const LoweredConv conv = Lower(shape);
  const int64_t terms =
      conv.in_channels *
      Volume(conv.PerAxis([](const LoweredAxis& axis) { return axis.PhaseTaps(); }));
  const int64_t largest_term =
      Reach(shape.dtype, fusion.source_zero_point) *
      (fusion.weight_zero_points ? 255 : Reach(shape.weight_dtype, fusion.weight_zero_point));
  const int64_t range = RangeOf(DType::kInt32).most;
  if (const int64_t most = range / largest_term; terms > most)
    return Invalid("a sum of ", terms, " terms could overflow int32; the most is ", most);
  fusion.bias_room = static_cast<int32_t>(range - terms * largest_term);
  return absl::OkStatus();
}

absl::Status ResolveActivation(const Epilogue& epilogue, Fusion& fusion) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  if (!Epilogue::Activation_IsValid(epilogue.activation())) {
    return Invalid("unknown activation ", epilogue.activation());
  }
  fusion.activation = static_cast<Activation>(epilogue.activation());
  if ((epilogue.has_low() || epilogue.has_high()) && fusion.activation != Activation::kClamp) {
    return Invalid("low and high are only for the clamp activation");
  }
  if (epilogue.has_slope() && fusion.activation != Activation::kLeakyRelu) {
    return Invalid("slope is only for the leaky ReLU activation");
  }
  fusion.low = epilogue.has_low() ? epilogue.low() : -kInfinity;
  fusion.high = epilogue.has_high() ? epilogue.high() : kInfinity;
  fusion.slope = epilogue.has_slope() ? epilogue.slope() : 0.01F;
  if (fusion.low <= fusion.high) return absl::OkStatus();
  return Invalid("a clamp needs low <= high, not ", fusion.low, " and ", fusion.high);
}

absl::Status ResolveResidual(const Epilogue& epilogue, ConvShape& shape) {
  Fusion& fusion = shape.fusion;
  if (!epilogue.has_residual()) {
    if (!epilogue.has_residual_scale() && epilogue.residual_zero_point() == 0) {
      return absl::OkStatus();
    }
    return Invalid("residual_scale and residual_zero_point need a residual");
  }
  if (epilogue.has_residual_scale()) fusion.residual_scale = epilogue.residual_scale();
  fusion.residual_zero_point = epilogue.residual_zero_point();
  fusion.residual.dtype = DTypeOr(epilogue.residual(), shape.result_dtype);
  HALOCONV_RETURN_IF_ERROR(CheckConvertible("residual", fusion.residual.dtype, shape.dtype));
  HALOCONV_ASSIGN_OR_RETURN(
      fusion.residual.layout,
      ResolveLayout("residual", epilogue.residual(), ResultShape(shape), fusion.residual.dtype));
  return CheckZeroPoint("residual_zero_point", fusion.residual_zero_point, fusion.residual.dtype);
}

absl::Status ResolveScales(const Epilogue& epilogue, ConvShape& shape) {
  Fusion& fusion = shape.fusion;
  if (epilogue.has_scale()) fusion.scale = epilogue.scale();
  if (epilogue.has_scales()) {
    fusion.scales.dtype = DType::kFp32;
    HALOCONV_ASSIGN_OR_RETURN(fusion.scales.layout, ResolveLayout("scales", epilogue.scales(),
                                                                  BiasShape(shape), DType::kFp32));
  }
  if (epilogue.has_result_scale()) fusion.result_scale = epilogue.result_scale();
  if (fusion.result_scale != 1 && IsFloat(shape.result_dtype)) {
    return Invalid("the output's scale is only for an integer output");
  }
  if (!(fusion.result_scale > 0)) {
    return Invalid("the output's scale must be above 0, not ", fusion.result_scale);
  }
  for (float value : {fusion.scale, fusion.residual_scale, fusion.result_scale, fusion.slope}) {
    if (!std::isfinite(value)) return Invalid("scales and slopes must be finite, not ", value);
  }
  fusion.result_zero_point = epilogue.result_zero_point();
  return CheckZeroPoint("the output's zero point", fusion.result_zero_point, shape.result_dtype);
}

}  // namespace

absl::Status ResolveFusion(const ConvProblem& problem, ConvShape& shape) {
  HALOCONV_RETURN_IF_ERROR(ResolveZeroPoints(problem, shape));
  Fusion& fusion = shape.fusion;
  fusion.active = problem.has_epilogue() || IsByte(shape.dtype);
  if (!fusion.active) return absl::OkStatus();
  if (shape.pass == Pass::kWeightGradient) {
    return Invalid("a weight gradient takes neither 8-bit tensors nor an epilogue");
  }
  HALOCONV_RETURN_IF_ERROR(ResolveActivation(problem.epilogue(), fusion));
  HALOCONV_RETURN_IF_ERROR(ResolveResidual(problem.epilogue(), shape));
  HALOCONV_RETURN_IF_ERROR(ResolveScales(problem.epilogue(), shape));
  fusion.exact = IsByte(shape.dtype) && shape.result_dtype == DType::kInt32 &&
                 (!shape.has_bias || shape.bias_dtype == DType::kInt32) && fusion.scale == 1 &&
                 !fusion.scales && !fusion.residual && fusion.activation == Activation::kNone &&
                 fusion.result_scale == 1;
  return absl::OkStatus();
}

}  // namespace haloconv
