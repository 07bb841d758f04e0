#include "tools/conformance/trial.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <optional>
#include <utility>

#include "absl/strings/str_join.h"
#include "ops/conv/conv_call.h"
#include "platform/cpu/threads.h"
#include "tools/conformance/error_meter.h"

namespace haloconv {
namespace {

template <class... Parts>
absl::Status Wrong(const Parts&... parts) {
  return absl::DataLossError(absl::StrCat(parts...));
}

bool ReadsPadding(const ConvShape& shape) {
  return std::ranges::any_of(shape.axes, [](const AxisShape& axis) {
    return axis.padding > 0 ||
           (axis.output - 1) * axis.stride + (axis.kernel - 1) * axis.dilation >= axis.input;
  });
}

// A sum that is off by less than a half may also fall to either side of a tie in a 16-bit type.
bool IsExact(double result, double integer, DType dtype, bool after_rounding) {
  if (!after_rounding) return result == RoundTo(dtype, integer);
  return std::abs(std::round(result) - integer) <= std::abs(RoundTo(dtype, integer) - integer);
}

// Between tensors with the same strides.
void CopyElements(const TensorView& from, const TensorView& to) {
  ForEachIndex(from.shape, [&](const Dims& index) {
    const int64_t offset = index.Dot(from.strides);
    StoreElement(from.dtype, to.data, offset, LoadElement(from.dtype, from.data, offset));
  });
}

void SpoilSomeElements(const TensorView& tensor, Random& random) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  for (int i = 0; i < 2 && !tensor.empty(); ++i) {
    Dims index;
    for (int64_t size : tensor.shape) index.push_back(random.Between(0, size - 1));
    StoreElement(tensor.dtype, tensor.data, index.Dot(tensor.strides),
                 random.Among({std::nan(""), kInfinity, -kInfinity}));
  }
}

}  // namespace

absl::StatusOr<Trial> Trial::Create(const Operator& op, const ConvShape& shape, Data data,
                                    Random& random) {
  Trial trial(op, shape, data);
  // Without guard zones, a memory checker sees reads past the end.
  trial.guard_bytes_ = random.OneIn(2) ? 272 : 0;
  HALOCONV_ASSIGN_OR_RETURN(trial.tensors_,
                            CreateTensors(op.device(), op.operands(), trial.guard_bytes_));
  trial.Fill(random);
  for (const MirroredTensor& tensor : trial.tensors_) HALOCONV_RETURN_IF_ERROR(tensor.Upload());
  ConvProblem problem;
  op.plan().problem().UnpackTo(&problem);
  HALOCONV_ASSIGN_OR_RETURN(const SteppedShape stepped, ResolveSteps(problem));
  trial.oracle_ = std::make_unique<const Oracle>(problem, stepped, trial.tensors_);
  const Oracle& reference = *trial.oracle_;
  trial.expected_.resize(reference.size());
  ParallelFor(reference.size(), [&](int64_t i) { trial.expected_[i] = reference.Compute(i); });
  return trial;
}

void Trial::Fill(Random& random) {
  const bool integers = data_ == Data::kIntegers || data_ == Data::kRoundedIntegers;
  for (size_t i = 0; i < tensors_.size(); ++i) {
    if (operands_[i].is_output()) continue;
    const TensorView& tensor = tensors_[i].host();
    ForEachIndex(tensor.shape, [&](const Dims& index) {
      StoreElement(tensor.dtype, tensor.data, index.Dot(tensor.strides),
                   !IsFloat(tensor.dtype) ? random.Integer(tensor.dtype)
                   : integers             ? static_cast<double>(random.Between(-2, 2))
                                          : random.Real());
    });
  }
  if (data_ != Data::kNonFinite || !IsFloat(shape_.dtype)) return;
  SpoilSomeElements(tensors_[0].host(), random);
  // A non-finite value times a padding zero may or may not count.
  if (shape_.pass == Pass::kWeightGradient && !ReadsPadding(shape_)) {
    SpoilSomeElements(tensors_[1].host(), random);
  }
}

