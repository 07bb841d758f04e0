// The output that `run` and `tune` have in common.
#include <cstdio>

#include "absl/strings/str_format.h"
#include "tools/commands.h"
#include "tools/progress.h"

namespace haloconv {

absl::Status ForEachProblem(const Flags& flags, absl::Span<const NamedProblem> problems,
                            absl::FunctionRef<absl::Status(const NamedProblem&)> visit) {
  if (flags.table.empty()) return visit(problems.front());
  int failures = 0;
  for (const NamedProblem& named : problems) {
    ShowProgress(&named - problems.data(), std::ssize(problems), named.name);
    const absl::Status status = visit(named);
    if (status.ok()) continue;
    ++failures;
    PrintFailure(named, status.message());
  }
  ClearProgress();
  return failures == 0 ? absl::OkStatus()
                       : Invalid(failures, " of ", problems.size(), " layers failed");
}

void PrintFailure(const NamedProblem& named, std::string_view message) {
  ClearProgress();
  absl::FPrintF(stderr, "haloconv: %s: %s\n", named.name, message);
}

std::string DeviceLine(const DeviceDescription& device) {
  return absl::StrCat(device.kind(), ":", device.index(), ", ", device.name());
}

}  // namespace haloconv
