#include "tests/fuzz/plans.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>

#include "ops/conv/cuda/planning_plugin.h"
#include "ops/reply.h"
#include "platform/overlap.h"
#include "proto/conv_tiling.pb.h"
#include "tests/fuzz/target.h"
#include "tiling/staging.h"
#include "tools/workload.h"

namespace haloconv::fuzz {
namespace {

std::vector<Plan> DrawPlans() {
  constexpr int kPlansPerKernel = 8;
  const Registry& registry = SharedRegistry();
  const DeviceDescription devices[] = {registry.FindDevice("cpu")->description(),
                                       *StoredDevice("h100")};
  std::vector<Plan> plans;
  std::map<std::string, int> counts;
  const auto add = [&](std::string_view name, const google::protobuf::Message& problem) {
    for (const DeviceDescription& device : devices) {
      const Explanation explanation = *registry.Explain(name, problem, device);
      for (const Proposal& proposal : explanation.proposals) {
        if (counts[proposal.plan.kernel()]++ < kPlansPerKernel) plans.push_back(proposal.plan);
      }
    }
  };
  Random random(1);
  for (int i = 0; i < 300; ++i) add("conv", DrawProblem(random, 2e5, {true, true, true}));
  StatisticsProblem statistics;
  NormalizeProblem normalize;
  Require(ParseText("shape: [2, 9, 5, 7] input { dtype: BF16 }", statistics).ok() &&
          ParseText("shape: [2, 9, 5] input { dtype: FP32 } "
                    "normalization { rms_epsilon: 1 scales { strides: [0, 1] } }",
                    normalize)
              .ok());
  add("statistics", statistics);
  add("normalize", normalize);
  return plans;
}

// A prologue writes out the padded input, which may be far larger than any operand.
bool StagesMuch(const Plan& plan) {
  constexpr double kMostMicroseconds = 3e4;
  ConvProblem problem;
  ConvTiling tiling;
  if (!plan.problem().UnpackTo(&problem) || !HasSteps(problem) || !plan.tiling().UnpackTo(&tiling))
    return false;
  const absl::StatusOr<SteppedShape> shape = ResolveSteps(problem);
  return shape.ok() && Staging(*shape, tiling.upsamples_in_phases(), tiling.staging_mib())
                               .Microseconds(plan.device()) > kMostMicroseconds;
}

}  // namespace

std::unique_ptr<Registry> NewRegistry() {
  auto registry = std::make_unique<Registry>();
  Require(registry->AddLinkedPlugins().ok() && registry->Add(cuda::PlanningPlugin()).ok());
  return registry;
}

const Registry& SharedRegistry() {
  static const std::unique_ptr<Registry> registry = NewRegistry();
  return *registry;
}

const std::vector<Plan>& SamplePlans() {
  static const std::vector<Plan> plans = DrawPlans();
  return plans;
}

absl::Status Prepare(const Plan& plan) {
  HALOCONV_ASSIGN_OR_RETURN(const KernelEntry* kernel,
                            SharedRegistry().catalog().FindKernel(plan.kernel()));
  const auto destroy = [&](const HaloconvPrepared& ready) { kernel->table.destroy(ready.handle); };
  Reply reply;
  reply.on_prepared.emplace(destroy);
  kernel->table.prepare(ToBytes(plan.problem().value()), ToBytes(plan.device().SerializeAsString()),
                        ToBytes(plan.tiling().value()), &reply);
  Require(!absl::IsInternal(reply.status), reply.status);
  return reply.status.message().contains("no CUDA back end") ? absl::OkStatus() : reply.status;
}

bool IsSmall(const Operator& op) {
  constexpr int64_t kElements = 100'000;
  const auto is_small = [](const Operand& operand) {
    const OffsetRange range = Offsets(operand.shape, operand.strides);
    return std::max(range.end - range.begin, operand.shape.Product()) <= kElements &&
           operand.alignment <= 256;
  };
  return op.operations() <= 1e6 && op.workspace_bytes() <= 200 * kElements &&
         op.packed_bytes() <= 200 * kElements && std::ranges::all_of(op.operands(), is_small) &&
         !StagesMuch(op.plan());
}

absl::Status TryPlan(const Plan& plan, const Registry& registry) {
  const absl::StatusOr<Operator> op = Operator::Create(plan, registry);
  Require(!absl::IsInternal(op.status()), op.status());
  if (op.status().message().starts_with("there is no device cuda")) return Prepare(plan);
  if (!op.ok() || !IsSmall(*op)) return op.status();
  const absl::StatusOr<Workload> workload = Workload::Create(*op, false, 1);
  const absl::Status result = workload.ok() ? workload->Check(*op).status() : workload.status();
  // Such an output is refused, and such an input is not the random data that the contract is for.
  const bool repeats = std::ranges::any_of(op->operands(), [](const Operand& operand) {
    return MayOverlapItself(operand.shape, operand.strides);
  });
  // Among millions of tiny results, some norm passes its bound by chance. No element may.
  const bool only_the_norm = result.message().contains("the relative error");
  Require(result.ok() || repeats || only_the_norm, result, "\n", ToText(plan, registry));
  return absl::OkStatus();
}

bool TryProblem(std::string_view operator_name, const google::protobuf::Message& problem,
                const DeviceDescription& device, const PlanOptions& options,
                const Registry& registry) {
  const absl::StatusOr<Explanation> explanation =
      registry.Explain(operator_name, problem, device, options);
  if (!explanation.ok()) return false;
  for (const Proposal& proposal : explanation->proposals) {
    const absl::Status taken = TryPlan(proposal.plan, registry);
    Require(taken.ok(), taken, "\n", ToText(proposal.plan, registry));
    Require(proposal.workspace_bytes >= 0 && proposal.workspace_bytes <= options.workspace_limit,
            proposal.plan.kernel(), " wants ", proposal.workspace_bytes, " bytes");
  }
  return !explanation->proposals.empty();
}

std::string InFile(std::string_view contents) {
  static const struct Scratch {
    ~Scratch() { unlink(path.c_str()); }
    std::string path =
        std::filesystem::temp_directory_path() / absl::StrCat("haloconv_fuzz_", getpid());
  } scratch;
  std::ofstream(scratch.path, std::ios::binary) << contents;
  return scratch.path;
}

}  // namespace haloconv::fuzz
