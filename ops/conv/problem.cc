#include "ops/conv/problem.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "platform/status.h"
#include "tiling/shape_rules.h"

namespace haloconv {
namespace {

int64_t At(const Dims& values, int axis) { return values[values.size() == 1 ? 0 : axis]; }

absl::Status CheckTensors(const TensorView& input, const TensorView& weight) {
  if (input.shape.size() < 3 || input.shape.size() > 2 + kAxes) {
    return Invalid("input must have 3 to 5 dimensions (batch, channels, space), not shape ",
                   input.shape);
  }
  if (weight.shape.size() != input.shape.size()) {
    return Invalid("weight of shape ", weight.shape, " must have as many dimensions as input, ",
                   input.shape);
  }
  if (weight.dtype != input.dtype && !(IsByte(weight.dtype) && IsByte(input.dtype))) {
    return Invalid("weight is ", Name(weight.dtype), " but input is ", Name(input.dtype));
  }
  HALOCONV_RETURN_IF_ERROR(Annotate(CheckExtent(input.shape, {}), "input"));
  return Annotate(CheckExtent(weight.shape, {}), "weight");
}

absl::Status CheckArguments(const ConvArguments& arguments, int rank) {
  const Dims& after = arguments.padding_after.empty() ? arguments.padding : arguments.padding_after;
  for (const auto& [name, values] : {std::pair{"stride", &arguments.stride},
                                     {"padding", &arguments.padding},
                                     {"padding", &after},
                                     {"dilation", &arguments.dilation},
                                     {"output_padding", &arguments.output_padding},
                                     {"padding_mode", &arguments.padding_mode},
                                     {"upsample", &arguments.upsampling},
                                     {"crop", &arguments.crop}}) {
    if (values->size() != 1 && values->size() != rank) {
      return Invalid(name, " must have one value or ", rank, ", not ", values->size());
    }
  }
  if (!arguments.transposed && std::ranges::any_of(arguments.output_padding, std::identity())) {
    return Invalid("output_padding is only for a transposed convolution");
  }
  if (arguments.transposed && arguments.ceil) {
    return Invalid("ceil rounding is not for a transposed convolution; use output_padding");
  }
  if (arguments.groups < 1 || arguments.groups > kMaxAxisSize) {
    return Invalid("groups must be from 1 to 2^30, not ", arguments.groups);
  }
  return absl::OkStatus();
}

// Sets the size that the axis's forward convolution turns into `source`.
absl::Status SetTransposedSize(int64_t source, ConvProblem::Axis& axis) {
  if (source < 1) return Invalid("size must be at least 1, not ", source);
  for (int64_t value : {source, axis.stride(), axis.dilation(), axis.kernel(), axis.pad_before(),
                        axis.pad_after(), axis.output_padding()}) {
    // Resolve names the argument that is out of range.
    if (value < 0 || value > kMaxAxisSize) {
      axis.set_size(source);
      return absl::OkStatus();
    }
  }
  if (axis.stride() > 0 && axis.output_padding() >= std::max(axis.stride(), axis.dilation())) {
    return Invalid("output_padding must be smaller than either stride or dilation, not ",
                   axis.output_padding());
  }
  axis.set_size(axis.same() ? source * axis.stride()
                            : (source - 1) * axis.stride() + axis.dilation() * (axis.kernel() - 1) +
                                  1 - axis.pad_before() - axis.pad_after() + axis.output_padding());
  if (axis.size() < 1 && axis.stride() > 0 && axis.kernel() > 0) {
    return Invalid("the padding leaves an output of size ", axis.size());
  }
  return absl::OkStatus();
}

absl::Status AddAxes(const TensorView& input, const TensorView& weight,
                     const ConvArguments& arguments, ConvProblem& problem) {
  for (int i = 0; i + 2 < input.shape.size(); ++i) {
    ConvProblem::Axis& axis = *problem.add_axes();
    axis.set_size(input.shape[i + 2]);
    axis.set_kernel(weight.shape[i + 2]);
    axis.set_stride(At(arguments.stride, i));
    axis.set_dilation(At(arguments.dilation, i));
    axis.set_pad_before(At(arguments.padding, i));
    axis.set_pad_after(arguments.padding_after.empty() ? axis.pad_before()
                                                       : At(arguments.padding_after, i));
    axis.set_same(arguments.same);
    axis.set_output_padding(At(arguments.output_padding, i));
    axis.set_padding_mode(static_cast<ConvProblem::PaddingMode>(At(arguments.padding_mode, i)));
    if (At(arguments.upsampling, i) != 1) axis.set_upsampling(At(arguments.upsampling, i));
    axis.set_crop(At(arguments.crop, i));
    if (arguments.transposed) {
      HALOCONV_RETURN_IF_ERROR(Annotate(SetTransposedSize(axis.size(), axis), "axis ", i));
    }
    // Defaults stay unset, so that a kernel that knows no strides still takes stride 1.
    if (axis.stride() == 1) axis.clear_stride();
    if (axis.dilation() == 1) axis.clear_dilation();
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ConvProblem> MakeConvProblem(const TensorView& input, const TensorView& weight,
                                            const TensorView* bias,
                                            const ConvArguments& arguments) {
  HALOCONV_RETURN_IF_ERROR(CheckTensors(input, weight));
  HALOCONV_RETURN_IF_ERROR(CheckArguments(arguments, input.shape.size() - 2));
  if (weight.shape[1] > kMaxAxisSize) return Invalid("weight has more than 2^30 channels");

  ConvProblem problem;
  problem.set_batch(input.shape[0]);
  problem.set_in_channels(weight.shape[1] * arguments.groups);
  problem.set_out_channels(weight.shape[0]);
  if (arguments.groups != 1) problem.set_groups(arguments.groups);
  if (arguments.ceil) problem.set_rounding(ConvProblem::CEIL);
  problem.set_batch_invariant(arguments.batch_invariant);
  problem.set_direct_sum(arguments.direct_sum);
  problem.set_allow_tf32(arguments.allow_tf32);
  HALOCONV_RETURN_IF_ERROR(AddAxes(input, weight, arguments, problem));

  int64_t source_channels = problem.in_channels();
  int64_t result_channels = problem.out_channels();
  *problem.mutable_weight() = SpecOf(weight);
  *problem.mutable_input() = SpecOf(input);
  problem.mutable_output()->set_dtype(IsByte(input.dtype) ? INT32 : problem.input().dtype());
  if (arguments.transposed) {
    problem.set_pass(ConvProblem::DATA_GRADIENT);
    problem.mutable_input()->Swap(problem.mutable_output());
    std::swap(source_channels, result_channels);
  }
  HALOCONV_RETURN_IF_ERROR(CheckRange("the joined channels", arguments.joined_channels, 0));
  if (arguments.joined_channels > 0) problem.mutable_joined()->set_size(arguments.joined_channels);
  if (input.shape[1] + arguments.joined_channels != source_channels) {
    return Invalid("input has ", input.shape[1] + arguments.joined_channels,
                   " channels, but weight of shape ", weight.shape,
                   " with groups=", arguments.groups, " takes ", source_channels);
  }
  if (bias != nullptr) {
    if (bias->shape != Dims{result_channels}) {
      return Invalid("bias must have shape ", result_channels, ", not ", bias->shape);
    }
    if (IsByte(input.dtype) && bias->dtype != DType::kInt32 && bias->dtype != DType::kFp32) {
      return Invalid("bias must be int32 or fp32 for an 8-bit input, not ", Name(bias->dtype));
    }
    if (!IsByte(input.dtype) && bias->dtype != input.dtype) {
      return Invalid("bias is ", Name(bias->dtype), " but input is ", Name(input.dtype));
    }
    *problem.mutable_bias() = SpecOf(*bias);
  }
  HALOCONV_RETURN_IF_ERROR(Resolve(problem).status());
  return problem;
}

void SetLayerPass(ConvProblem::Pass pass, ConvProblem& problem) {
  if (pass == ConvProblem::FORWARD) return;
  problem.set_pass(pass == problem.pass() ? ConvProblem::FORWARD : pass);
}

absl::StatusOr<ConvProblem::PaddingMode> ParsePaddingMode(std::string_view name) {
  ConvProblem::PaddingMode mode = ConvProblem::ZEROS;
  if (ConvProblem::PaddingMode_Parse(absl::AsciiStrToUpper(name), &mode)) return mode;
  return Invalid("padding_mode must be zeros, replicate, reflect or circular, not '", name, "'");
}

TensorSpec SpecOf(const TensorView& tensor) {
  TensorSpec spec;
  spec.set_dtype(static_cast<DataType>(tensor.dtype));
  if (tensor.strides != ChannelsLastStrides(tensor.shape)) {
    spec.mutable_strides()->Add(tensor.strides.begin(), tensor.strides.end());
  }
  if (tensor.Alignment() != 16) spec.set_alignment(tensor.Alignment());
  return spec;
}

absl::StatusOr<Dims> ResultShape(const ConvProblem& problem) {
  HALOCONV_ASSIGN_OR_RETURN(const ConvShape shape, Resolve(problem));
  return shape.pass == Pass::kWeightGradient ? WeightShape(shape) : ResultShape(shape);
}

void SetResult(const TensorView& result, ConvProblem& problem) {
  TensorSpec* spec = problem.pass() == ConvProblem::FORWARD         ? problem.mutable_output()
                     : problem.pass() == ConvProblem::DATA_GRADIENT ? problem.mutable_input()
                                                                    : problem.mutable_weight();
  const bool converts =
      spec != problem.mutable_weight() && DTypeOr(*spec, result.dtype) != result.dtype;
  if (converts) problem.mutable_epilogue();
  *spec = SpecOf(result);
}

}  // namespace haloconv
