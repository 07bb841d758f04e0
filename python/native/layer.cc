#include "python/native/layer.h"

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include "tiling/step_rules.h"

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
    for (bool on :
         {arguments.same, arguments.ceil, arguments.transposed, arguments.batch_invariant,
          arguments.direct_sum, arguments.allow_tf32, layer.bias_gradient, layer.channels_first,
          layer.bias.has_value(), layer.output.has_value(), layer.fusion != nullptr}) {
      switches = 2 * switches + (on ? 1 : 0);
    }
    for (const auto& array : layer.arrays) switches = 2 * switches + (array ? 1 : 0);
    Add(switches);
    for (const Dims* list : {&arguments.stride, &arguments.padding, &arguments.padding_after,
                             &arguments.dilation, &arguments.output_padding}) {
      Add(*list);
    }
    Add(layer.input);
    Add(layer.weight);
    if (layer.bias) Add(*layer.bias);
    if (layer.output) Add(*layer.output);
    if (layer.fusion == nullptr) return;
    for (const auto& array : layer.arrays) {
      if (array) Add(*array);
    }
    const FusedNumbers& fusion = *layer.fusion;
    Add(4 * static_cast<int64_t>(fusion.result_dtype) + (fusion.next_cache ? 2 : 0) +
        (fusion.channels_last ? 1 : 0));
    for (const Dims* list : {&fusion.padding_mode, &fusion.upsampling, &fusion.crop}) Add(*list);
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

  // Room for the numbers, and for the lists.
  std::array<int64_t, 24 + 32 * (1 + kMaxRank)> words_;
  size_t size_ = 0;
};

TensorView Fresh(const Layer& layer, DType dtype, const Dims& shape) {
  const bool last = (layer.fusion != nullptr && layer.fusion->channels_last) ||
                    (!layer.channels_first &&
                     (LooksChannelsLast(layer.input) || LooksChannelsLast(layer.weight)));
  return (last ? TensorView::ChannelsLast : TensorView::ChannelsFirst)(nullptr, dtype, shape,
                                                                       kHost);
}

// Sets *spec() if the layer has that array.
template <class Spec>
absl::Status AddArray(const Layer& layer, FusedArray which, const Dims& shape, Spec spec) {
  constexpr const char* kNames[] = {"weight_zero_point", "scale",      "residual", "join", "cache",
                                    "input_scale",       "input_shift"};
  const std::optional<TensorView>& array = layer.arrays[which];
  if (!array) return absl::OkStatus();
  if (array->shape != shape)
    return Invalid(kNames[which], " must have shape ", shape, ", not ", array->shape);
  if (array->dtype == DType::kUnknown) return Invalid(kNames[which], " has an unsupported dtype");
  *spec() = SpecOf(*array);
  return absl::OkStatus();
}

template <class Problem>
absl::Status AddNormalization(const Layer& layer, const Dims& shape, Problem& problem) {
  HALOCONV_RETURN_IF_ERROR(AddArray(layer, kInputScales, shape, [&] {
    return problem.mutable_normalization()->mutable_scales();
  }));
  return AddArray(layer, kInputShifts, shape,
                  [&] { return problem.mutable_normalization()->mutable_shifts(); });
}

// Along a dimension that a valid tensor has.
int64_t SizeAlong(const TensorView& tensor, int dimension) {
  return dimension < tensor.shape.size() ? tensor.shape[dimension] : 1;
}

absl::Status AddPrologue(const Layer& layer, ConvProblem& problem) {
  if (const auto& cache = layer.arrays[kCache])
    problem.mutable_cache()->set_size(SizeAlong(*cache, 2));
  problem.mutable_normalization();
  HALOCONV_ASSIGN_OR_RETURN(const SteppedShape shape, ResolveSteps(problem));
  const int64_t cached = problem.cache().size();
  const Dims prepared = shape.PreparedShape(problem.joined().size());
  HALOCONV_RETURN_IF_ERROR(AddArray(layer, kJoined, prepared,
                                    [&] { return problem.mutable_joined()->mutable_tensor(); }));
  HALOCONV_RETURN_IF_ERROR(AddArray(layer, kCache, shape.FramesShape(cached),
                                    [&] { return problem.mutable_cache()->mutable_tensor(); }));
  if (layer.fusion->next_cache) {
    const int64_t frames =
        std::min(shape.conv.axes[kAxes - shape.conv.rank].padding, cached + prepared[2]);
    if (frames == 0) return Invalid("return_cache needs padding ahead of the first axis");
    problem.mutable_next_cache()->set_size(frames);
    *problem.mutable_next_cache()->mutable_tensor() =
        SpecOf(Fresh(layer, layer.input.dtype, shape.FramesShape(frames)));
  }
  return AddNormalization(layer, {shape.conv.batch, shape.steps.prologue.channels}, problem);
}

