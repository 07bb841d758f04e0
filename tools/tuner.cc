#include "tools/tuner.h"

#include <algorithm>
#include <system_error>
#include <utility>

#include "absl/strings/str_join.h"
#include "tools/workload.h"

namespace haloconv {
namespace {

constexpr size_t kChallengers = 3;
constexpr int kFinalRounds = 5;
// A smaller gain is taken for noise.
constexpr double kLeastGain = 1.02;

absl::StatusOr<std::vector<Proposal>> Propose(const Registry& registry, const Plan& plan,
                                              const PlanOptions& options, Candidates candidates) {
  HALOCONV_ASSIGN_OR_RETURN(const auto problem, Unpack(plan.problem(), registry));
  HALOCONV_ASSIGN_OR_RETURN(
      Explanation explanation,
      registry.Explain(plan.operator_name(), *problem, plan.device(), options, candidates));
  HALOCONV_RETURN_IF_ERROR(explanation.status());
  return std::move(explanation.proposals);
}

// The first is the default plan.
absl::StatusOr<std::vector<Proposal>> ListCandidates(const Registry& registry, const Plan& plan,
                                                     const TuneOptions& options) {
  PlanOptions by_estimate = options.planning;
  by_estimate.ignore_tuning = true;
  HALOCONV_ASSIGN_OR_RETURN(std::vector<Proposal> candidates,
                            Propose(registry, plan, by_estimate, Candidates::kBestOfEachKernel));
  HALOCONV_ASSIGN_OR_RETURN(const std::vector<Proposal> all,
                            Propose(registry, plan, options.planning, Candidates::kAll));
  const auto add = [&](const Proposal& next) {
    const auto same = [&](const Proposal& listed) { return listed.HasChoiceOf(next.plan); };
    if (std::ranges::none_of(candidates, same)) candidates.push_back(next);
  };
  candidates.resize(std::min<size_t>(candidates.size(), options.candidates));
  for (const Proposal& proposal : all) {
    if (!proposal.tuned && std::ssize(candidates) < options.candidates) add(proposal);
  }
  if (all.front().tuned) add(all.front());
  return candidates;
}

struct Entrant {
  Operator op;
  // One for each round.
  std::vector<double> times;

  double time() const { return Median(times); }

  bool Beats(const Entrant& other) const {
    return kLeastGain * time() < other.time() &&
           std::ranges::equal(times, other.times, std::less());
  }
};

// Times each candidate once, and then the fastest few against the default plan.
class Contest {
 public:
  Contest(const Registry& registry, const Workload& workload, const TuneOptions& options)
      : registry_(registry), workload_(workload), options_(options) {}

  // The first candidate is the default plan.
  absl::StatusOr<TuneResult> Run(absl::Span<const Proposal> candidates) {
    TuneResult result{.candidates = static_cast<int>(candidates.size())};
    for (const Proposal& candidate : candidates) {
      HALOCONV_RETURN_IF_ERROR(options_.check_interrupt());
      const absl::Status status = Enter(candidate.plan, &candidate == candidates.data());
      if (status.ok()) continue;
      result.failures.push_back(
          absl::StrCat(ChoiceLine(candidate.plan, registry_), ": ", status.message()));
    }
    if (!default_ && challengers_.empty()) {
      return absl::DataLossError(
          absl::StrCat("every candidate failed\n  ", absl::StrJoin(result.failures, "\n  ")));
    }
    HALOCONV_RETURN_IF_ERROR(RunFinal());
    const Entrant& winner = Winner();
    result.plan = winner.op.plan();
    result.microseconds = winner.time();
    if (default_) result.default_microseconds = default_->time();
    return result;
  }

 private:
  absl::Status Enter(const Plan& plan, bool is_default) {
    HALOCONV_ASSIGN_OR_RETURN(const Operator op, Operator::Create(plan, registry_));
    HALOCONV_RETURN_IF_ERROR(workload_.Check(op).status());
    HALOCONV_ASSIGN_OR_RETURN(const double time, workload_.Time(op));
    (is_default ? default_.emplace(op) : challengers_.emplace_back(op)).times = {time};
    return absl::OkStatus();
  }

