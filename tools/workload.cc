#include "tools/workload.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "ops/conv/reference/host_reference.h"
#include "platform/arithmetic.h"
#include "platform/cpu/threads.h"
#include "tiling/shape_rules.h"
#include "tools/conformance/error_meter.h"

namespace haloconv {
namespace {

absl::StatusOr<double> CompareSample(const Operator& op, const ConvShape& shape,
                                     const Tensors& tensors) {
  constexpr double kSampleOperations = 1e8;
  const ConvPointers pointers = HostPointers(shape, tensors);
  const HostReference reference(shape, pointers);
  const int64_t size = reference.size();
  const double affordable =
      kSampleOperations / std::max(op.operations(), 1.0) * static_cast<double>(size);
  const int64_t count = std::min(size, static_cast<int64_t>(std::clamp(affordable, 64.0, 1e5)));
  Random random(count);
  std::vector<int64_t> numbers(count);
  for (int64_t i = 0; i < count; ++i) {
    // The first and last elements, and any others.
    numbers[i] = count == size || i < count / 8 ? i
                 : i < count / 4                ? size - 1 - (i - count / 8)
                                                : random.Between(0, size - 1);
  }
  std::vector<HostReference::Element> expected(count);
  ParallelFor(count, [&](int64_t i) { expected[i] = reference.Compute(numbers[i]); });
  ErrorMeter meter(ResultDType(shape));
  for (int64_t i = 0; i < count; ++i) {
    const void* data = Destination(shape.pass, pointers, expected[i].in_bias);
    meter.Add(numbers[i], LoadElement(ResultDType(shape), data, expected[i].offset),
              expected[i].sum);
  }
  HALOCONV_RETURN_IF_ERROR(Annotate(meter.status(), "wrong result"));
  return meter.error();
}

}  // namespace

// Repeats a prime number of random values, which no image size lines up with.
void FillWithNoise(absl::Span<std::byte> bytes, DType dtype, double scale, Random& random) {
  constexpr int64_t kDistinctValues = 262147;
  const int64_t count = std::min(kDistinctValues, std::ssize(bytes) / SizeOf(dtype));
  for (int64_t i = 0; i < count; ++i) {
    StoreElement(dtype, bytes.data(), i, scale * (random.Real() + random.Real() + random.Real()));
  }
  const size_t period = kDistinctValues * SizeOf(dtype);
  for (size_t done = period; done < bytes.size(); done += period) {
    std::memcpy(&bytes[done], bytes.data(), std::min(period, bytes.size() - done));
  }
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
  constexpr int64_t kRotatedBytes = 200'000'000;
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
  if (op.device().dlpack().device_type == kDLCPU) return workload;
  for (int64_t sets = std::min<int64_t>(CeilDiv(kRotatedBytes, bytes), 256); sets > 1; --sets) {
    Tensors& replicas = workload.sets_.emplace_back();
    for (const MirroredTensor& tensor : tensors) {
      HALOCONV_ASSIGN_OR_RETURN(MirroredTensor replica, tensor.Replicate());
      replicas.push_back(std::move(replica));
    }
  }
  return workload;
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

absl::StatusOr<std::optional<double>> Workload::Check(const Operator& op) const {
  const Tensors& tensors = sets_.front();
  HALOCONV_ASSIGN_OR_RETURN(const Ready ready, Prepare(op, 1));
  HALOCONV_RETURN_IF_ERROR(ready.Run(op, 0, nullptr));
  HALOCONV_RETURN_IF_ERROR(op.device().Synchronize());
  ConvProblem problem;
  if (!op.plan().problem().UnpackTo(&problem)) return std::nullopt;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (op.operands()[i].is_output()) HALOCONV_RETURN_IF_ERROR(tensors[i].Download());
  }
  HALOCONV_ASSIGN_OR_RETURN(const ConvShape shape, Resolve(problem));
  return CompareSample(op, shape, tensors);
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
  std::ranges::sort(times);
  return times[times.size() / 2] / static_cast<double>(runs);
}

}  // namespace haloconv
