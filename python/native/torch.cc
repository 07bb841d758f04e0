// A whole PyTorch call in one native function. Tensors, the stream and workspace come through
// DLPack's exchange table, so nothing here depends on PyTorch's C++ ABI.
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "nanobind/stl/string.h"
#include "nanobind/stl/vector.h"
#include "python/native/bindings.h"
#include "python/native/conversions.h"
#include "python/native/layer.h"

namespace haloconv::python {
namespace {

// PyTorch's large CPU tensors are fresh memory, whose page faults can take longer than the
// convolution that fills them.
void AdviseHugePages(void* memory, int64_t bytes) {
  constexpr int64_t kHugePage = 2 << 20;
  const auto skip = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(memory) % kHugePage);
  const int64_t whole = (bytes - skip) / kHugePage * kHugePage;
  if (whole > 0) madvise(static_cast<char*>(memory) + skip, whole, MADV_HUGEPAGE);
}

using nb::literals::operator""_a;

// GOMP_parallel, which every OpenMP runtime that PyTorch ships with exports.
using OpenMpParallel = void (*)(void (*body)(void*), void* closure, unsigned threads,
                                unsigned flags);

// A module's packed weights. Empty until its first call.
struct Frozen {
  std::shared_ptr<const PackedWeights> packed;
  int64_t revision = 0;

  // New tuning may prefer a kernel that packs them otherwise.
  std::shared_ptr<const PackedWeights> Current() {
    const int64_t now = Registry::Default().revision();
    if (std::exchange(revision, now) != now) packed = nullptr;
    return packed;
  }
};

using Views = absl::InlinedVector<TensorView, 7>;

class Torch {
 public:
  Torch(const nb::capsule& exchange, uintptr_t parallel, nb::object thread_count,
        nb::object allows_tf32, nb::object new_tensor, std::vector<std::string> untuned)
      : api_(*static_cast<const DLPackExchangeAPI*>(exchange.data("dlpack_exchange_api"))),
        parallel_(std::bit_cast<OpenMpParallel>(parallel)),
        thread_count_(std::move(thread_count)),
        allows_tf32_(std::move(allows_tf32)),
        new_tensor_(std::move(new_tensor)),
        untuned_(std::move(untuned)) {
    if (api_.header.version.major != DLPACK_MAJOR_VERSION) Must(Invalid("unknown DLPack version"));
  }

  nb::object Forward(nb::handle input, nb::handle weight, nb::handle bias,
                     const nb::tuple& geometry, bool only_tuned, Frozen* frozen,
                     const FusedNumbers* fusion) const {
    Layer layer = MakeLayer(input, weight, geometry);
    layer.fusion = fusion;
    if (!bias.is_none()) layer.bias = ViewOf(bias);
    std::shared_ptr<const PackedWeights> packed = frozen == nullptr ? nullptr : frozen->Current();
    absl::StatusOr<Operator> found = absl::CancelledError();
    if (frozen != nullptr) {
      found = FindOperator(layer, {.prepacked = true, .packing = packed ? packed->packing : ""});
    }
    const bool prepacked = found.ok();
    const Operator op = Must(prepacked ? std::move(found) : FindOperator(layer, {}));
    if (only_tuned && IsUntuned(op)) return nb::none();
    if (prepacked && !packed) frozen->packed = packed = Pack(op, layer);

    const nb::object output = NewOutput(input, op.operands().back());
    absl::InlinedVector<TensorView, 4> tensors = {layer.input, layer.weight};
    if (layer.bias) tensors.push_back(*layer.bias);
    tensors.push_back(ViewOf(output));
    Run(op, tensors, layer, prepacked ? packed.get() : nullptr);
    return nb::make_tuple(output, op.plan().kernel());
  }

  nb::list FusedForward(nb::handle input, nb::handle weight, nb::handle bias,
                        const nb::tuple& geometry, const FusedNumbers* fusion,
                        const nb::tuple& arrays) const {
    Layer layer = MakeLayer(input, weight, geometry);
    Views tensors = {layer.input, layer.weight};
    if (!bias.is_none()) tensors.push_back(layer.bias.emplace(ViewOf(bias)));
    AddFusion(fusion, arrays, layer, tensors);
    return RunIntoNew(Must(FindOperator(layer, {})), input, tensors, layer);
  }

  nb::list Normalize(nb::handle input, const FusedNumbers* fusion, const nb::tuple& arrays) const {
    Layer layer = MakeLayer(input);
    Views tensors = {layer.input};
    AddFusion(fusion, arrays, layer, tensors);
    return RunIntoNew(Must(FindNormalize(layer)), input, tensors, layer);
  }

