// Operators over any DLPack array.
#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "nanobind/ndarray.h"
#include "nanobind/stl/filesystem.h"
#include "nanobind/stl/optional.h"
#include "nanobind/stl/pair.h"
#include "nanobind/stl/string.h"
#include "nanobind/stl/vector.h"
#include "platform/overlap.h"
#include "python/native/bindings.h"
#include "python/native/conversions.h"
#include "python/native/halos.h"
#include "python/native/layer.h"

namespace haloconv::python {
namespace {

using nb::literals::operator""_a;

// The capsule stays unconsumed, so it frees the tensor when this lets go of it.
struct View {
  explicit View(const nb::capsule& owner) : capsule(owner) {
    if (PyCapsule_IsValid(owner.ptr(), "dltensor_versioned") != 0) {
      const auto& managed = *static_cast<DLManagedTensorVersioned*>(owner.data());
      if (managed.version.major != DLPACK_MAJOR_VERSION) Must(Invalid("unknown DLPack version"));
      tensor = TensorView::FromDlpack(managed.dl_tensor);
      writable =
          (managed.flags & (DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED)) == 0;
    } else {
      tensor =
          TensorView::FromDlpack(static_cast<DLManagedTensor*>(owner.data("dltensor"))->dl_tensor);
    }
  }

