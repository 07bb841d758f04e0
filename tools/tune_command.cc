#include <cstdio>
#include <optional>

#include "absl/strings/str_format.h"
#include "tools/commands.h"
#include "tools/progress.h"
#include "tools/tuner.h"

namespace haloconv {
namespace {

void PrintHeader(const Flags& flags, const DeviceDescription& device) {
  if (flags.tsv) {
    absl::PrintF("family\tname\tkernel\tdefault_us\tus\tgain\tcandidates\tfailed\ttiling\n");
  } else {
    absl::PrintF("%s\n%-30s %-20s %15s %15s %7s %11s\n", DeviceLine(device), "name", "kernel",
                 "default", "best", "gain", "candidates");
  }
  std::fflush(stdout);
}

void PrintRow(const Registry& registry, const Flags& flags, const NamedProblem& named,
              const TuneResult& result) {
  const auto number = [&](std::optional<double> value, int decimals, std::string_view unit) {
    return value ? absl::StrFormat("%.*f%s", decimals, *value, unit) : "-";
  };
  for (const std::string& failure : result.failures) PrintFailure(named, failure);
  ClearProgress();
  if (flags.tsv) {
    absl::PrintF("%s\t%s\t%s\t%s\t%.2f\t%s\t%d\t%d\t%s\n", named.family, named.name,
                 result.plan.kernel(), number(result.default_microseconds, 2, ""),
                 result.microseconds, number(result.gain(), 3, ""), result.candidates,
                 result.failures.size(), TilingLine(result.plan, registry));
  } else {
    absl::PrintF("%-30s %-20s %15s %12.1f us %7s %11d\n", named.name, result.plan.kernel(),
                 number(result.default_microseconds, 1, " us"), result.microseconds,
                 number(result.gain(), 2, "x"), result.candidates);
  }
  std::fflush(stdout);
}

}  // namespace

absl::Status TuneCommand(Registry& registry, const Flags& flags) {
  HALOCONV_ASSIGN_OR_RETURN(const DeviceDescription device,
                            ChooseDescription(registry, flags, false));
  HALOCONV_ASSIGN_OR_RETURN(const auto problems, ChooseProblems(registry, flags, device));
  HALOCONV_ASSIGN_OR_RETURN(Tuner tuner, Tuner::Open(flags.tune_into, registry));
  PrintHeader(flags, device);
  int skipped = 0;
  const absl::Status status = ForEachProblem(flags, problems, [&](const NamedProblem& named) {
    HALOCONV_ASSIGN_OR_RETURN(
        const Plan plan,
        registry.MakePlan(flags.operator_name, *named.problem, device, flags.options));
    if (flags.resume && tuner.HasTuned(plan, flags.options)) {
      ++skipped;
      return absl::OkStatus();
    }
    HALOCONV_ASSIGN_OR_RETURN(
        const TuneResult result,
        tuner.Tune(plan, {flags.options, flags.candidates, flags.conformance.seed}));
    PrintRow(registry, flags, named, result);
    return absl::OkStatus();
  });
  if (skipped > 0) {
    absl::FPrintF(stderr, "haloconv: %s already had %d of %d problems\n", flags.tune_into, skipped,
                  problems.size());
  }
  return status;
}

}  // namespace haloconv
