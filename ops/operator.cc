#include "ops/operator.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <vector>

#include "absl/strings/str_join.h"
#include "ops/reply.h"
#include "platform/cpu/threads.h"
#include "platform/overlap.h"
#include "platform/status.h"

namespace haloconv {

struct Operator::State {
  Plan plan;
  Device device;
  HaloconvKernel kernel;
  std::vector<Operand> operands;
  double operations;
  Box full_window;

  std::shared_ptr<void> handle;
  int64_t workspace_bytes = 0;
  int64_t prepacked_workspace_bytes = 0;
  int64_t packed_bytes = 0;
  std::string packing;
  Dims grid;
};

namespace {

constexpr std::array<int64_t, kMaxRank> kZeros = {};

// What a kernel is given. Entries past tensor_count stay uninitialized, to keep Run cheap.
class Call : public HaloconvCall {
 public:
  Call(const RunContext& context, void* packed_weights)
      : HaloconvCall{sizeof(HaloconvCall),   tensors_,       0,   origins_, context.stream,
                     context.workspace.data, packed_weights, Fork},
        context_(context) {}

  // Both must outlive the call.
  void Add(const TensorView& tensor, const int64_t* origin = kZeros.data()) {
    tensors_[tensor_count] = tensor.ToDlpack();
    origins_[tensor_count++] = origin;
  }

 private:
  static void Fork(const HaloconvCall* call, int64_t count, HaloconvTask task, void* closure) {
    const auto body = [&](int64_t index) { task(closure, index); };
    const auto& custom = static_cast<const Call*>(call)->context_.parallel_for;
    custom ? custom(count, body) : ParallelFor(count, body);
  }