  nb::capsule capsule;
  TensorView tensor;
  bool writable = true;
};

std::optional<TensorView> TensorOf(const View* view) {
  return view == nullptr ? std::nullopt : std::optional(view->tensor);
}

auto TensorsOf(const nb::tuple& views) {
  decltype(Layer::arrays) tensors;
  for (int i = 0; i < kFusedArrays; ++i) {
    const nb::object view = views[i];
    if (!view.is_none()) tensors[i] = nb::cast<const View&>(view).tensor;
  }
  return tensors;
}

Memory MemoryOf(const View* bytes) {
  return bytes == nullptr ? Memory() : Memory{bytes->tensor.data, bytes->tensor.shape[0]};
}

void* StreamOf(uintptr_t stream) { return std::bit_cast<void*>(stream); }

// Where the parts of the input and of the output that a call is given lie in the whole.
struct Origins {
  Dims input;
  Dims output;
};

Dims WithoutChannels(const Dims& dims) {
  Dims rest;
  for (int i = 0; i < dims.size(); ++i) {
    if (i != 1) rest.push_back(dims[i]);
  }
  return rest;
}

void Run(const Operator& op, const std::vector<const View*>& views, const View* workspace,
         uintptr_t stream, const PackedWeights* packed, const Origins* part) {
  std::vector<TensorView> tensors;
  tensors.reserve(views.size());
  for (const View* view : views) tensors.push_back(view->tensor);
  if (!views.back()->writable) Must(Invalid("out is read-only"));
  RunContext context{
      .stream = StreamOf(stream), .workspace = MemoryOf(workspace), .packed = packed};
  std::vector<Dims> origins;
  Window window;
  if (part != nullptr) {
    origins.resize(tensors.size());
    origins.front() = part->input;
    origins.back() = part->output;
    window = {{WithoutChannels(part->output), WithoutChannels(tensors.back().shape)}, origins};
    context.window = &window;
  }
  Must(WithoutGil([&] { return op.Run(tensors, context); }));
}

// Only for planning.
View Resized(View view, nb::handle shape) {
  view.tensor = TensorView::ChannelsLast(nullptr, view.tensor.dtype, ToDims(shape, "a shape"),
                                         view.tensor.device);
  return view;
}

void CheckApart(const View& out, const View& input) {
  if (MayOverlapItself(out.tensor.shape, out.tensor.strides)) Must(Invalid("out overlaps itself"));
  if (MayOverlap(out.tensor, input.tensor)) Must(Invalid("out overlaps the input"));
}

PackedWeights Pack(const Operator& op, const View& weight, const View* zero_points,
                   uintptr_t stream) {
  std::vector<TensorView> weights = {weight.tensor};
  if (zero_points != nullptr) weights.push_back(zero_points->tensor);
  return Must(WithoutGil([&]() -> absl::StatusOr<PackedWeights> {
    HALOCONV_ASSIGN_OR_RETURN(PackedWeights packed, op.Pack(weights, {.stream = StreamOf(stream)}));
    // They may be used on any stream.
    HALOCONV_RETURN_IF_ERROR(op.device().Synchronize());
    return packed;
  }));
}

// For libraries whose arrays cannot be written in place.
nb::ndarray<nb::array_api> Allocate(const Operator& op, const Operand& operand) {
  auto buffer = std::make_unique<Buffer>(Must(
      op.device().Allocate(Offsets(operand.shape, operand.strides).end * SizeOf(operand.dtype))));
  void* data = buffer->get();
  const nb::capsule owner(buffer.release(),
                          [](void* owned) noexcept { delete static_cast<Buffer*>(owned); });
  const std::vector<size_t> shape(operand.shape.begin(), operand.shape.end());
  const DLDataType dtype = ToDlpack(operand.dtype);
  const DLDevice device = op.device().dlpack();
  return {data,
          shape.size(),
          shape.data(),
          owner,
          operand.strides.data(),
          {dtype.code, dtype.bits, dtype.lanes},
          device.device_type,
          device.device_id};
}

void BindOperator(nb::module_& module) {
  const auto output = [](const Operator& op) -> const Operand& {
    const Operand& last = op.operands().back();
    return last.name == "bias_gradient" ? op.operands()[2] : last;
  };
  nb::class_<Operand>(module, "Operand")
      .def_prop_ro("shape", [](const Operand& operand) { return ToTuple(operand.shape); })
      .def_prop_ro("strides", [](const Operand& operand) { return ToTuple(operand.strides); })
      .def_prop_ro("dtype",
                   [](const Operand& operand) { return std::string(Name(operand.dtype)); });
  nb::class_<Operator>(module, "Operator")
      .def_prop_ro("kernel", [](const Operator& op) { return op.plan().kernel(); })
      .def_prop_ro("text", [](const Operator& op) { return ToText(op.plan()); })
      .def_prop_ro("output_shape", [=](const Operator& op) { return ToTuple(output(op).shape); })
      .def_prop_ro(
          "outputs",
          [](const Operator& op) {
            return std::vector(std::ranges::find_if(op.operands(), &Operand::is_output),
                               op.operands().end());
          },
          nb::rv_policy::move)
      .def_prop_ro("has_weight_zero_points",
                   [](const Operator& op) {
                     return std::ranges::count(op.operands(), Signature::WEIGHTS, &Operand::role) >
                            1;
                   })
      .def_prop_ro("grid", [](const Operator& op) { return ToTuple(op.grid()); })
      .def(
          "input_range",
          [](const Operator& op, int dimension, int64_t begin, int64_t end) {
            return Halos(op.operands().front(), op.full_window()).InputRange(dimension, begin, end);
          })
      .def("workspace_bytes", &Operator::workspace_bytes)
      .def("allocate", Allocate)
      .def("allocate_bytes",
           [](const Operator& op, int64_t bytes) {
             return Allocate(op, {.shape = {bytes}, .strides = {1}});
           })
      .def("synchronize",
           [](const Operator& op) { Must(WithoutGil([&] { return op.device().Synchronize(); })); })
      .def("save", [](const Operator& op,
                      const std::filesystem::path& path) { Must(SavePlan(op.plan(), path)); })
      .def("pack", Pack, "weight"_a, "zero_points"_a.none(), "stream"_a)
      .def("run", Run, "tensors"_a, "workspace"_a.none(), "stream"_a, "packed"_a.none(),
           "window"_a.none());
  module.def("load", [](const std::filesystem::path& path) {
    return Must(Operator::Create(Must(LoadPlan(path))));
  });
}

}  // namespace

void BindArrays(nb::module_& module) {
  nb::class_<View>(module, "View")
      .def(nb::init<const nb::capsule&>())
      .def("resized", Resized)
      .def("for_each_sample", [](View view, const View& input) {
        view.tensor = ForEachSample(view.tensor, input.tensor);
        return view;
      });
  nb::class_<Origins>(module, "Window").def(nb::new_([](nb::handle input, nb::handle output) {
    return Origins{ToDims(input, "an origin"), ToDims(output, "an origin")};
  }));
  module.def("check_apart", CheckApart);
  const nb::class_<PackedWeights> opaque(module, "PackedWeights");
  BindOperator(module);
  module.def("find_statistics",
             [](const View& input) { return Must(FindStatistics({.input = input.tensor})); });
  module.def(
      "find_normalize",
      [](const View& input, const nb::tuple& arrays, const View* out, const FusedNumbers* fusion,
         bool channels_first) {
        return Must(FindNormalize({.input = input.tensor,
                                   .output = TensorOf(out),
                                   .channels_first = channels_first,
                                   .fusion = fusion,
                                   .arrays = TensorsOf(arrays)}));
      },
      "input"_a, "arrays"_a, "out"_a.none(), "fusion"_a.none(), "channels_first"_a);
  module.def(
      "find",
      [](const View& input, const View& weight, const View* bias, const nb::tuple& arrays,
         const View* out, const FusedNumbers* fusion, nb::handle stride, nb::handle padding,
         nb::handle padding_after, bool same, nb::handle dilation, int64_t groups, bool ceil_mode,
         bool transposed, nb::handle output_padding, bool batch_invariant, bool direct_sum,
         bool allow_tf32, bool channels_first, int threads, const std::vector<std::string>& kernels,
         std::optional<int64_t> workspace_limit, bool prepacked) {
        const Layer layer{
            .input = input.tensor,
            .weight = weight.tensor,
            .bias = TensorOf(bias),
            .output = TensorOf(out),
            .arguments = {ToDims(stride, "stride"), ToDims(padding, "padding"),
                          ToDims(padding_after, "padding"), ToDims(dilation, "dilation"), groups,
                          same, ceil_mode, transposed, ToDims(output_padding, "output_padding"),
                          batch_invariant, direct_sum, allow_tf32},
            .channels_first = channels_first,
            .threads = threads,
            .fusion = fusion,
            .arrays = TensorsOf(arrays)};
        return Must(FindOperator(
            layer, {.allow = kernels,
                    .workspace_limit = workspace_limit.value_or(kDefaultWorkspaceLimit),
                    .prepacked = prepacked}));
      },
      "input"_a, "weight"_a, "bias"_a.none(), "arrays"_a, "out"_a.none(), "fusion"_a.none(),
      "stride"_a, "padding"_a, "padding_after"_a, "same"_a, "dilation"_a, "groups"_a, "ceil_mode"_a,
      "transposed"_a, "output_padding"_a, "batch_invariant"_a, "direct_sum"_a, "allow_tf32"_a,
      "channels_first"_a, "threads"_a, "kernels"_a, "workspace_limit"_a.none(), "prepacked"_a);
}

}  // namespace haloconv::python
