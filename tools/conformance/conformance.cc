#include "tools/conformance/conformance.h"

#include <memory>
#include <set>

#include "tiling/shape_rules.h"
#include "tools/conformance/trial.h"

namespace haloconv {
namespace {

constexpr int kDrawsPerProblem = 2000;
constexpr int kEditsPerProblem = 24;
constexpr int kFullyTriedTilings = 3;

class ProblemCheck {
 public:
  ProblemCheck(const Registry& registry, const std::vector<Proposal>& proposals, Random& random,
               ConformanceReport& report)
      : registry_(registry), proposals_(proposals), random_(random), report_(report) {}

  absl::Status Run(const ConvProblem& problem, Data exact_data) {
    HALOCONV_ASSIGN_OR_RETURN(const ConvShape shape, Resolve(problem));
    HALOCONV_ASSIGN_OR_RETURN(const Operator best, Create(proposals_.front().plan));
    HALOCONV_ASSIGN_OR_RETURN(Trial exact, Trial::Create(best, shape, exact_data, random_));
    for (const Proposal& proposal : proposals_) {
      HALOCONV_ASSIGN_OR_RETURN(const Operator op, Create(proposal.plan));
      if (op.workspace_bytes() > proposal.workspace_bytes) {
        return Blame(absl::InternalError("it needs more workspace than it proposed"), op.plan());
      }
      HALOCONV_RETURN_IF_ERROR(Try(exact, op, random_.OneIn(8)));
    }
    for (int i = 0; i < kEditsPerProblem; ++i) HALOCONV_RETURN_IF_ERROR(TryEdit(exact));
    report_.tilings += std::ssize(proposals_);

    for (Data data : {Data::kRandom, Data::kNonFinite}) {
      HALOCONV_ASSIGN_OR_RETURN(Trial trial, Trial::Create(best, shape, data, random_));
      for (int i = 0; i < kFullyTriedTilings && i < std::ssize(proposals_); ++i) {
        HALOCONV_ASSIGN_OR_RETURN(const Operator op, i == 0 ? best : Create(AnyPlan()));
        HALOCONV_RETURN_IF_ERROR(Try(trial, op, data == Data::kRandom));
      }
    }
    return absl::OkStatus();
  }

 private:
  const Plan& AnyPlan() { return proposals_[random_.Between(0, std::ssize(proposals_) - 1)].plan; }

  absl::Status Blame(const absl::Status& status, const Plan& plan) const {
    if (status.ok()) return status;
    return {status.code(), absl::StrCat(status.message(), "\n", ToText(plan, registry_))};
  }

  absl::StatusOr<Operator> Create(const Plan& plan) const {
    absl::StatusOr<Operator> op = Operator::Create(plan, registry_);
    HALOCONV_RETURN_IF_ERROR(Blame(Annotate(op.status(), "it refused its own proposal"), plan));
    return op;
  }

  absl::Status Try(Trial& trial, const Operator& op, bool every_way) {
    absl::Status status = trial.RunWhole(op);
    if (status.ok() && every_way) status = trial.RunPrepacked(op);
    if (status.ok()) status = trial.RunOverResidual(op);
    if (status.ok() && every_way) status = trial.RunInWindows(op, random_);
    return Blame(status, op.plan());
  }

  absl::Status TryEdit(Trial& trial) {
    Plan plan = AnyPlan();
    const Catalog& catalog = registry_.catalog();
    HALOCONV_ASSIGN_OR_RETURN(const KernelEntry* kernel, catalog.FindKernel(plan.kernel()));
    const google::protobuf::Message* type = catalog.FindMessage(kernel->tiling_type);
    if (type == nullptr) return Invalid("no plugin defines ", kernel->tiling_type);
    const std::unique_ptr<google::protobuf::Message> tiling(type->New());
    if (!plan.tiling().UnpackTo(tiling.get())) return Invalid("it proposed a damaged tiling");
    for (int64_t edits = random_.Between(1, 2); edits > 0; --edits) EditSomeField(random_, *tiling);
    if (tiling->SerializeAsString() == plan.tiling().value()) return absl::OkStatus();
    plan.mutable_tiling()->PackFrom(*tiling);

    const absl::StatusOr<Operator> op = Operator::Create(plan, registry_);
    if (!op.ok()) {
      return absl::IsInternal(op.status()) ? Blame(op.status(), plan) : absl::OkStatus();
    }
    ++report_.tilings;
    ++report_.edited_tilings;
    return Try(trial, *op, random_.OneIn(4));
  }