  const RunContext& context_;
  DLTensor tensors_[kMaxOperands];
  const int64_t* origins_[kMaxOperands];
};

// The checks that planning would have made.
absl::Status CheckPlan(const Plan& plan, const OperatorEntry& op, const KernelEntry& kernel) {
  if (!op.IsCalled(kernel.operator_name) || kernel.device_kind != plan.device().kind()) {
    return Invalid("kernel ", kernel.name, " runs ", kernel.operator_name, " on ",
                   kernel.device_kind, ", not ", op.name, " on ", plan.device().kind());
  }
  if (TypeOf(plan.tiling()) != kernel.tiling_type) {
    return Invalid("the tiling of ", kernel.name, " must be a ", kernel.tiling_type);
  }
  const std::unique_ptr<google::protobuf::Message> problem(op.problem->New());
  if (TypeOf(plan.problem()) != problem->GetTypeName() ||
      !problem->ParseFromString(plan.problem().value())) {
    return Invalid("the problem of ", op.name, " must be a ", problem->GetTypeName());
  }
  std::vector<std::string_view> features;
  HALOCONV_RETURN_IF_ERROR(ListFeatures(*problem, features));
  return Annotate(kernel.Understands(features), kernel.name);
}

absl::Status CheckPrepared(const HaloconvPrepared& prepared, int window_rank) {
  const auto [least, most] = std::minmax(
      {prepared.workspace_bytes, prepared.prepacked_workspace_bytes, prepared.packed_bytes});
  if (least < 0 || most > int64_t{1} << 56) {
    return Invalid("it asks for ", least < 0 ? least : most, " bytes of memory");
  }
  if (prepared.grid_rank == 0) return absl::OkStatus();
  if (prepared.grid_rank == window_rank && prepared.grid != nullptr &&
      std::ranges::min(absl::MakeConstSpan(prepared.grid, window_rank)) > 0) {
    return absl::OkStatus();
  }
  return Invalid("its grid must have a step above 0 for each of ", window_rank, " window axes");
}

absl::Status CheckMemory(std::string_view name, const Memory& memory, int64_t needed) {
  if (needed == 0) return absl::OkStatus();
  if (memory.data == nullptr || memory.bytes < needed) {
    return Invalid(name, " has ", memory.data == nullptr ? 0 : memory.bytes,
                   " bytes, and the plan needs ", needed);
  }
  if (reinterpret_cast<uintptr_t>(memory.data) % 16 != 0) {
    return Invalid(name, " must be aligned to 16 bytes");
  }
  return absl::OkStatus();
}

absl::Status CheckPacked(const Operator& op, const PackedWeights& packed) {
  if (op.packing().empty() || packed.packing != op.packing()) {
    return Invalid("the weights are packed as '", packed.packing, "', and the plan takes '",
                   op.packing(), "'; plan with PlanOptions::packing");
  }
  if (!SameDevice(packed.device, op.device().dlpack())) {
    return Invalid("the packed weights are on another device than the plan's");
  }
  return CheckMemory("the packed weights' memory", packed.memory, op.packed_bytes());
}

absl::Status CheckWindow(const Operator& op, const Window& window) {
  const Box& box = window.box;
  const Dims& full = op.full_window().shape;
  bool inside = box.origin.size() == full.size() && box.shape.size() == full.size();
  for (int i = 0; inside && i < full.size(); ++i) {
    inside = box.origin[i] >= 0 && box.shape[i] >= 0 && box.shape[i] <= full[i] - box.origin[i];
  }
  if (!inside) {
    return Invalid("the window ", box.shape, " from ", absl::StrJoin(box.origin, ","),
                   " is not inside ", full);
  }
  if (op.grid().empty() && box != op.full_window()) {
    return Invalid("kernel ", op.plan().kernel(), " takes only the full window");
  }
  if (!window.origins.empty() && window.origins.size() != op.operands().size()) {
    return Invalid("a window has one origin per operand, or none");
  }
  return absl::OkStatus();
}

bool IsIgnored(const Operand& operand, const RunContext& context) {
  return context.packed != nullptr && operand.role == Signature::WEIGHTS;
}

bool IsSameView(const TensorView& a, const TensorView& b) {
  if (a.data != b.data || a.dtype != b.dtype || a.shape != b.shape) return false;
  for (int i = 0; i < a.shape.size(); ++i) {
    if (a.shape[i] > 1 && a.strides[i] != b.strides[i]) return false;
  }
  return true;
}

// Nothing that the kernel writes may overlap anything else.
absl::Status CheckOverlap(const Operator& op, absl::Span<const TensorView> tensors,
                          const RunContext& context) {
  const absl::Span<const Operand> operands = op.operands();
  const int64_t workspace_bytes = op.workspace_bytes(context.packed != nullptr);
  const TensorView workspace{context.workspace.data, DType::kUnknown, {workspace_bytes}, {1}};
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (IsIgnored(operands[i], context)) continue;
    if (workspace_bytes > 0 && MayOverlap(tensors[i], workspace)) {
      return Invalid(operands[i].name, " overlaps the workspace");
    }
    if (!operands[i].is_output()) continue;
    if (MayOverlapItself(tensors[i].shape, tensors[i].strides)) {
      return Invalid(operands[i].name, " overlaps itself");
    }
    for (size_t j = 0; j < tensors.size(); ++j) {
      if (j == i || IsIgnored(operands[j], context) || !MayOverlap(tensors[i], tensors[j]))
        continue;
      if (operands[j].may_be_output && IsSameView(tensors[i], tensors[j])) continue;
      return Invalid(operands[i].name, " overlaps ", operands[j].name,
                     operands[j].may_be_output ? ", and is not the very same view" : "");
    }
  }
  return absl::OkStatus();
}

struct Parts {
  std::array<TensorView, kMaxOperands> tensors;
  std::array<Dims, kMaxOperands> origins;
};

// Cuts each tensor down to what the window touches.
absl::Status CropToWindow(const Operator& op, absl::Span<const TensorView> tensors,
                          const RunContext& context, Parts& parts) {
  const Window& window = *context.window;
  HALOCONV_RETURN_IF_ERROR(CheckWindow(op, window));
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Operand& operand = op.operands()[i];
    if (IsIgnored(operand, context)) continue;
    const bool whole = window.origins.empty() || window.origins[i].empty();
    const Dims origin = whole ? Dims::Filled(operand.shape.size(), 0) : window.origins[i];
    Box box = operand.Touched(window.box);
    HALOCONV_RETURN_IF_ERROR(operand.CheckPart(tensors[i], op.device().dlpack(), origin, box));
    parts.origins[i] = box.origin;
    for (int d = 0; d < origin.size(); ++d) box.origin[d] -= origin[d];
    parts.tensors[i] = tensors[i].Crop(box);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Operator> Operator::Create(const Plan& plan, const Registry& registry) {
  if (plan.format_version() != kPlanFormatVersion) {
    return Invalid("the plan has format_version ", plan.format_version(),
                   ", and this library reads version ", kPlanFormatVersion);
  }
  const Catalog& catalog = registry.catalog();
  HALOCONV_ASSIGN_OR_RETURN(const OperatorEntry* op, catalog.FindOperator(plan.operator_name()));
  HALOCONV_ASSIGN_OR_RETURN(const KernelEntry* kernel, catalog.FindKernel(plan.kernel()));
  HALOCONV_RETURN_IF_ERROR(CheckPlan(plan, *op, *kernel));
  HALOCONV_ASSIGN_OR_RETURN(const Signature signature,
                            op->Describe(plan.operator_name(), plan.problem().value()));
  HALOCONV_ASSIGN_OR_RETURN(std::vector<Operand> operands, ReadOperands(signature));
  HALOCONV_ASSIGN_OR_RETURN(Device device, registry.FindDevice(absl::StrCat(
                                               plan.device().kind(), ":", plan.device().index())));

  auto state =
      std::make_shared<State>(plan, std::move(device), kernel->table, std::move(operands),
                              signature.operations(), Box::Whole(Dims(signature.window())));
  absl::Status answer = absl::InternalError("prepare gave no answer");
  const auto keep = [&](const HaloconvPrepared& prepared) {
    state->handle.reset(prepared.handle, [destroy = kernel->table.destroy](void* handle) {
      if (destroy != nullptr) destroy(handle);
    });
    answer = CheckPrepared(prepared, signature.window_size());
    if (!answer.ok()) return;
    state->workspace_bytes = prepared.workspace_bytes;
    state->prepacked_workspace_bytes = prepared.prepacked_workspace_bytes;
    state->packed_bytes = prepared.packed_bytes;
    if (kernel->table.pack != nullptr) state->packing = ToView(prepared.packing);
    state->grid = Dims(absl::MakeConstSpan(prepared.grid, prepared.grid_rank));
  };
  Reply reply;
  reply.on_prepared.emplace(keep);
  kernel->table.prepare(ToBytes(plan.problem().value()), ToBytes(plan.device().SerializeAsString()),
                        ToBytes(plan.tiling().value()), &reply);
  reply.status.Update(answer);
  HALOCONV_RETURN_IF_ERROR(Annotate(reply.status, kernel->name));
  return Operator(std::move(state));
}

const Plan& Operator::plan() const { return state_->plan; }
const Device& Operator::device() const { return state_->device; }
absl::Span<const Operand> Operator::operands() const { return state_->operands; }
double Operator::operations() const { return state_->operations; }
int64_t Operator::packed_bytes() const { return state_->packed_bytes; }
const std::string& Operator::packing() const { return state_->packing; }
const Box& Operator::full_window() const { return state_->full_window; }
const Dims& Operator::grid() const { return state_->grid; }

int64_t Operator::workspace_bytes(bool prepacked) const {
  return prepacked ? state_->prepacked_workspace_bytes : state_->workspace_bytes;
}

absl::StatusOr<PackedWeights> Operator::Pack(absl::Span<const TensorView> weights,
                                             const RunContext& context, Memory memory) const {
  if (packing().empty()) return Invalid("kernel ", plan().kernel(), " packs no weights here");
  const auto expected = std::ranges::count(operands(), Signature::WEIGHTS, &Operand::role);
  if (std::ssize(weights) != expected) {
    return Invalid("Pack takes ", expected, " weight tensors, not ", weights.size());
  }
  PackedWeights packed{memory, device().dlpack(), packing()};
  if (memory.data == nullptr) {
    HALOCONV_ASSIGN_OR_RETURN(packed.owner, device().Allocate(packed_bytes()));
    packed.memory = {packed.owner.get(), packed_bytes()};
  }
  HALOCONV_RETURN_IF_ERROR(CheckPacked(*this, packed));

  Call call(context, packed.memory.data);
  for (const Operand& operand : operands()) {
    if (operand.role != Signature::WEIGHTS) continue;
    const TensorView& tensor = weights[call.tensor_count];
    HALOCONV_RETURN_IF_ERROR(operand.CheckWhole(tensor, packed.device));
    call.Add(tensor);
  }
  Reply reply;
  state_->kernel.pack(state_->handle.get(), &call, &reply);
  HALOCONV_RETURN_IF_ERROR(reply.status);
  return packed;
}

absl::Status Operator::Run(absl::Span<const TensorView> tensors, const RunContext& context) const {
  const absl::Span<const Operand> expected = operands();
  if (tensors.size() != expected.size()) {
    const auto format = [](std::string* out, const Operand& operand) { *out += operand.name; };
    return Invalid("the plan takes ", expected.size(), " tensors (",
                   absl::StrJoin(expected, ", ", format), "), not ", tensors.size());
  }
  const bool prepacked = context.packed != nullptr;
  if (prepacked) HALOCONV_RETURN_IF_ERROR(CheckPacked(*this, *context.packed));
  HALOCONV_RETURN_IF_ERROR(
      CheckMemory("the workspace", context.workspace, workspace_bytes(prepacked)));

  const auto launch = [&](absl::Span<const TensorView> views, const Dims* origins) {
    HALOCONV_RETURN_IF_ERROR(CheckOverlap(*this, views, context));
    Call call(context, prepacked ? context.packed->memory.data : nullptr);
    bool writes = false;
    for (size_t i = 0; i < views.size(); ++i) {
      static const TensorView absent;
      call.Add(IsIgnored(expected[i], context) ? absent : views[i],
               origins == nullptr ? kZeros.data() : origins[i].data());
      writes |= expected[i].is_output() && !views[i].empty();
    }
    Reply reply;
    if (writes) state_->kernel.run(state_->handle.get(), &call, &reply);
    return reply.status;
  };

  if (context.window != nullptr) {
    Parts parts;
    HALOCONV_RETURN_IF_ERROR(CropToWindow(*this, tensors, context, parts));
    return launch({parts.tensors.data(), tensors.size()}, parts.origins.data());
  }
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (IsIgnored(expected[i], context)) continue;
    HALOCONV_RETURN_IF_ERROR(expected[i].CheckWhole(tensors[i], device().dlpack()));
  }
  return launch(tensors, nullptr);
}

}  // namespace haloconv
