#include <algorithm>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "tools/commands.h"

namespace haloconv {
namespace {

void PrintChoice(const Registry& registry, const Explanation& explanation) {
  const Proposal& winner = explanation.proposals.front();
  for (const Signature::Operand& operand : explanation.signature.operands()) {
    absl::PrintF("%-16s %s %v\n", operand.name(), Name(DTypeFromNumber(operand.spec().dtype())),
                 Dims(operand.shape()));
  }
  absl::PrintF("%-16s %s\n", "device", winner.plan.device().name());
  absl::PrintF("%-16s %s\n", "kernel", winner.plan.kernel());
  if (winner.tuned) absl::PrintF("%-16s %s\n", "chosen by", "tuning");
  if (!explanation.why_not_tuned.empty()) {
    absl::PrintF("%-16s %s\n", "not tuned", explanation.why_not_tuned);
  }
  absl::PrintF("%-16s %.1f us\n", winner.tuned ? "measured time" : "estimated time",
               winner.microseconds);
  absl::PrintF("%-16s %d bytes\n", "workspace", winner.workspace_bytes);
  const std::string tiling = ToText(winner.plan.tiling(), registry);
  absl::PrintF("tiling %s", absl::StrReplaceAll(tiling, {{"type.googleapis.com/", ""}}));
}

void PrintOthers(const Registry& registry, const Explanation& explanation, bool with_tilings) {
  const Proposal& winner = explanation.proposals.front();
  for (const Proposal& other : absl::MakeSpan(explanation.proposals).subspan(1)) {
    absl::PrintF("%s lost: estimated %.1f us%s%s%s\n", other.plan.kernel(), other.microseconds,
                 !winner.tuned && other.microseconds == winner.microseconds
                     ? ", a tie that went by name"
                     : "",
                 with_tilings ? "; " : "", with_tilings ? TilingLine(other.plan, registry) : "");
  }
  for (const Explanation::Declined& other : explanation.declined) {
    absl::PrintF("%s declined: %s\n", other.kernel, other.reason);
  }
}

}  // namespace

absl::Status PlanCommand(const Registry& registry, const Flags& flags) {
  HALOCONV_ASSIGN_OR_RETURN(const DeviceDescription device,
                            ChooseDescription(registry, flags, true));
  HALOCONV_ASSIGN_OR_RETURN(const auto problems, ChooseProblems(registry, flags, device));
  if (!flags.save.empty() && problems.size() != 1) {
    return Invalid("--save takes one problem, and there are ", problems.size());
  }
  if (flags.tsv)
    absl::PrintF("family\tname\tkernel\testimated_us\tworkspace_bytes\ttiling\ttuned\n");
  const bool several = flags.candidates > 1;
  for (const NamedProblem& named : problems) {
    absl::StatusOr<Explanation> explanation =
        registry.Explain(flags.operator_name, *named.problem, device, flags.options,
                         several ? Candidates::kAll : Candidates::kBestOfEachKernel);
    const absl::Status status = explanation.ok() ? explanation->status() : explanation.status();
    HALOCONV_RETURN_IF_ERROR(flags.table.empty() ? status : Annotate(status, named.name));
    std::vector<Proposal>& proposals = explanation->proposals;
    if (several || flags.tsv)
      proposals.resize(std::min<size_t>(proposals.size(), flags.candidates));
    if (!flags.save.empty())
      HALOCONV_RETURN_IF_ERROR(SavePlan(proposals.front().plan, flags.save, registry));
    if (flags.tsv) {
      for (const Proposal& proposal : proposals) {
        absl::PrintF("%s\t%s\t%s\t%.2f\t%d\t%s\t%d\n", named.family, named.name,
                     proposal.plan.kernel(), proposal.microseconds, proposal.workspace_bytes,
                     TilingLine(proposal.plan, registry), proposal.tuned);
      }
      continue;
    }
    if (!flags.table.empty())
      absl::PrintF("%s%s\n", &named == problems.data() ? "" : "\n", named.name);
    PrintChoice(registry, *explanation);
    PrintOthers(registry, *explanation, several);
  }
  return absl::OkStatus();
}

}  // namespace haloconv