absl::Status Trial::ForEachOutput(
    absl::FunctionRef<absl::Status(const MirroredTensor&, const Operand&)> visit) const {
  for (size_t i = 0; i < tensors_.size(); ++i) {
    if (operands_[i].is_output()) HALOCONV_RETURN_IF_ERROR(visit(tensors_[i], operands_[i]));
  }
  return absl::OkStatus();
}

absl::Status Trial::PoisonOutputs() const {
  return ForEachOutput([](const MirroredTensor& tensor, const Operand&) {
    tensor.Poison();
    return tensor.Upload();
  });
}

absl::Status Trial::Run(const Operator& op, absl::Span<const TensorView> views,
                        RunContext context) const {
  const int64_t bytes = op.workspace_bytes(context.packed != nullptr);
  std::optional<MirroredTensor> workspace;
  if (bytes > 0) {
    const Operand memory{.shape = {bytes}, .strides = {1}, .alignment = 16};
    HALOCONV_ASSIGN_OR_RETURN(workspace, MirroredTensor::Create(op.device(), memory, guard_bytes_));
    HALOCONV_RETURN_IF_ERROR(workspace->Upload());
    context.workspace = {workspace->device().data, bytes};
  }
  HALOCONV_RETURN_IF_ERROR(op.Run(views, context));
  HALOCONV_RETURN_IF_ERROR(op.device().Synchronize());
  if (workspace.has_value() && guard_bytes_ > 0) {
    HALOCONV_RETURN_IF_ERROR(workspace->Download());
    std::fill_n(static_cast<std::byte*>(workspace->host().data), bytes, kPoison);
    if (!workspace->IsPoisonedOutside({{0}, {0}})) return Wrong("it wrote outside its workspace");
  }
  return ForEachOutput(
      [](const MirroredTensor& tensor, const Operand&) { return tensor.Download(); });
}

absl::Status Trial::CheckUntouched(const Box& window) const {
  return ForEachOutput([&](const MirroredTensor& tensor, const Operand& operand) {
    return tensor.IsPoisonedOutside(operand.Touched(window))
               ? absl::OkStatus()
               : Wrong("it wrote outside its part of ", operand.name);
  });
}

std::vector<double> Trial::Results() const {
  const ConvPointers pointers = HostPointers(shape_, tensors_);
  std::vector<double> results;
  results.reserve(expected_.size());
  for (const HostReference::Element& element : expected_) {
    results.push_back(LoadElement(
        ResultDType(shape_), Destination(shape_.pass, pointers, element.in_bias), element.offset));
  }
  return results;
}

absl::Status Trial::Compare(const std::vector<double>& results) const {
  const DType dtype = ResultDType(shape_);
  ErrorMeter meter = oracle_->Meter();
  for (int64_t i = 0; i < std::ssize(results); ++i) {
    const ReferenceSum& sum = expected_[i].sum;
    if (data_ == Data::kRandom || data_ == Data::kNonFinite || !oracle_->IsExact()) {
      meter.Add(i, results[i], sum);
    } else if (!IsExact(results[i], sum.value, dtype, data_ == Data::kRoundedIntegers)) {
      return Wrong("on integer data, element ", i, " is ", results[i], ", and should be ",
                   sum.value);
    }
  }
  return Annotate(meter.status(),
                  data_ == Data::kNonFinite ? "with non-finite inputs" : "on random data");
}

std::vector<std::byte> Trial::OutputBytes() const {
  std::vector<std::byte> bytes;
  ForEachOutput([&](const MirroredTensor& tensor, const Operand&) {
    bytes.insert(bytes.end(), tensor.bytes().begin(), tensor.bytes().end());
    return absl::OkStatus();
  }).IgnoreError();
  return bytes;
}

absl::Status Trial::RunWhole(const Operator& op) {
  HALOCONV_RETURN_IF_ERROR(PoisonOutputs());
  HALOCONV_RETURN_IF_ERROR(Run(op, DeviceViews(tensors_), {}));
  std::vector<std::byte> bytes = OutputBytes();
  // These bytes have already passed.
  if (bytes == whole_run_) return absl::OkStatus();
  HALOCONV_RETURN_IF_ERROR(Compare(Results()));
  HALOCONV_RETURN_IF_ERROR(oracle_->CheckOtherOutputs());
  HALOCONV_RETURN_IF_ERROR(CheckUntouched(op.full_window()));
  whole_run_ = std::move(bytes);
  return absl::OkStatus();
}

