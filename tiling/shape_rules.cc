#include "tiling/shape_rules.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <string_view>

#include "platform/arithmetic.h"
#include "platform/status.h"
#include "platform/tensor_view.h"
#include "tiling/fusion_rules.h"
#include "tiling/step_rules.h"

namespace haloconv {
namespace {

Dims WithSpace(Dims dims, const ConvShape& shape, int64_t AxisShape::* size) {
  for (int i = kAxes - shape.rank; i < kAxes; ++i) dims.push_back(shape.axes[i].*size);
  return dims;
}

absl::Status ResolveChannels(const ConvProblem& problem, ConvShape& shape) {
  shape.groups = problem.has_groups() ? problem.groups() : 1;
  HALOCONV_RETURN_IF_ERROR(CheckRange("groups", shape.groups, 1));
  HALOCONV_RETURN_IF_ERROR(CheckRange("in_channels", problem.in_channels(), 1));
  HALOCONV_RETURN_IF_ERROR(CheckRange("out_channels", problem.out_channels(), 1));
  if (problem.in_channels() % shape.groups != 0 || problem.out_channels() % shape.groups != 0) {
    return Invalid("groups (", shape.groups, ") must divide in_channels (", problem.in_channels(),
                   ") and out_channels (", problem.out_channels(), ")");
  }
  shape.in_channels = problem.in_channels() / shape.groups;
  shape.out_channels = problem.out_channels() / shape.groups;
  return absl::OkStatus();
}

absl::Status ResolveAxes(const ConvProblem& problem, ConvShape& shape) {
  constexpr std::string_view kNames[] = {"depth", "height", "width"};
  shape.rank = problem.axes_size();
  if (shape.rank < 1 || shape.rank > kAxes) {
    return Invalid("a convolution has 1 to 3 spatial axes, not ", shape.rank);
  }
  int64_t phases = 1;
  for (int i = 0; i < shape.rank; ++i) {
    const int at = kAxes - shape.rank + i;
    const absl::StatusOr<AxisShape> axis = ResolveAxis(problem.axes(i), problem.rounding());
    if (!axis.ok()) return Annotate(axis.status(), "axis ", i, " (", kNames[at], ")");
    shape.axes[at] = *axis;
    if (shape.pass == Pass::kDataGradient) phases *= axis->stride;
    if (phases > kMaxPhases) {
      return Invalid("the strides of a transposed convolution may multiply to at most ",
                     kMaxPhases);
    }
  }
  return absl::OkStatus();
}

absl::Status ResolveDTypes(const ConvProblem& problem, ConvShape& shape) {
  const bool transposed = shape.pass == Pass::kDataGradient;
  const TensorSpec& source = transposed ? problem.output() : problem.input();
  const TensorSpec& result = transposed ? problem.input() : problem.output();
  shape.dtype = DTypeOr(source, DTypeFromNumber(problem.input().dtype()));
  if (IsByte(shape.dtype)) {
    shape.weight_dtype = problem.weight().dtype() == UINT8 ? DType::kUint8 : DType::kInt8;
    shape.bias_dtype = problem.bias().dtype() == FP32 ? DType::kFp32 : DType::kInt32;
    shape.result_dtype = DTypeOr(result, DType::kInt32);
  } else if (IsFloat(shape.dtype)) {
    const bool fp32_partials = shape.pass == Pass::kWeightGradient &&
                               problem.weight().dtype() == FP32 && shape.dtype != DType::kFp64;
    shape.weight_dtype = shape.bias_dtype = fp32_partials ? DType::kFp32 : shape.dtype;
    // A kernel that knows no epilogue may take for granted that the dtypes match.
    shape.result_dtype = problem.has_epilogue() ? DTypeOr(result, shape.dtype) : shape.dtype;
  } else {
    return Invalid("input dtype must be fp32, fp16, bf16, fp64, int8 or uint8");
  }
  return CheckConvertible("the result", shape.result_dtype, shape.dtype);
}

absl::Status ResolveTensors(const ConvProblem& problem, ConvShape& shape) {
  HALOCONV_ASSIGN_OR_RETURN(
      shape.input, ResolveLayout("input", problem.input(), InputShape(shape), shape.InputDType()));
  HALOCONV_ASSIGN_OR_RETURN(shape.weight, ResolveLayout("weight", problem.weight(),
                                                        WeightShape(shape), shape.weight_dtype));
  HALOCONV_ASSIGN_OR_RETURN(shape.output, ResolveLayout("output", problem.output(),
                                                        OutputShape(shape), shape.OutputDType()));
  shape.has_bias = problem.has_bias();
  if (shape.has_bias) {
    HALOCONV_ASSIGN_OR_RETURN(
        shape.bias, ResolveLayout("bias", problem.bias(), BiasShape(shape), shape.bias_dtype));
  }
  return absl::OkStatus();
}

// These bound the copies that kernels plan, which padding and taps make larger than any tensor.
absl::Status CheckWork(const ConvShape& shape) {
  auto padded = static_cast<double>(std::max<int64_t>(shape.batch, 1) * shape.groups) *
                static_cast<double>(shape.in_channels);
  double multiply_adds = padded * static_cast<double>(shape.out_channels);
  for (const AxisShape& axis : shape.axes) {
    padded *= static_cast<double>((axis.output - 1) * axis.stride +
                                  axis.dilation * (axis.kernel - 1) + 1);
    multiply_adds *= static_cast<double>(axis.output * axis.kernel);
  }
  if (padded > kMaxElements) return Invalid("the padded input is over the limit of 2^48 elements");
  if (multiply_adds > 0x1p56) return Invalid("the problem is over the limit of 2^56 multiply-adds");
  HALOCONV_RETURN_IF_ERROR(CheckTapSteps(shape, shape.input));
  return CheckTapSteps(shape, shape.output);
}

}  // namespace

absl::Status CheckTapSteps(const ConvShape& shape, const Layout& layout) {
  for (int i = 0; i < kAxes; ++i) {
    const int64_t step = std::max(shape.axes[i].stride, shape.axes[i].dilation);
    if (std::abs(layout.space[i]) > (int64_t{1} << 56) / step)
      return Invalid("a stride or dilation is over the limit of 2^56 elements of memory");
  }
  return absl::OkStatus();
}

absl::Status CheckRange(std::string_view name, int64_t value, int64_t least, int64_t most) {
  if (value < least) return Invalid(name, " must be at least ", least, ", not ", value);
  if (value > most) return Invalid(name, " must be at most ", most, ", not ", value);
  return absl::OkStatus();
}

DType DTypeOr(const TensorSpec& spec, DType otherwise) {
  return spec.dtype() == DATA_TYPE_UNSPECIFIED ? otherwise : DTypeFromNumber(spec.dtype());
}

absl::Status CheckConvertible(std::string_view name, DType dtype, DType source) {
  const bool known = IsFloat(dtype) || IsByte(dtype) || dtype == DType::kInt32;
  if (known && (dtype == DType::kFp64) == (source == DType::kFp64)) return absl::OkStatus();
  return Invalid(name, " cannot be ", Name(dtype), " when the input is ", Name(source));
}

absl::StatusOr<Layout> ResolveLayout(std::string_view name, const TensorSpec& spec,
                                     const Dims& shape, DType dtype) {
  if (spec.dtype() != DATA_TYPE_UNSPECIFIED && DTypeFromNumber(spec.dtype()) != dtype) {
    return Invalid(name, " is ", Name(DTypeFromNumber(spec.dtype())), " but must be ", Name(dtype),
                   " to match the other tensors");
  }
  const Dims strides = spec.strides().empty() ? ChannelsLastStrides(shape) : Dims(spec.strides());
  if (absl::Status extent = CheckExtent(shape, strides); !extent.ok()) {
    return Invalid(name, " ", extent.message());
  }

  Layout layout{.alignment = spec.alignment() == 0 ? 16 : spec.alignment()};
  if (layout.alignment < SizeOf(dtype) || !std::has_single_bit<uint64_t>(layout.alignment)) {
    return Invalid(name, " alignment must be a power of two and at least the element's ",
                   SizeOf(dtype), " bytes, not ", layout.alignment);
  }
  if (shape.size() > 1) layout.outer = strides[0];
  layout.channel = strides[shape.size() > 1 ? 1 : 0];
  for (int i = 2; i < shape.size(); ++i) layout.space[kAxes - shape.size() + i] = strides[i];
  return layout;
}

absl::StatusOr<AxisShape> ResolveAxis(const ConvProblem::Axis& axis,
                                      ConvProblem::Rounding rounding) {
  AxisShape shape{.input = axis.size(),
                  .kernel = axis.kernel(),
                  .stride = axis.has_stride() ? axis.stride() : 1,
                  .dilation = axis.has_dilation() ? axis.dilation() : 1,
                  .padding = axis.pad_before()};
  HALOCONV_RETURN_IF_ERROR(CheckRange("kernel", shape.kernel, 1));
  HALOCONV_RETURN_IF_ERROR(CheckRange("stride", shape.stride, 1));
  HALOCONV_RETURN_IF_ERROR(CheckRange("dilation", shape.dilation, 1));
  HALOCONV_RETURN_IF_ERROR(CheckRange("padding", axis.pad_before(), 0));
  HALOCONV_RETURN_IF_ERROR(CheckRange("padding", axis.pad_after(), 0));
  HALOCONV_RETURN_IF_ERROR(CheckRange("output_padding", axis.output_padding(), 0));
  HALOCONV_RETURN_IF_ERROR(CheckRange("size", shape.input, 1));
  const int64_t span = shape.dilation * (shape.kernel - 1) + 1;
  const int64_t size = shape.input - axis.output_padding();

  int64_t padded = size + axis.pad_before() + axis.pad_after();
  if (axis.same()) {
    if (padded != shape.input || size != shape.input) {
      return Invalid("`same` padding excludes explicit padding");
    }
    padded = std::max(size, (CeilDiv(size, shape.stride) - 1) * shape.stride + span);
    shape.padding = (padded - size) / 2;
  }
  HALOCONV_RETURN_IF_ERROR(CheckRange("the padded size", padded + axis.output_padding(), 1));
  if (span > padded) {
    return Invalid("the filter spans ", span, " elements, more than the padded input's ", padded);
  }

  shape.output = (padded - span) / shape.stride + 1;
  const bool partial_window = (padded - span) % shape.stride != 0;
  if (rounding == ConvProblem::CEIL && !axis.same()) {
    if (partial_window) ++shape.output;
    const bool starts_in_padding = (shape.output - 1) * shape.stride >= size + shape.padding;
    if (starts_in_padding) --shape.output;
  }
  HALOCONV_RETURN_IF_ERROR(CheckRange("the output size", shape.output, 1));
  return shape;
}

absl::StatusOr<ConvShape> Resolve(const ConvProblem& problem) {
  if (!ConvProblem::Pass_IsValid(problem.pass())) return Invalid("unknown pass ", problem.pass());
  if (!ConvProblem::Rounding_IsValid(problem.rounding())) {
    return Invalid("unknown rounding ", problem.rounding());
  }
  if (HasSteps(problem)) {
    HALOCONV_ASSIGN_OR_RETURN(const SteppedShape stepped, ResolveSteps(problem));
    return stepped.conv;
  }
  ConvShape shape{.pass = static_cast<Pass>(problem.pass()),
                  .batch = problem.batch(),
                  .batch_invariant = problem.batch_invariant()};
  HALOCONV_RETURN_IF_ERROR(CheckRange("batch", shape.batch, 0));
  HALOCONV_RETURN_IF_ERROR(ResolveChannels(problem, shape));
  HALOCONV_RETURN_IF_ERROR(ResolveAxes(problem, shape));
  HALOCONV_RETURN_IF_ERROR(ResolveDTypes(problem, shape));
  HALOCONV_RETURN_IF_ERROR(ResolveTensors(problem, shape));
  HALOCONV_RETURN_IF_ERROR(CheckWork(shape));
  HALOCONV_RETURN_IF_ERROR(ResolveFusion(problem, shape));
  shape.allow_tf32 = problem.allow_tf32() && shape.dtype == DType::kFp32;
  return shape;
}

Dims InputShape(const ConvShape& shape) {
  return WithSpace({shape.batch, shape.groups * shape.in_channels}, shape, &AxisShape::input);
}

Dims WeightShape(const ConvShape& shape) {
  return WithSpace({shape.groups * shape.out_channels, shape.in_channels}, shape,
                   &AxisShape::kernel);
}

Dims OutputShape(const ConvShape& shape) {
  return WithSpace({shape.batch, shape.groups * shape.out_channels}, shape, &AxisShape::output);
}

Dims ResultShape(const ConvShape& shape) {
  return shape.pass == Pass::kDataGradient ? InputShape(shape) : OutputShape(shape);
}

Dims BiasShape(const ConvShape& shape) {
  const bool transposed = shape.pass == Pass::kDataGradient;
  return {shape.groups * (transposed ? shape.in_channels : shape.out_channels)};
}

Dims Strides(const Layout& layout, int rank) {
  Dims strides = {layout.outer, layout.channel};
  for (int i = kAxes - rank; i < kAxes; ++i) strides.push_back(layout.space[i]);
  return strides;
}

}  // namespace haloconv
