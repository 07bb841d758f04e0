#include <algorithm>
#include <cstdio>
#include <optional>

#include "absl/strings/str_format.h"
#include "tools/commands.h"
#include "tools/progress.h"
#include "tools/workload.h"

namespace haloconv {
namespace {

class Report {
 public:
  Report(const Registry& registry, const Flags& flags) : registry_(registry), flags_(flags) {}

  // Checks the first plan, and times them all.
  absl::Status Run(const NamedProblem& named, absl::Span<const Proposal> proposals) {
    HALOCONV_ASSIGN_OR_RETURN(const Operator first,
                              Operator::Create(proposals.front().plan, registry_));
    HALOCONV_ASSIGN_OR_RETURN(
        const Workload workload,
        Workload::Create(first, flags_.options.prepacked, flags_.conformance.seed));
    HALOCONV_ASSIGN_OR_RETURN(std::optional<double> error, workload.Check(first));
    for (const Proposal& proposal : proposals) {
      HALOCONV_ASSIGN_OR_RETURN(const Operator op, Operator::Create(proposal.plan, registry_));
      HALOCONV_ASSIGN_OR_RETURN(const double microseconds, workload.Time(op));
      Print(named, proposal, microseconds, op.operations() / microseconds / 1e3, error);
      error.reset();
    }
    return absl::OkStatus();
  }

 private:
  void Print(const NamedProblem& named, const Proposal& proposal, double microseconds,
             double gigaflops, std::optional<double> error) {
    const Plan& plan = proposal.plan;
    const std::string error_text = error.has_value() ? absl::StrFormat("%.1e", *error) : "-";
    ClearProgress();
    if (flags_.tsv) {
      if (!started_)
        absl::PrintF("family\tname\tkernel\tus\tgflops\terror\testimated_us\ttiling\n");
      absl::PrintF("%s\t%s\t%s\t%.2f\t%.1f\t%s\t%.2f\t%s\n", named.family, named.name,
                   plan.kernel(), microseconds, gigaflops, error_text, proposal.microseconds,
                   TilingLine(registry_, plan));
    } else {
      if (!started_) {
        absl::PrintF("%s:%d, %s\n%-30s %-20s %15s %16s %9s\n", plan.device().kind(),
                     plan.device().index(), plan.device().name(), "name", "kernel", "time", "rate",
                     "error");
      }
      const bool tera = gigaflops >= 1e4;
      absl::PrintF("%-30s %-20s %12.1f us %8.1f %cFLOP/s %9s%s\n", named.name, plan.kernel(),
                   microseconds, tera ? gigaflops / 1e3 : gigaflops, tera ? 'T' : 'G', error_text,
                   flags_.candidates > 1 ? "  " + TilingLine(registry_, plan) : "");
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
  if (flags.table.empty()) return RunProblem(registry, flags, device, problems.front(), report);

  // One layer's failure should not cost the rest of a long table.
  int failures = 0;
  for (const NamedProblem& named : problems) {
    ShowProgress(&named - problems.data(), std::ssize(problems), named.name);
    const absl::Status status = RunProblem(registry, flags, device, named, report);
    if (status.ok()) continue;
    ++failures;
    ClearProgress();
    absl::FPrintF(stderr, "haloconv: %s: %s\n", named.name, status.message());
  }
  return failures == 0 ? absl::OkStatus()
                       : Invalid(failures, " of ", problems.size(), " layers failed");
}

}  // namespace haloconv
