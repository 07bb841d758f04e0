#include <algorithm>
#include <cstdio>
#include <optional>

#include "absl/strings/str_format.h"
#include "tools/commands.h"
#include "tools/progress.h"
#include "tools/tuner.h"
#include "tools/workload.h"

namespace haloconv {
namespace {

class Report {
 public:
  Report(const Registry& registry, const Flags& flags) : registry_(registry), flags_(flags) {}

  // Checks and times each plan. A wrong one does not stop the others.
  absl::Status Run(const NamedProblem& named, absl::Span<const Proposal> proposals) {
    HALOCONV_ASSIGN_OR_RETURN(const Operator first,
                              Operator::Create(proposals.front().plan, registry_));
    HALOCONV_ASSIGN_OR_RETURN(
        const Workload workload,
        Workload::Create(first, flags_.options.prepacked, flags_.conformance.seed));
    if (proposals.size() == 1) return RunOne(named, proposals.front(), workload);
    int failures = 0;
    for (const Proposal& proposal : proposals) {
      const absl::Status status = RunOne(named, proposal, workload);
      if (status.ok()) continue;
      ++failures;
      PrintFailure(named, Annotate(status, ChoiceLine(proposal.plan, registry_)).message());
    }
    return failures == 0 ? absl::OkStatus()
                         : Invalid(failures, " of ", proposals.size(), " candidates failed");
  }

 private:
  absl::Status RunOne(const NamedProblem& named, const Proposal& proposal,
                      const Workload& workload) {
    HALOCONV_ASSIGN_OR_RETURN(const Operator op, Operator::Create(proposal.plan, registry_));
    HALOCONV_ASSIGN_OR_RETURN(const std::optional<double> error, workload.Check(op));
    HALOCONV_ASSIGN_OR_RETURN(const double microseconds, workload.Time(op));
    Print(named, proposal, microseconds, op.operations() / microseconds / 1e3, error);
    return absl::OkStatus();
  }

  void Print(const NamedProblem& named, const Proposal& proposal, double microseconds,
             double gigaflops, std::optional<double> error) {
    const Plan& plan = proposal.plan;
    const std::string error_text = error.has_value() ? absl::StrFormat("%.1e", *error) : "-";
    ClearProgress();
    if (flags_.tsv) {
      if (!started_)
        absl::PrintF("family\tname\tkernel\tus\tgflops\terror\testimated_us\ttiling\ttuned\n");
      absl::PrintF("%s\t%s\t%s\t%.2f\t%.1f\t%s\t%.2f\t%s\t%d\n", named.family, named.name,
                   plan.kernel(), microseconds, gigaflops, error_text, proposal.microseconds,
                   TilingLine(plan, registry_), proposal.tuned);
    } else {
      if (!started_) {
        absl::PrintF("%s\n%-30s %-20s %15s %16s %9s\n", DeviceLine(plan.device()), "name", "kernel",
                     "time", "rate", "error");
      }
      const bool tera = gigaflops >= 1e4;
      absl::PrintF("%-30s %-20s %12.1f us %8.1f %cFLOP/s %9s%s%s\n", named.name, plan.kernel(),
                   microseconds, tera ? gigaflops / 1e3 : gigaflops, tera ? 'T' : 'G', error_text,
                   proposal.tuned ? "  tuned" : "",
                   flags_.candidates > 1 ? "  " + TilingLine(plan, registry_) : "");
    }
    started_ = true;
    std::fflush(stdout);
  }

  const Registry& registry_;
  const Flags& flags_;
  bool started_ = false;
};

absl::Status RunProblem(const Registry& registry, const Flags& flags,
                        const DeviceDescription& device, const NamedProblem& named,
                        Report& report) {
  HALOCONV_ASSIGN_OR_RETURN(
      const Explanation explanation,
      registry.Explain(flags.operator_name, *named.problem, device, flags.options,
                       flags.candidates > 1 ? Candidates::kAll : Candidates::kBestOfEachKernel));
  HALOCONV_RETURN_IF_ERROR(explanation.status());
  return report.Run(named, absl::MakeSpan(explanation.proposals).subspan(0, flags.candidates));
}

}  // namespace

absl::Status RunCommand(const Registry& registry, const Flags& flags) {
  Report report(registry, flags);
  if (!flags.plan_file.empty()) {
    HALOCONV_ASSIGN_OR_RETURN(const Plan plan, LoadPlan(flags.plan_file, registry));
    return Annotate(report.Run({.name = flags.plan_file}, {Proposal{plan}}), flags.plan_file);
  }
  HALOCONV_ASSIGN_OR_RETURN(const DeviceDescription device,
                            ChooseDescription(registry, flags, false));
  HALOCONV_ASSIGN_OR_RETURN(const auto problems, ChooseProblems(registry, flags, device));
  return ForEachProblem(flags, problems, [&](const NamedProblem& named) {
    return RunProblem(registry, flags, device, named, report);
  });
}

}  // namespace haloconv
