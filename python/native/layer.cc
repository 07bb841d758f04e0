#include "python/native/layer.h"

#include <array>
#include <string>
#include <string_view>
#include <tuple>

namespace haloconv::python {
namespace {

// PyTorch's test, which decides the ambiguous cases of size 1 as it does.
bool LooksChannelsLast(const TensorView& tensor) {
  const int rank = tensor.shape.size();
  if (rank < 4 || tensor.empty() || tensor.strides[1] <= 0) return false;
  int64_t least = tensor.strides[1] * tensor.shape[1];
  for (int i = rank - 1; i >= 2; --i) {
    if (tensor.strides[i] < least) return false;
    least = tensor.strides[i] * tensor.shape[i];
  }
  return tensor.strides[0] >= least && least != tensor.strides[1];
}

class Key {
 public:
  explicit Key(const Layer& layer) {
    const ConvArguments& arguments = layer.arguments;
    for (int64_t number :
         {arguments.groups, int64_t{layer.threads}, int64_t{layer.pass},
          int64_t{layer.input.device.device_type}, int64_t{layer.input.device.device_id}}) {
      Add(number);
    }
    int64_t switches = 0;
    for (bool on : {arguments.same, arguments.ceil, arguments.transposed, arguments.batch_invariant,
                    arguments.direct_sum, arguments.allow_tf32, layer.bias_gradient,
                    layer.channels_first, layer.bias.has_value(), layer.output.has_value(),
                    layer.fusion != nullptr, layer.weight_zero_points.has_value(),
                    layer.scales.has_value(), layer.residual.has_value()}) {
      switches = 2 * switches + (on ? 1 : 0);
    }
    Add(switches);
    for (const Dims* list : {&arguments.stride, &arguments.padding, &arguments.padding_after,
                             &arguments.dilation, &arguments.output_padding}) {
      Add(*list);
    }
    Add(layer.input);
    Add(layer.weight);
    for (const auto* tensor :
         {&layer.bias, &layer.output, &layer.weight_zero_points, &layer.scales, &layer.residual}) {
      if (*tensor) Add(**tensor);
    }
    if (layer.fusion != nullptr) Add(static_cast<int64_t>(layer.fusion->result_dtype));
  }

  std::string_view bytes() const {
    return {reinterpret_cast<const char*>(words_.data()), size_ * sizeof(int64_t)};
  }

 private:
  void Add(int64_t number) { words_[size_++] = number; }
  void Add(const Dims& list) {
    Add(list.size());
    for (int64_t number : list) Add(number);
  }
  void Add(const TensorView& tensor) {
    Add(static_cast<int64_t>(tensor.dtype) * 32 + tensor.Alignment());
    Add(tensor.shape);
    Add(tensor.strides);
  }

  // Fourteen numbers and nineteen lists.
  std::array<int64_t, 14 + 19 * (1 + kMaxRank)> words_;
  size_t size_ = 0;
};

absl::Status AddFusion(const Layer& layer, const Dims& shape, ConvProblem& problem) {
  problem.MergeFrom(layer.fusion->fields);
  const Dims channels = {shape[1]};
  for (const auto& [name, tensor, expected] :
       {std::tuple{"weight_zero_point", &layer.weight_zero_points, &channels},
        {"scale", &layer.scales, &channels},
        {"residual", &layer.residual, &shape}}) {
    if (*tensor && (*tensor)->shape != *expected) {
      return Invalid(name, " must have shape ", *expected, ", not ", (*tensor)->shape);
    }
    if (*tensor && (*tensor)->dtype == DType::kUnknown)
      return Invalid(name, " has an unsupported dtype");
  }
  if (layer.weight_zero_points)
    *problem.mutable_weight_zero_points() = SpecOf(*layer.weight_zero_points);
  if (layer.scales) *problem.mutable_epilogue()->mutable_scales() = SpecOf(*layer.scales);
  if (layer.residual) *problem.mutable_epilogue()->mutable_residual() = SpecOf(*layer.residual);
  return absl::OkStatus();
}

DType ResultDType(const Layer& layer) {
  if (layer.fusion != nullptr) {
    if (layer.fusion->result_dtype != DType::kUnknown) return layer.fusion->result_dtype;
    if (layer.output && layer.output->dtype != DType::kUnknown) return layer.output->dtype;
  }
  return IsByte(layer.input.dtype) ? DType::kInt32 : layer.input.dtype;
}

absl::StatusOr<ConvProblem> MakeProblem(const Layer& layer) {
  const bool last =
      !layer.channels_first && (LooksChannelsLast(layer.input) || LooksChannelsLast(layer.weight));
  const DType dtype = ResultDType(layer);
  const auto fresh = [&](const Dims& shape) {
    return (last ? TensorView::ChannelsLast : TensorView::ChannelsFirst)(nullptr, dtype, shape,
                                                                         kHost);
  };
  HALOCONV_ASSIGN_OR_RETURN(
      ConvProblem problem,
      MakeConvProblem(
          layer.pass == ConvProblem::DATA_GRADIENT ? fresh(layer.input.shape) : layer.input,
          layer.pass == ConvProblem::WEIGHT_GRADIENT ? fresh(layer.weight.shape) : layer.weight,
          layer.bias ? &*layer.bias : nullptr, layer.arguments));
  HALOCONV_ASSIGN_OR_RETURN(const Dims shape, ResultShape(problem));
  if (layer.output && (layer.output->shape != shape || layer.output->dtype != dtype)) {
    return Invalid(layer.pass == ConvProblem::FORWARD ? "out" : "the output's gradient",
                   " must be ", Name(dtype), " of shape ", shape, ", not ",
                   Name(layer.output->dtype), " of shape ", layer.output->shape);
  }
  SetResult(layer.output.value_or(fresh(shape)), problem);
  if (layer.fusion != nullptr) HALOCONV_RETURN_IF_ERROR(AddFusion(layer, shape, problem));
  SetLayerPass(layer.pass, problem);
  if (layer.bias_gradient) problem.mutable_bias();
  return problem;
}

}  // namespace

absl::StatusOr<Operator> FindOperator(const Layer& layer, const PlanOptions& options) {
  static PlanCache& cache = *new PlanCache;
  const Key key(layer);
  // Only a fused layer's key needs the heap.
  const std::string fused =
      layer.fusion == nullptr ? ""
                              : absl::StrCat(key.bytes(), layer.fusion->fields.SerializeAsString());
  return cache.Get(fused.empty() ? key.bytes() : fused, options, [&]() -> absl::StatusOr<Plan> {
    HALOCONV_ASSIGN_OR_RETURN(const ConvProblem problem, MakeProblem(layer));
    HALOCONV_ASSIGN_OR_RETURN(const Device device, cache.registry().FindDevice(layer.input.device));
    DeviceDescription description = device.description();
    if (layer.threads > 0 && description.has_cpu())
      description.mutable_cpu()->set_threads(layer.threads);
    return cache.registry().MakePlan("conv", problem, description, options);
  });
}

}  // namespace haloconv::python
