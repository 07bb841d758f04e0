// Measured choices, found by problem and model of device. tuning_file.h reads and writes them.
#ifndef HALOCONV_OPS_TUNING_H_
#define HALOCONV_OPS_TUNING_H_

#include <cstddef>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ops/registry.h"
#include "proto/plan.pb.h"
#include "proto/tuning.pb.h"

namespace haloconv {

// Records a plan's kernel and tiling. Fails for a problem that its operator keeps from tuning.
absl::StatusOr<TuningEntry> MakeTuningEntry(const Plan& plan, bool prepacked, double microseconds,
                                            const Registry& registry = Registry::Default());

// Refuses an entry that is incomplete, or whose problem a loaded operator refuses.
absl::Status CheckTuningEntry(const TuningEntry& entry, const Registry& registry);

class Tuning {
 public:
  // Each replaces any earlier entry for the same problem, model of device and `prepacked`.
  void Add(absl::Span<const TuningEntry> entries, const Registry& registry);

  // In the order of their first arrival.
  const std::vector<TuningEntry>& entries() const { return entries_; }

  // The entry for a plan's problem and device, or why there is none.
  absl::StatusOr<const TuningEntry*> Find(const Plan& plan, bool prepacked,
                                          const Registry& registry) const;

 private:
  std::vector<TuningEntry> entries_;
  absl::flat_hash_map<std::string, std::vector<size_t>> places_by_problem_;
};

}  // namespace haloconv

#endif  // HALOCONV_OPS_TUNING_H_
