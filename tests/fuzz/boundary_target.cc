// Both sides of the C boundary. A binary Plan goes to the built-in kernels' tables without the
// core's checks, and a Script in text says what a plugin replies to the core.
#include <algorithm>
#include <cstdlib>

#include "ops/plugin.h"
#include "ops/reply.h"
#include "tests/fuzz/plans.h"
#include "tests/fuzz/script.pb.h"
#include "tests/fuzz/target.h"
#include "tools/conformance/mirrored_tensor.h"

namespace haloconv::fuzz {
namespace {

bool CallBuiltInTables(const Plan& plan) {
  for (const OperatorEntry& op : SharedRegistry().catalog().operators) {
    op.Describe(plan.operator_name(), plan.problem().value()).IgnoreError();
    op.Canonicalize(plan.problem().value()).IgnoreError();
  }
  return Prepare(plan).ok();
}

// The tables' functions have no closure.
Script script;
int calls = 0;

template <class Table>
size_t ScriptedSize(int place) {
  const size_t missing = place < script.missing_bytes_size() ? script.missing_bytes(place) : 0;
  return sizeof(Table) - std::min(missing, sizeof(Table));
}

bool Answers(HaloconvReply* reply) {
  if (++calls == script.failing_call()) reply->error(reply, script.error_code(), nullptr);
  return calls != script.failing_call() && calls != script.silent_call();
}

void Describe(const char* /*name*/, HaloconvBytes /*problem*/, HaloconvReply* reply) {
  if (Answers(reply)) reply->message(reply, ToBytes(script.signature().SerializeAsString()));
}

void List(HaloconvReply* reply) {
  if (Answers(reply)) reply->message(reply, ToBytes(script.devices().SerializeAsString()));
}

void Propose(const HaloconvQuery* /*query*/, HaloconvReply* reply) {
  const HaloconvProposal proposal{
      ScriptedSize<HaloconvProposal>(4), {}, script.microseconds(), script.workspace_bytes(), "x"};
  if (Answers(reply)) reply->proposal(reply, &proposal);
}

void PrepareScript(HaloconvBytes, HaloconvBytes, HaloconvBytes, HaloconvReply* reply) {
  const Dims grid(script.grid());
  const HaloconvPrepared prepared{.size = ScriptedSize<HaloconvPrepared>(5),
                                  .workspace_bytes = script.workspace_bytes(),
                                  .prepacked_workspace_bytes = script.workspace_bytes(),
                                  .packed_bytes = script.packed_bytes(),
                                  .packing = "x",
                                  .grid = grid.empty() ? nullptr : grid.data(),
                                  .grid_rank = script.grid_rank()};
  if (Answers(reply)) reply->prepared(reply, &prepared);
}

void Work(const void* /*handle*/, const HaloconvCall* /*call*/, HaloconvReply* reply) {
  Answers(reply);
}

void* Allocate(int32_t /*index*/, int64_t bytes, HaloconvReply* reply) {
  return Answers(reply) ? std::aligned_alloc(256, (bytes | 255) + 1) : nullptr;
}

bool RunOperator(const Operator& op) {
  for (const Operand& operand : op.operands()) operand.Touched(op.full_window());
  if (!IsSmall(op)) return true;
  const absl::StatusOr<Tensors> tensors = CreateTensors(op.device(), op.operands(), 0);
  const absl::StatusOr<Buffer> workspace = op.device().Allocate(op.workspace_bytes());
  if (!tensors.ok() || !workspace.ok()) return false;
  Require(std::ranges::all_of(*tensors, [](auto& tensor) { return tensor.Upload().ok(); }));
  PackWeights(op, *tensors).IgnoreError();
  Window window{op.full_window()};
  for (int i = 0; i < op.grid().size(); ++i) {
    window.box.origin[i] = window.box.shape[i] / 2 / op.grid()[i] * op.grid()[i];
    window.box.shape[i] -= window.box.origin[i];
  }
  const Memory memory{workspace->get(), op.workspace_bytes()};
  return op.Run(DeviceViews(*tensors), {.workspace = memory, .window = &window}).ok();
}

bool HostScript() {
  calls = 0;
  const std::string schemas = plugin::internal::SchemaOf<TensorSpec>().files + script.schemas();
  const char* type = "haloconv.TensorSpec";
  const HaloconvOperator op{
      ScriptedSize<HaloconvOperator>(1), "op", nullptr, ToBytes(schemas), type, Describe};
  const HaloconvKernel kernel{ScriptedSize<HaloconvKernel>(2),
                              script.name().c_str(),
                              "op",
                              "kind",
                              {},
                              type,
                              nullptr,
                              Propose,
                              PrepareScript,
                              Work,
                              Work};
  HaloconvDeviceKind kind = (*SharedRegistry().catalog().FindDeviceKind("cpu"))->table;
  kind.size = ScriptedSize<HaloconvDeviceKind>(3);
  kind.name = "kind";
  kind.list = List;
  kind.allocate = Allocate;
  const HaloconvOperator* const operators[] = {&op, nullptr};
  const HaloconvKernel* const kernels[] = {&kernel, nullptr};
  const HaloconvDeviceKind* const kinds[] = {&kind, nullptr};
  const HaloconvPlugin plugin{ScriptedSize<HaloconvPlugin>(0),
                              script.abi_version(),
                              script.name().c_str(),
                              operators,
                              kernels,
                              kinds};

  Registry registry;
  if (!registry.Add(&plugin).ok()) {
    Require(registry.catalog().operators.empty(), "a refused plugin left a trace");
    return false;
  }
  const absl::StatusOr<Device> device = registry.FindDevice("kind");
  if (!device.ok()) return false;
  const absl::StatusOr<Plan> plan = registry.MakePlan("op", TensorSpec(), device->description());
  if (!plan.ok()) return false;
  const absl::StatusOr<Operator> ready = Operator::Create(*plan, registry);
  return ready.ok() && RunOperator(*ready);
}

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  for (const Plan& plan : SamplePlans()) {
    seeds.push_back(plan.SerializeAsString());
    const Signature signature = *(*SharedRegistry().catalog().FindOperator(plan.operator_name()))
                                     ->Describe(plan.operator_name(), plan.problem().value());
    Script sample;
    Require(ParseText("missing_bytes: [0, 0, 0, 0, 0, 0] abi_version: 1 name: 'scripted' "
                      "schemas: '\\020\\001' devices { devices { kind: 'kind' } } microseconds: 1 "
                      "workspace_bytes: 64 packed_bytes: 64 failing_call: 99 silent_call: 99 "
                      "error_code: 3",
                      sample)
                .ok());
    *sample.mutable_signature() = signature;
    sample.mutable_grid()->Resize(signature.window_size(), 2);
    sample.set_grid_rank(signature.window_size());
    seeds.push_back(ToText(sample));
  }
  return seeds;
}

bool Run(std::string_view input) {
  if (ParseText(input, script).ok()) return HostScript();
  Plan plan;
  return plan.ParseFromString(input) && CallBuiltInTables(plan);
}

}  // namespace

const Target kBoundary{"boundary", Seeds, Run};

}  // namespace haloconv::fuzz