  nb::list Statistics(nb::handle input) const {
    const Layer layer = MakeLayer(input);
    return RunIntoNew(Must(FindStatistics(layer)), input, {layer.input}, layer);
  }

  nb::object InputGradient(nb::handle gradient, nb::handle input, nb::handle weight,
                           const nb::tuple& geometry, bool only_tuned) const {
    Layer layer = MakeLayer(input, weight, geometry);
    layer.pass = ConvProblem::DATA_GRADIENT;
    const TensorView incoming = layer.output.emplace(ViewOf(gradient));
    const Operator op = Must(FindOperator(layer, {}));
    if (only_tuned && IsUntuned(op)) return nb::none();
    nb::object result = NewOutput(input, op.operands().back());
    Run(op, {incoming, layer.weight, ViewOf(result)}, layer, nullptr);
    return result;
  }

  nb::object WeightGradient(nb::handle gradient, nb::handle input, nb::handle weight,
                            const nb::tuple& geometry, bool only_tuned, bool with_bias) const {
    Layer layer = MakeLayer(input, weight, geometry);
    layer.pass = ConvProblem::WEIGHT_GRADIENT;
    layer.bias_gradient = with_bias;
    absl::InlinedVector<TensorView, 4> tensors = {layer.input,
                                                  layer.output.emplace(ViewOf(gradient))};
    if (layer.arguments.transposed) std::swap(tensors[0], tensors[1]);
    const Operator op = Must(FindOperator(layer, {}));
    if (only_tuned && IsUntuned(op)) return nb::none();
    const nb::object weights = NewOutput(weight, op.operands()[2]);
    const nb::object bias = with_bias ? NewOutput(weight, op.operands()[3]) : nb::none();
    tensors.push_back(ViewOf(weights));
    if (with_bias) tensors.push_back(ViewOf(bias));
    Run(op, tensors, layer, nullptr);
    return nb::make_tuple(weights, bias);
  }

  nb::list observers() const { return observers_; }

 private:
  TensorView ViewOf(nb::handle tensor) const {
    DLTensor borrowed;
    if (api_.dltensor_from_py_object_no_sync(tensor.ptr(), &borrowed) != 0) {
      const nb::python_error error;
      Must(Invalid("the tensor has no plain memory: ", nb::str(error.value()).c_str()));
    }
    TensorView view = TensorView::FromDlpack(borrowed);
    if (view.device.device_type == kDLCUDAHost) view.device = kHost;
    return view;
  }

  Layer MakeLayer(nb::handle input) const {
    Layer layer{.input = ViewOf(input)};
    if (layer.input.device.device_type == kDLCPU) layer.threads = nb::cast<int>(thread_count_());
    return layer;
  }

  // See ToArguments for `geometry`.
  Layer MakeLayer(nb::handle input, nb::handle weight, const nb::tuple& geometry) const {
    Layer layer = MakeLayer(input);
    layer.weight = ViewOf(weight);
    layer.arguments = ToArguments(geometry);
    if (layer.input.device.device_type != kDLCPU && layer.input.dtype == DType::kFp32)
      layer.arguments.allow_tf32 = nb::cast<bool>(allows_tf32_());
    return layer;
  }

  void AddFusion(const FusedNumbers* fusion, const nb::tuple& arrays, Layer& layer,
                 Views& tensors) const {
    layer.fusion = fusion;
    for (int i = 0; i < kFusedArrays; ++i) {
      const nb::object array = arrays[i];
      if (array.is_none()) continue;
      const TensorView view = ViewOf(array);
      tensors.push_back(
          layer.arrays[i].emplace(i >= kInputScales ? ForEachSample(view, layer.input) : view));
    }
  }

  // Returns the outputs, in the operator's order.
  nb::list RunIntoNew(const Operator& op, nb::handle like, Views tensors,
                      const Layer& layer) const {
    nb::list outputs;
    for (const Operand& operand : op.operands().subspan(tensors.size())) {
      const nb::object output =
          operand.dtype == layer.input.dtype
              ? NewOutput(like, operand)
              : new_tensor_(like, ToTuple(operand.shape), ToTuple(operand.strides),
                            std::string(Name(operand.dtype)));
      tensors.push_back(ViewOf(output));
      outputs.append(output);
    }
    Run(op, tensors, layer, nullptr);
    return outputs;
  }

  bool IsUntuned(const Operator& op) const {
    return std::ranges::contains(untuned_, op.plan().kernel());
  }