  const Registry& registry_;
  const std::vector<Proposal>& proposals_;
  Random& random_;
  ConformanceReport& report_;
};

bool Understands(const Registry& registry, const std::string& kernel, const char* feature) {
  const absl::StatusOr<const KernelEntry*> entry = registry.catalog().FindKernel(kernel);
  return entry.ok() && (*entry)->understood.contains(feature);
}

// A kernel owns up to transforming its input by understanding `direct_sum` and declining it.
bool Transforms(const Registry& registry, const std::string& kernel, ConvProblem problem,
                const Device& device) {
  if (!Understands(registry, kernel, "haloconv.ConvProblem.direct_sum")) return false;
  problem.set_direct_sum(true);
  return !registry.MakePlan("conv", problem, device.description(), {.allow = {kernel}}).ok();
}

}  // namespace

std::vector<std::string> ConvKernels(const Registry& registry, const Device& device) {
  std::vector<std::string> names;
  const absl::StatusOr<const OperatorEntry*> conv = registry.catalog().FindOperator("conv");
  for (const KernelEntry& kernel : registry.catalog().kernels) {
    if (conv.ok() && (*conv)->IsCalled(kernel.operator_name) &&
        kernel.device_kind == device.description().kind()) {
      names.push_back(kernel.name);
    }
  }
  return names;
}

absl::StatusOr<ConformanceReport> CheckKernel(const Registry& registry, const std::string& kernel,
                                              const Device& device,
                                              const ConformanceOptions& options) {
  Random random(options.seed);
  ConformanceReport report;
  std::set<std::string> reasons;
  const DrawnFeatures features{Understands(registry, kernel, "haloconv.ConvProblem.epilogue"),
                               Understands(registry, kernel, "haloconv.ConvProblem.allow_tf32"),
                               Understands(registry, kernel, "haloconv.ConvProblem.normalization")};
  for (int64_t declined = 0; report.problems < options.problems && declined < kDrawsPerProblem;) {
    const ConvProblem problem = DrawProblem(random, options.multiply_adds, features);
    HALOCONV_ASSIGN_OR_RETURN(const Explanation explanation,
                              registry.Explain("conv", problem, device.description(),
                                               {.allow = {kernel}}, Candidates::kAll));
    declined = explanation.proposals.empty() ? declined + 1 : 0;
    for (const Explanation::Declined& entry : explanation.declined) {
      if (entry.kernel == kernel && reasons.size() < 2) reasons.insert(entry.reason);
    }
    if (declined > 0) continue;
    const bool rounds = options.round_results || Transforms(registry, kernel, problem, device);
    const Data exact = rounds ? Data::kRoundedIntegers : Data::kIntegers;
    HALOCONV_RETURN_IF_ERROR(Annotate(
        ProblemCheck(registry, explanation.proposals, random, report).Run(problem, exact), kernel));
    ++report.problems;
    if (options.progress) options.progress(report.problems);
  }
  if (report.problems == 0) {
    const std::string message =
        absl::StrCat(kernel, " declined all ", kDrawsPerProblem, " problems that were drawn");
    return reasons.size() == 1
               ? absl::UnavailableError(absl::StrCat(message, ": ", *reasons.begin()))
               : absl::FailedPreconditionError(message);
  }
  return report;
}

}  // namespace haloconv
