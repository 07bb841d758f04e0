#include "tools/workload.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "platform/arithmetic.h"
#include "platform/element.h"

namespace haloconv {
namespace {

template <class Word>
int64_t CountPoisoned(absl::Span<const std::byte> bytes) {
  static_assert(kPoison == std::byte{0xFF});
  const auto* words = reinterpret_cast<const Word*>(bytes.data());
  return std::ranges::count(absl::MakeSpan(words, bytes.size() / sizeof(Word)), Word{-1});
}

// Covers every element, where the reference sees only a sample. An integer may equal the poison.
absl::Status CheckAllWritten(const MirroredTensor& output, const Operand& operand) {
  if (!IsFloat(operand.dtype)) return absl::OkStatus();
  const int64_t size = SizeOf(operand.dtype);
  const int64_t poisoned = size == 2   ? CountPoisoned<int16_t>(output.bytes())
                           : size == 4 ? CountPoisoned<int32_t>(output.bytes())
                                       : CountPoisoned<int64_t>(output.bytes());
  const int64_t gaps = std::ssize(output.bytes()) / size - operand.shape.Product();
  if (poisoned <= gaps) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat("wrong result: it left ", poisoned - gaps,
                                          " elements of ", operand.name, " unwritten"));
}

}  // namespace

// Repeats a prime number of random values, which no image size lines up with.
void FillWithNoise(absl::Span<std::byte> bytes, DType dtype, double scale, Random& random) {
  constexpr int64_t kDistinctValues = 262147;
  const int64_t count = std::min(kDistinctValues, std::ssize(bytes) / SizeOf(dtype));
  for (int64_t i = 0; i < count; ++i) {
    StoreElement(dtype, bytes.data(), i,
                 IsFloat(dtype) ? scale * (random.Real() + random.Real() + random.Real())
                                : random.Integer(dtype));
  }
  const size_t period = kDistinctValues * SizeOf(dtype);
  for (size_t done = period; done < bytes.size(); done += period) {
    std::memcpy(&bytes[done], bytes.data(), std::min(period, bytes.size() - done));
  }
}

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

struct Workload::Ready {
  Buffer workspace;
  std::vector<std::vector<TensorView>> views;
  std::vector<PackedWeights> packed;

  absl::Status Run(const Operator& op, size_t set, void* stream) const {
    return op.Run(views[set], {.stream = stream,
                               .workspace = {workspace.get(), op.workspace_bytes(!packed.empty())},
                               .packed = packed.empty() ? nullptr : &packed[set]});
  }
};

absl::StatusOr<Workload> Workload::Create(const Operator& op, bool prepack, uint64_t seed) {
  Workload workload(prepack);
  Random random(seed);
  HALOCONV_ASSIGN_OR_RETURN(const Tensors tensors, CreateTensors(op.device(), op.operands(), 0));
  // Keeps a weight gradient over millions of pixels inside fp16's range.
  const double scale = op.operands()[0].dtype == DType::kFp16 ? 0.25 : 1;
  int64_t bytes = 0;
  for (size_t i = 0; i < tensors.size(); ++i) {
    bytes += std::ssize(tensors[i].bytes());
    if (!op.operands()[i].is_output())
      FillWithNoise(tensors[i].bytes(), op.operands()[i].dtype, scale, random);
    HALOCONV_RETURN_IF_ERROR(tensors[i].Upload());
  }
  workload.sets_.push_back(tensors);
  if (op.device().dlpack().device_type != kDLCPU)
    HALOCONV_RETURN_IF_ERROR(workload.Replicate(bytes));
  if (ConvProblem problem; op.plan().problem().UnpackTo(&problem)) {
    HALOCONV_ASSIGN_OR_RETURN(workload.expectation_,
                              Expectation::OfConvolution(op, problem, tensors));
  } else {
    HALOCONV_RETURN_IF_ERROR(workload.RunOnce(op));
    workload.expectation_ = Expectation::OfPresentOutputs(op, tensors);
  }
  return workload;
}

absl::Status Workload::Replicate(int64_t bytes) {
  constexpr int64_t kRotatedBytes = 200'000'000;
  for (int64_t sets = std::min<int64_t>(CeilDiv(kRotatedBytes, bytes), 256); sets > 1; --sets) {
    Tensors& replicas = sets_.emplace_back();
    for (const MirroredTensor& tensor : sets_.front()) {
      HALOCONV_ASSIGN_OR_RETURN(MirroredTensor replica, tensor.Replicate());
      replicas.push_back(std::move(replica));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Workload::Ready> Workload::Prepare(const Operator& op, size_t sets) const {
  Ready ready;
  const bool prepack = prepack_ && !op.packing().empty();
  HALOCONV_ASSIGN_OR_RETURN(ready.workspace, op.device().Allocate(op.workspace_bytes(prepack)));
  for (size_t set = 0; set < sets; ++set) {
    ready.views.push_back(DeviceViews(sets_[set]));
    if (!prepack) continue;
    HALOCONV_ASSIGN_OR_RETURN(ready.packed.emplace_back(), PackWeights(op, sets_[set]));
  }
  return ready;
}

absl::Status Workload::RunOnce(const Operator& op) const {
  const Tensors& tensors = sets_.front();
  HALOCONV_ASSIGN_OR_RETURN(const Ready ready, Prepare(op, 1));
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (!op.operands()[i].is_output()) continue;
    tensors[i].Poison();
    HALOCONV_RETURN_IF_ERROR(tensors[i].Upload());
  }
  HALOCONV_RETURN_IF_ERROR(ready.Run(op, 0, nullptr));
  HALOCONV_RETURN_IF_ERROR(op.device().Synchronize());
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (!op.operands()[i].is_output()) continue;
    HALOCONV_RETURN_IF_ERROR(tensors[i].Download());
    HALOCONV_RETURN_IF_ERROR(CheckAllWritten(tensors[i], op.operands()[i]));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::optional<double>> Workload::Check(const Operator& op) const {
  HALOCONV_RETURN_IF_ERROR(RunOnce(op));
  HALOCONV_ASSIGN_OR_RETURN(const double error, expectation_.Compare());
  return op.plan().problem().Is<ConvProblem>() ? std::optional(error) : std::nullopt;
}

absl::StatusOr<double> Workload::Time(const Operator& op) const {
  constexpr double kCpuMicroseconds = 1e5;
  HALOCONV_ASSIGN_OR_RETURN(const Ready ready, Prepare(op, sets_.size()));
  const bool on_cpu = op.device().dlpack().device_type == kDLCPU;
  const size_t runs = on_cpu ? 1 : std::max<size_t>(sets_.size(), 2);
  const auto work = [&](void* stream) {
    for (size_t run = 0; run < runs; ++run) {
      HALOCONV_RETURN_IF_ERROR(ready.Run(op, run % sets_.size(), stream));
    }
    return absl::OkStatus();
  };
  HALOCONV_ASSIGN_OR_RETURN(std::vector<double> times, op.device().Time(on_cpu ? 1 : 6, work));
  if (on_cpu) {
    const double count = std::clamp(kCpuMicroseconds / times.front(), 3.0, 200.0);
    HALOCONV_ASSIGN_OR_RETURN(times, op.device().Time(static_cast<int>(count), work));
  } else {
    times.erase(times.begin());
  }
  return Median(times) / static_cast<double>(runs);
}

}  // namespace haloconv