  // The least of many noisy times is too low, so the finalists start afresh. They take turns, so
  // that a drifting clock slows them alike.
  absl::Status RunFinal() {
    std::ranges::stable_sort(challengers_, {}, &Entrant::time);
    while (challengers_.size() > kChallengers) challengers_.pop_back();
    std::vector<Entrant*> finalists;
    if (default_) finalists.push_back(&*default_);
    for (Entrant& challenger : challengers_) finalists.push_back(&challenger);
    if (finalists.size() == 1) return absl::OkStatus();
    for (Entrant* finalist : finalists) finalist->times.clear();
    for (int round = 0; round < kFinalRounds; ++round) {
      for (Entrant* finalist : finalists) {
        HALOCONV_RETURN_IF_ERROR(options_.check_interrupt());
        HALOCONV_ASSIGN_OR_RETURN(finalist->times.emplace_back(), workload_.Time(finalist->op));
      }
    }
    std::ranges::stable_sort(challengers_, {}, &Entrant::time);
    return absl::OkStatus();
  }

  const Entrant& Winner() const {
    const auto found = std::ranges::find_if(challengers_, [&](const Entrant& challenger) {
      return !default_ || challenger.Beats(*default_);
    });
    return found != challengers_.end() ? *found : *default_;
  }

  const Registry& registry_;
  const Workload& workload_;
  const TuneOptions& options_;
  // Only those that gave the right result.
  std::optional<Entrant> default_;
  std::vector<Entrant> challengers_;
};

}  // namespace

std::optional<double> TuneResult::gain() const {
  if (!default_microseconds) return std::nullopt;
  return microseconds > 0 ? *default_microseconds / microseconds : 1;
}

std::string ChoiceLine(const Plan& plan, const Registry& registry) {
  return absl::StrCat(plan.kernel(), " { ", TilingLine(plan, registry), " }");
}

absl::StatusOr<Tuner> Tuner::Open(const std::optional<std::filesystem::path>& file,
                                  Registry& registry) {
  Tuner tuner(registry);
  if (!file) return tuner;
  HALOCONV_RETURN_IF_ERROR(SaveTuning({}, *file, registry));
  HALOCONV_ASSIGN_OR_RETURN(const auto entries, ReadTuning(*file, registry));
  // The program may change its working directory later.
  std::error_code error;
  tuner.file_ = std::filesystem::absolute(*file, error);
  if (error) return absl::ErrnoToStatus(error.value(), file->native());
  tuner.saved_.Add(entries, registry);
  registry.AddTuning(entries);
  return tuner;
}

absl::StatusOr<TuneResult> Tuner::Tune(const Plan& plan, const TuneOptions& options) {
  if (options.candidates < 1) {
    return Invalid("candidates must be at least 1, not ", options.candidates);
  }
  const bool prepacked = options.planning.BringsPackedWeights();
  // A problem that can have no entry is refused before any timing.
  HALOCONV_RETURN_IF_ERROR(MakeTuningEntry(plan, prepacked, 0, *registry_).status());
  HALOCONV_ASSIGN_OR_RETURN(const auto candidates, ListCandidates(*registry_, plan, options));
  HALOCONV_ASSIGN_OR_RETURN(const Operator first,
                            Operator::Create(candidates.front().plan, *registry_));
  HALOCONV_ASSIGN_OR_RETURN(const Workload workload,
                            Workload::Create(first, prepacked, options.seed));
  HALOCONV_ASSIGN_OR_RETURN(TuneResult result,
                            Contest(*registry_, workload, options).Run(candidates));

  HALOCONV_ASSIGN_OR_RETURN(
      const TuningEntry entry,
      MakeTuningEntry(result.plan, prepacked, result.microseconds, *registry_));
  if (file_) HALOCONV_RETURN_IF_ERROR(SaveTuning({entry}, *file_, *registry_));
  saved_.Add({entry}, *registry_);
  registry_->AddTuning({entry});
  return result;
}

bool Tuner::HasTuned(const Plan& plan, const PlanOptions& options) const {
  if (!saved_.Find(plan, options.BringsPackedWeights(), *registry_).ok()) return false;
  const auto proposals = Propose(*registry_, plan, options, Candidates::kBestOfEachKernel);
  return proposals.ok() && proposals->front().tuned;
}

}  // namespace haloconv