  // Not through the exchange table: a tensor over foreign memory could not be resized, and the
  // caching allocator would ignore its record_stream.
  nb::object NewOutput(nb::handle like, const Operand& operand) const {
    return like.attr(new_empty_strided_)(ToTuple(operand.shape), ToTuple(operand.strides));
  }

  // From PyTorch's allocator, on its current stream.
  Buffer Allocate(DLDevice device, int64_t bytes) const {
    if (bytes == 0) return nullptr;
    DLTensor prototype{.device = device, .ndim = 1, .dtype = {kDLUInt, 8, 1}, .shape = &bytes};
    DLManagedTensorVersioned* tensor = nullptr;
    absl::Status status;
    api_.managed_tensor_allocator(
        &prototype, &tensor, &status, [](void* to, const char*, const char* message) {
          *static_cast<absl::Status*>(to) = absl::ResourceExhaustedError(message);
        });
    Must(status);
    if (device.device_type == kDLCPU) AdviseHugePages(tensor->dl_tensor.data, bytes);
    return {tensor->dl_tensor.data, [tensor](void*) { tensor->deleter(tensor); }};
  }

  RunContext Context(const Layer& layer) const {
    RunContext context;
    const DLDevice device = layer.input.device;
    if (device.device_type != kDLCPU) {
      if (api_.current_work_stream(device.device_type, device.device_id, &context.stream) != 0) {
        throw nb::python_error();
      }
    } else if (parallel_ != nullptr) {
      // PyTorch's own threads spin between its operators, so any others would have to fight them.
      context.parallel_for = [this, threads = layer.threads](
                                 int64_t count, absl::FunctionRef<void(int64_t)> task) {
        std::atomic<int64_t> next = 0;
        auto work = [&] {
          for (int64_t i = next++; i < count; i = next++) task(i);
        };
        if (count == 1 || threads == 1) return work();
        parallel_([](void* closure) { (*static_cast<decltype(work)*>(closure))(); }, &work, threads,
                  0);
      };
    }
    return context;
  }

  std::shared_ptr<const PackedWeights> Pack(const Operator& op, const Layer& layer) const {
    const Buffer memory = Allocate(layer.input.device, op.packed_bytes());
    PackedWeights packed =
        Must(op.Pack({layer.weight}, Context(layer), {memory.get(), op.packed_bytes()}));
    packed.owner = memory;
    // They may be used on any stream.
    Must(op.device().Synchronize());
    return std::make_shared<const PackedWeights>(std::move(packed));
  }

  void Run(const Operator& op, absl::Span<const TensorView> tensors, const Layer& layer,
           const PackedWeights* packed) const {
    const int64_t bytes = op.workspace_bytes(packed != nullptr);
    const Buffer workspace = Allocate(layer.input.device, bytes);
    RunContext context = Context(layer);
    context.workspace = {workspace.get(), bytes};
    context.packed = packed;
    if (layer.input.device.device_type == kDLCPU) {
      AdviseHugePages(tensors.back().data,
                      tensors.back().shape.Product() * SizeOf(tensors.back().dtype));
    }
    Must(WithoutGil([&] { return op.Run(tensors, context); }));
    for (size_t i = 0; i < observers_.size(); ++i) observers_[i](Operator(op), packed != nullptr);
  }

  const DLPackExchangeAPI& api_;
  const OpenMpParallel parallel_;
  const nb::object thread_count_;
  const nb::object allows_tf32_;
  const nb::object new_tensor_;
  const std::vector<std::string> untuned_;
  const nb::list observers_;
  const nb::object new_empty_strided_ = nb::steal(PyUnicode_InternFromString("new_empty_strided"));
};

}  // namespace

void BindTorch(nb::module_& module) {
  nb::class_<Frozen>(module, "Frozen").def(nb::init<>());
  nb::class_<Torch>(module, "Torch")
      .def(nb::init<const nb::capsule&, uintptr_t, nb::object, nb::object, nb::object,
                    std::vector<std::string>>())
      .def("forward", &Torch::Forward, "input"_a, "weight"_a, "bias"_a.none(), "geometry"_a,
           "only_tuned"_a, "frozen"_a.none(), "fusion"_a = nb::none())
      .def("fused_forward", &Torch::FusedForward, "input"_a, "weight"_a, "bias"_a.none(),
           "geometry"_a, "fusion"_a.none(), "arrays"_a)
      .def("normalize", &Torch::Normalize, "input"_a, "fusion"_a.none(), "arrays"_a)
      .def("statistics", &Torch::Statistics)
      .def_prop_ro("observers", &Torch::observers)
      .def("input_gradient", &Torch::InputGradient)
      .def("weight_gradient", &Torch::WeightGradient);
}

}  // namespace haloconv::python
