// Asks an operator's kernels for proposals, ranks them, and puts a tuned choice first.
#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>
#include <ranges>
#include <tuple>
#include <utility>

#include "absl/strings/str_join.h"
#include "ops/operator.h"
#include "ops/registry.h"
#include "ops/reply.h"
#include "ops/text_format.h"
#include "ops/tuning.h"
#include "platform/status.h"

namespace haloconv {
namespace {

constexpr std::string_view kTypePrefix = "type.googleapis.com/";

absl::Status CheckEligible(const KernelEntry& kernel, const DeviceDescription& device,
                           const PlanOptions& options) {
  if (kernel.device_kind != device.kind()) return Decline("it runs on ", kernel.device_kind);
  if (!options.Admits(kernel)) return Decline("the options leave it out");
  return absl::OkStatus();
}

absl::Status CheckProposal(const HaloconvProposal& proposal, const HaloconvQuery& query) {
  if (!std::isfinite(proposal.microseconds)) return Decline("its estimate is not a number");
  if (proposal.workspace_bytes > query.workspace_limit) {
    return Decline("it needs ", proposal.workspace_bytes, " bytes of workspace, over the limit of ",
                   query.workspace_limit);
  }
  const std::string_view packing = ToView(proposal.packing);
  if (query.prepacked != 0 && packing.empty()) return Decline("it takes no packed weights");
  if (query.packing[0] != '\0' && packing != query.packing) {
    return Decline("it does not take weights packed as ", query.packing);
  }
  return absl::OkStatus();
}

// Appends the kernel's proposals, each a copy of `base` with its kernel and tiling.
absl::Status Ask(const KernelEntry& kernel, const HaloconvQuery& query, const Plan& base,
                 std::vector<Proposal>& proposals) {
  const size_t before = proposals.size();
  absl::Status dropped;
  const auto add = [&](const HaloconvProposal& offer) {
    if (absl::Status fit = CheckProposal(offer, query); !fit.ok()) return dropped.Update(fit);
    if (query.all == 0 && proposals.size() > before) {
      if (offer.microseconds >= proposals.back().microseconds) return;
      proposals.pop_back();
    }
    Plan& plan = proposals.emplace_back(base, offer.microseconds, offer.workspace_bytes).plan;
    plan.set_kernel(kernel.name);
    plan.mutable_tiling()->set_type_url(absl::StrCat(kTypePrefix, kernel.tiling_type));
    plan.mutable_tiling()->set_value(ToView(offer.tiling));
  };
  Reply reply;
  reply.on_proposal.emplace(add);
  kernel.table.propose(&query, &reply);
  if (!reply.status.ok()) proposals.resize(before);
  if (proposals.size() > before) return absl::OkStatus();
  HALOCONV_RETURN_IF_ERROR(reply.status);
  return dropped.ok() ? Decline("it proposed nothing") : dropped;
}

// An entry's choice, held to the same rules as the kernel's own proposals.
absl::StatusOr<Proposal> ProposeEntry(const TuningEntry& entry, const HaloconvQuery& query,
                                      const Explanation& explanation, const Registry& registry) {
  const auto declined =
      std::ranges::find(explanation.declined, entry.kernel(), &Explanation::Declined::kernel);
  if (declined != explanation.declined.end())
    return Decline(entry.kernel(), ": ", declined->reason);
  const auto own = std::ranges::find(explanation.proposals, entry.kernel(),
                                     [](const Proposal& offer) { return offer.plan.kernel(); });
  if (own == explanation.proposals.end()) {
    return Decline("its kernel, ", entry.kernel(), ", is not loaded");
  }

  Plan plan = own->plan;
  HALOCONV_ASSIGN_OR_RETURN(const auto tiling,
                            registry.catalog().NewMessage(TypeOf(plan.tiling())));
  HALOCONV_RETURN_IF_ERROR(Annotate(ParseText(entry.tiling(), *tiling, registry), "tiling"));
  plan.mutable_tiling()->set_value(tiling->SerializeAsString());
  HALOCONV_ASSIGN_OR_RETURN(const Operator op, Operator::Create(plan, registry));
  const HaloconvProposal offer{.microseconds = entry.microseconds(),
                               .workspace_bytes = op.workspace_bytes(query.prepacked != 0),
                               .packing = op.packing().c_str()};
  HALOCONV_RETURN_IF_ERROR(CheckProposal(offer, query));
  return Proposal{std::move(plan), offer.microseconds, offer.workspace_bytes, true};
}

absl::Status PreferTuned(const Tuning& tuning, const HaloconvQuery& query, const Plan& base,
                         const Registry& registry, Explanation& explanation) {
  HALOCONV_ASSIGN_OR_RETURN(const TuningEntry* entry,
                            tuning.Find(base, query.prepacked != 0, registry));
  absl::StatusOr<Proposal> tuned = ProposeEntry(*entry, query, explanation, registry);
  HALOCONV_RETURN_IF_ERROR(Annotate(tuned.status(), "the entry does not apply"));
  std::vector<Proposal>& proposals = explanation.proposals;
  std::erase_if(proposals, [&](const Proposal& other) { return other.HasChoiceOf(tuned->plan); });
  proposals.insert(proposals.begin(), *std::move(tuned));
  return absl::OkStatus();
}

// Kernels size their windows by the limit, so only asking them again finds the least.
std::optional<int64_t> LeastWorkspace(int64_t too_little,
                                      absl::FunctionRef<bool(int64_t)> suffices) {
  constexpr int64_t kPlenty = int64_t{1} << 40;
  if (too_little >= kPlenty || !suffices(kPlenty)) return std::nullopt;
  return *std::ranges::partition_point(std::views::iota(too_little + 1, kPlenty + 1),
                                       std::not_fn(suffices));
}

}  // namespace

absl::Status PlanOptions::Check(const Catalog& catalog) const {
  if (workspace_limit < 0) return Invalid("the workspace limit must not be negative");
  for (const auto* names : {&allow, &deny}) {
    for (const std::string& name : *names) {
      if (!catalog.FindPlugin(name).ok()) {
        HALOCONV_RETURN_IF_ERROR(catalog.FindKernel(name).status());
      }
    }
  }
  return absl::OkStatus();
}

bool PlanOptions::Admits(const KernelEntry& kernel) const {
  const auto listed = [&](const std::vector<std::string>& names) {
    return std::ranges::contains(names, kernel.name) || std::ranges::contains(names, kernel.plugin);
  };
  return !listed(deny) && (allow.empty() || listed(allow));
}

absl::Status Explanation::status() const {
  if (!proposals.empty()) return absl::OkStatus();
  if (least_workspace) {
    return Decline("it needs at least ", *least_workspace, " bytes of workspace, over the limit");
  }
  const auto format = [](std::string* out, const Declined& entry) {
    absl::StrAppend(out, "\n  ", entry.kernel, ": ", entry.reason);
  };
  return Decline("no kernel takes this problem", absl::StrJoin(declined, "", format));
}

absl::StatusOr<Explanation> Registry::Explain(std::string_view operator_name,
                                              const google::protobuf::Message& problem,
                                              const DeviceDescription& device,
                                              const PlanOptions& options,
                                              Candidates candidates) const {
  const Catalog& known = catalog();
  HALOCONV_ASSIGN_OR_RETURN(const OperatorEntry* op, known.FindOperator(operator_name));
  if (problem.GetTypeName() != op->problem->GetTypeName()) {
    return Invalid(operator_name, " takes a ", op->problem->GetTypeName(), ", not a ",
                   problem.GetTypeName());
  }
  HALOCONV_RETURN_IF_ERROR(options.Check(known));

  Plan base;
  base.set_format_version(kPlanFormatVersion);
  base.set_operator_name(operator_name);
  base.mutable_problem()->PackFrom(problem);
  *base.mutable_device() = device;

  Explanation explanation;
  HALOCONV_ASSIGN_OR_RETURN(explanation.signature,
                            op->Describe(base.operator_name(), base.problem().value()));
  std::vector<std::string_view> features;
  HALOCONV_RETURN_IF_ERROR(ListFeatures(problem, features));

  const std::string serialized_device = device.SerializeAsString();
  const HaloconvQuery query{.size = sizeof(query),
                            .problem = ToBytes(base.problem().value()),
                            .device = ToBytes(serialized_device),
                            .workspace_limit = options.workspace_limit,
                            .packing = options.packing.c_str(),
                            .prepacked = options.BringsPackedWeights(),
                            .all = candidates == Candidates::kAll};
  const auto ask_all = [&](HaloconvQuery asked, Explanation& answers) {
    for (const KernelEntry& kernel : known.kernels) {
      if (!op->IsCalled(kernel.operator_name)) continue;
      asked.named = std::ranges::contains(options.allow, kernel.name);
      absl::Status verdict = CheckEligible(kernel, device, options);
      if (verdict.ok()) verdict = kernel.Understands(features);
      if (verdict.ok()) verdict = Ask(kernel, asked, base, answers.proposals);
      if (!verdict.ok()) answers.declined.emplace_back(kernel.name, std::string(verdict.message()));
    }
    return !answers.proposals.empty();
  };
  if (!ask_all(query, explanation)) {
    explanation.least_workspace = LeastWorkspace(query.workspace_limit, [&](int64_t limit) {
      HaloconvQuery roomier = query;
      roomier.workspace_limit = limit;
      Explanation answers;
      return ask_all(roomier, answers);
    });
  }
  std::ranges::stable_sort(explanation.proposals, {}, [](const Proposal& proposal) {
    return std::tie(proposal.microseconds, proposal.plan.kernel());
  });
  if (const std::shared_ptr<const Tuning> tuning = tuning_.load();
      tuning && !options.ignore_tuning) {
    explanation.why_not_tuned = PreferTuned(*tuning, query, base, *this, explanation).message();
  }
  return explanation;
}

absl::StatusOr<Plan> Registry::MakePlan(std::string_view operator_name,
                                        const google::protobuf::Message& problem,
                                        const DeviceDescription& device,
                                        const PlanOptions& options) const {
  HALOCONV_ASSIGN_OR_RETURN(Explanation explanation,
                            Explain(operator_name, problem, device, options));
  HALOCONV_RETURN_IF_ERROR(explanation.status());
  return std::move(explanation.proposals.front().plan);
}

}  // namespace haloconv