absl::Status Trial::RunPrepacked(const Operator& op) {
  if (op.packing().empty()) return absl::OkStatus();
  HALOCONV_ASSIGN_OR_RETURN(const PackedWeights packed, PackWeights(op, tensors_));
  std::vector<TensorView> views = DeviceViews(tensors_);
  for (size_t i = 0; i < views.size(); ++i) {
    if (operands_[i].role == Signature::WEIGHTS) views[i] = {};
  }
  HALOCONV_RETURN_IF_ERROR(PoisonOutputs());
  HALOCONV_RETURN_IF_ERROR(Run(op, views, {.packed = &packed}));
  return OutputBytes() == whole_run_ ? absl::OkStatus() : Wrong("packed weights gave other bits");
}

absl::Status Trial::RunOverResidual(const Operator& op) {
  const int place = OrderOf(shape_).residual;
  if (place == OperandOrder::kAbsent) return absl::OkStatus();
  const MirroredTensor& result = tensors_.back();
  if (operands_[place].dtype != result.host().dtype ||
      operands_[place].strides != result.host().strides ||
      operands_[place].alignment != operands_.back().alignment) {
    return absl::OkStatus();
  }
  result.Poison();
  CopyElements(tensors_[place].host(), result.host());
  HALOCONV_RETURN_IF_ERROR(result.Upload());
  std::vector<TensorView> views = DeviceViews(tensors_);
  views[place] = views.back();
  HALOCONV_RETURN_IF_ERROR(Run(op, views, {}));
  return OutputBytes() == whole_run_ ? absl::OkStatus()
                                     : Wrong("a result over its residual gave other bits");
}

absl::Status Trial::RunWindow(const Operator& op, const Box& box, Random& random) const {
  std::vector<TensorView> views = DeviceViews(tensors_);
  std::vector<Dims> origins(views.size());
  Tensors parts;
  for (size_t i = 0; i < views.size(); ++i) {
    if (operands_[i].is_output() || operands_[i].reach.empty() || random.OneIn(2)) continue;
    // A tensor of its own, which holds nothing but what the window needs.
    const Box needed = operands_[i].Touched(box);
    Operand operand = operands_[i];
    operand.shape = needed.shape;
    HALOCONV_ASSIGN_OR_RETURN(const MirroredTensor part,
                              MirroredTensor::Create(op.device(), operand, guard_bytes_));
    CopyElements(tensors_[i].host().Crop(needed), part.host());
    HALOCONV_RETURN_IF_ERROR(part.Upload());
    views[i] = parts.emplace_back(part).device();
    origins[i] = needed.origin;
  }
  const Window window{box, origins};
  return Run(op, views, {.window = &window});
}

absl::Status Trial::RunInWindows(const Operator& op, Random& random) {
  const bool partials = shape_.pass == Pass::kWeightGradient;
  // Parts of a sum that are rounded to 16 bits do not add up to it.
  if (op.grid().empty() || (partials && SizeOf(shape_.weight_dtype) == 2)) return absl::OkStatus();
  const std::vector<Box> windows = DrawWindows(random, op.full_window(), op.grid());
  std::vector<double> totals(expected_.size());
  HALOCONV_RETURN_IF_ERROR(PoisonOutputs());
  for (const Box& box : windows) {
    absl::Status status = RunWindow(op, box, random);
    if (status.ok() && &box == windows.data()) status = CheckUntouched(box);
    HALOCONV_RETURN_IF_ERROR(
        Annotate(status, "in the window ", box.shape, " from ", absl::StrJoin(box.origin, ",")));
    if (partials) std::ranges::transform(totals, Results(), totals.begin(), std::plus());
  }
  if (!partials && OutputBytes() == whole_run_) return absl::OkStatus();
  HALOCONV_RETURN_IF_ERROR(Annotate(Compare(partials ? totals : Results()), "in windows"));
  return partials ? absl::OkStatus() : Wrong("windows gave other bits than the whole run");
}

}  // namespace haloconv
