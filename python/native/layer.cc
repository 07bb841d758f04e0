#include "python/native/layer.h"

#include <array>
#include <string_view>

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
                    arguments.direct_sum, layer.bias_gradient, layer.channels_first,
                    layer.bias.has_value(), layer.output.has_value()}) {
      switches = 2 * switches + (on ? 1 : 0);
    }
    Add(switches);
    for (const Dims* list : {&arguments.stride, &arguments.padding, &arguments.padding_after,
                             &arguments.dilation, &arguments.output_padding}) {
      Add(*list);
    }
    Add(layer.input);
    Add(layer.weight);
    if (layer.bias) Add(*layer.bias);
    if (layer.output) Add(*layer.output);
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

  // Ten numbers and thirteen lists.
  std::array<int64_t, 10 + 13 * (1 + kMaxRank)> words_;
  size_t size_ = 0;
};

absl::StatusOr<ConvProblem> MakeProblem(const Layer& layer) {
  const bool last =
      !layer.channels_first && (LooksChannelsLast(layer.input) || LooksChannelsLast(layer.weight));
  const auto fresh = [&](const Dims& shape) {
    return (last ? TensorView::ChannelsLast : TensorView::ChannelsFirst)(nullptr, layer.input.dtype,
                                                                         shape, kHost);
  };
  HALOCONV_ASSIGN_OR_RETURN(
      ConvProblem problem,
      MakeConvProblem(
          layer.pass == ConvProblem::DATA_GRADIENT ? fresh(layer.input.shape) : layer.input,
          layer.pass == ConvProblem::WEIGHT_GRADIENT ? fresh(layer.weight.shape) : layer.weight,
          layer.bias ? &*layer.bias : nullptr, layer.arguments));
  HALOCONV_ASSIGN_OR_RETURN(const Dims shape, ResultShape(problem));
  if (layer.output && (layer.output->shape != shape || layer.output->dtype != layer.input.dtype)) {
    return Invalid(layer.pass == ConvProblem::FORWARD ? "out" : "the output's gradient",
                   " must be ", Name(layer.input.dtype), " of shape ", shape, ", not ",
                   Name(layer.output->dtype), " of shape ", layer.output->shape);
  }
  SetResult(layer.output.value_or(fresh(shape)), problem);
  SetLayerPass(layer.pass, problem);
  if (layer.bias_gradient) problem.mutable_bias();
  return problem;
}

}  // namespace

absl::StatusOr<Operator> FindOperator(const Layer& layer, const PlanOptions& options) {
  static PlanCache& cache = *new PlanCache;
  return cache.Get(Key(layer).bytes(), options, [&]() -> absl::StatusOr<Plan> {
    HALOCONV_ASSIGN_OR_RETURN(const ConvProblem problem, MakeProblem(layer));
    HALOCONV_ASSIGN_OR_RETURN(const Device device, cache.registry().FindDevice(layer.input.device));
    DeviceDescription description = device.description();
    if (layer.threads > 0 && description.has_cpu())
      description.mutable_cpu()->set_threads(layer.threads);
    return cache.registry().MakePlan("conv", problem, description, options);
  });
}

}  // namespace haloconv::python
