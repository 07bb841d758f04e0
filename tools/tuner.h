// Times a problem's candidate plans on seeded tensors of its own, checks each result, and keeps the
// winner in the registry and in a tuning file:
//
//   absl::StatusOr<Tuner> tuner = Tuner::Open("tuning.txtpb");
//   absl::StatusOr<TuneResult> result = tuner->Tune(*registry.MakePlan("conv", problem, device));
#ifndef HALOCONV_TOOLS_TUNER_H_
#define HALOCONV_TOOLS_TUNER_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "haloconv.h"

namespace haloconv {

inline constexpr int kDefaultTuneCandidates = 32;

struct TuneOptions {
  PlanOptions planning;
  // The default plan, then each other kernel's cheapest, then the cheapest of the rest. An earlier
  // winner competes as well.
  int candidates = kDefaultTuneCandidates;
  uint64_t seed = 0;
  // Called before each timing. An error ends the tuning of this problem, with nothing saved.
  std::function<absl::Status()> check_interrupt = absl::OkStatus;
};

struct TuneResult {
  Plan plan;
  double microseconds = 0;
  // Absent if the default plan failed.
  std::optional<double> default_microseconds;
  int candidates = 0;
  // Each candidate that did not run or gave a wrong result, and why.
  std::vector<std::string> failures;

  // How many times as fast as the default plan.
  std::optional<double> gain() const;
};

// "kernel { tiling }", to name a candidate in a message.
std::string ChoiceLine(const Plan& plan, const Registry& registry);

// For one thread at a time. Many tuners may share a file.
class Tuner {
 public:
  // Loads the file, or creates it, so that one that cannot be read or written fails before any
  // work. Without a file, winners go to the registry alone.
  static absl::StatusOr<Tuner> Open(const std::optional<std::filesystem::path>& file,
                                    Registry& registry = Registry::Default());

  // In both, only the plan's operator, problem and device count.
  absl::StatusOr<TuneResult> Tune(const Plan& plan, const TuneOptions& options = {});
  // Whether the file had an entry that still applies, or this tuner has made one.
  bool HasTuned(const Plan& plan, const PlanOptions& options = {}) const;

 private:
  explicit Tuner(Registry& registry) : registry_(&registry) {}

  Registry* registry_;
  std::optional<std::filesystem::path> file_;
  Tuning saved_;
};

}  // namespace haloconv

#endif  // HALOCONV_TOOLS_TUNER_H_
