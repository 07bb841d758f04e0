#include <algorithm>
#include <cstdio>

#include "absl/strings/str_format.h"
#include "tools/commands.h"
#include "tools/progress.h"

namespace haloconv {

absl::Status CheckCommand(const Registry& registry, const Flags& flags) {
  HALOCONV_ASSIGN_OR_RETURN(const Device device, ChooseDevice(registry, flags));
  std::vector<std::string> kernels;
  for (const std::string& name : ConvKernels(registry, device)) {
    HALOCONV_ASSIGN_OR_RETURN(const KernelEntry* kernel, registry.catalog().FindKernel(name));
    if (flags.options.Admits(*kernel)) kernels.push_back(name);
  }
  HALOCONV_RETURN_IF_ERROR(flags.options.Check(registry.catalog()));
  if (kernels.empty()) {
    return Invalid("there is no such convolution kernel on ", device.description().kind(),
                   "; see --device");
  }

  int failures = 0;
  for (const std::string& kernel : kernels) {
    ConformanceOptions options = flags.conformance;
    options.progress = [&](int done) { ShowProgress(done, options.problems, kernel); };
    const absl::StatusOr<ConformanceReport> report = CheckKernel(registry, kernel, device, options);
    ClearProgress();
    if (report.ok()) {
      absl::PrintF("%s passed: %d problems, %d tilings, %d of them edited\n", kernel,
                   report->problems, report->tilings, report->edited_tilings);
    } else if (absl::IsUnavailable(report.status()) && flags.options.allow.empty()) {
      absl::PrintF("SKIPPED %s\n", report.status().message());
    } else {
      ++failures;
      absl::PrintF("FAILED %s\n", report.status().message());
    }
    std::fflush(stdout);
  }
  return failures == 0 ? absl::OkStatus()
                       : Invalid(failures, " of ", kernels.size(), " kernels failed");
}

}  // namespace haloconv