absl::Status AddFusion(const Layer& layer, const Dims& shape, ConvProblem& problem) {
  problem.MergeFrom(layer.fusion->fields);
  HALOCONV_RETURN_IF_ERROR(AddArray(layer, kWeightZeroPoints, {shape[1]},
                                    [&] { return problem.mutable_weight_zero_points(); }));
  HALOCONV_RETURN_IF_ERROR(AddArray(layer, kScales, {shape[1]},
                                    [&] { return problem.mutable_epilogue()->mutable_scales(); }));
  HALOCONV_RETURN_IF_ERROR(AddArray(
      layer, kResidual, shape, [&] { return problem.mutable_epilogue()->mutable_residual(); }));
  const bool prologue =
      layer.fusion->next_cache || std::any_of(layer.arrays.begin() + kJoined, layer.arrays.end(),
                                              [](const auto& array) { return array.has_value(); });
  return prologue ? AddPrologue(layer, problem) : absl::OkStatus();
}

DType ResultDType(const Layer& layer) {
  if (layer.fusion != nullptr) {
    if (layer.fusion->result_dtype != DType::kUnknown) return layer.fusion->result_dtype;
    if (layer.output && layer.output->dtype != DType::kUnknown) return layer.output->dtype;
  }
  return IsByte(layer.input.dtype) ? DType::kInt32 : layer.input.dtype;
}

absl::StatusOr<ConvProblem> MakeProblem(const Layer& layer) {
  const DType dtype = ResultDType(layer);
  const auto fresh = [&](const Dims& shape) { return Fresh(layer, dtype, shape); };
  ConvArguments arguments = layer.arguments;
  if (layer.fusion != nullptr) {
    arguments.padding_mode = layer.fusion->padding_mode;
    arguments.upsampling = layer.fusion->upsampling;
    arguments.crop = layer.fusion->crop;
    if (const auto& joined = layer.arrays[kJoined])
      arguments.joined_channels = SizeAlong(*joined, 1);
  }
  HALOCONV_ASSIGN_OR_RETURN(
      ConvProblem problem,
      MakeConvProblem(
          layer.pass == ConvProblem::DATA_GRADIENT ? fresh(layer.input.shape) : layer.input,
          layer.pass == ConvProblem::WEIGHT_GRADIENT ? fresh(layer.weight.shape) : layer.weight,
          layer.bias ? &*layer.bias : nullptr, arguments));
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

PlanCache& Cache() {
  static PlanCache& cache = *new PlanCache;
  return cache;
}

absl::StatusOr<DeviceDescription> DescribeDevice(const Layer& layer) {
  HALOCONV_ASSIGN_OR_RETURN(const Device device, Cache().registry().FindDevice(layer.input.device));
  DeviceDescription description = device.description();
  if (layer.threads > 0 && description.has_cpu())
    description.mutable_cpu()->set_threads(layer.threads);
  return description;
}

template <class Problem>
absl::StatusOr<Operator> FindLoneStep(const char* name, const Layer& layer, Problem problem) {
  problem.mutable_shape()->Assign(layer.input.shape.begin(), layer.input.shape.end());
  *problem.mutable_input() = SpecOf(layer.input);
  HALOCONV_ASSIGN_OR_RETURN(const DeviceDescription device, DescribeDevice(layer));
  return Cache().Get(name, problem, device);
}

}  // namespace

TensorView ForEachSample(TensorView numbers, const TensorView& input) {
  if (numbers.shape.size() != 1) return numbers;
  numbers.shape = {SizeAlong(input, 0), numbers.shape[0]};
  numbers.strides = {0, numbers.strides[0]};
  return numbers;
}

absl::StatusOr<Operator> FindStatistics(const Layer& layer) {
  return FindLoneStep("statistics", layer, StatisticsProblem());
}

absl::StatusOr<Operator> FindNormalize(const Layer& layer) {
  const TensorView& input = layer.input;
  NormalizeProblem problem;
  if (layer.fusion != nullptr)
    *problem.mutable_normalization() = layer.fusion->fields.normalization();
  HALOCONV_RETURN_IF_ERROR(
      AddNormalization(layer, {SizeAlong(input, 0), SizeAlong(input, 1)}, problem));
  *problem.mutable_output() = SpecOf(layer.output.value_or(Fresh(layer, input.dtype, input.shape)));
  return FindLoneStep("normalize", layer, problem);
}

absl::StatusOr<Operator> FindOperator(const Layer& layer, const PlanOptions& options) {
  const Key key(layer);
  // Only a fused layer's key needs the heap.
  const std::string fused =
      layer.fusion == nullptr ? ""
                              : absl::StrCat(key.bytes(), layer.fusion->fields.SerializeAsString());
  return Cache().Get(fused.empty() ? key.bytes() : fused, options, [&]() -> absl::StatusOr<Plan> {
    HALOCONV_ASSIGN_OR_RETURN(const ConvProblem problem, MakeProblem(layer));
    HALOCONV_ASSIGN_OR_RETURN(const DeviceDescription description, DescribeDevice(layer));
    return Cache().registry().MakePlan("conv", problem, description, options);
  });
}

}  // namespace haloconv::python
