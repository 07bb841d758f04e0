#include "ops/tuning.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <string_view>

#include "ops/text_format.h"
#include "platform/status.h"

namespace haloconv {
namespace {

using google::protobuf::Message;

DeviceDescription ModelOf(DeviceDescription device) {
  device.clear_index();
  return device;
}

bool SameModel(const DeviceDescription& a, const DeviceDescription& b) {
  return ModelOf(a).SerializeAsString() == ModelOf(b).SerializeAsString();
}

// Equal for all spellings of one problem.
absl::StatusOr<std::string> KeyOf(const OperatorEntry& op, std::string_view serialized) {
  HALOCONV_ASSIGN_OR_RETURN(const auto canonical, op.Canonicalize(serialized));
  return absl::StrCat(op.name, ":", canonical->SerializeAsString());
}

absl::StatusOr<std::string> KeyOf(const TuningEntry& entry, const Registry& registry) {
  HALOCONV_ASSIGN_OR_RETURN(const OperatorEntry* op,
                            registry.catalog().FindOperator(entry.operator_name()));
  const std::unique_ptr<Message> problem(op->problem->New());
  HALOCONV_RETURN_IF_ERROR(ParseText(entry.problem(), *problem, registry));
  return KeyOf(*op, problem->SerializeAsString());
}

}  // namespace

absl::StatusOr<TuningEntry> MakeTuningEntry(const Plan& plan, bool prepacked, double microseconds,
                                            const Registry& registry) {
  HALOCONV_ASSIGN_OR_RETURN(const OperatorEntry* op,
                            registry.catalog().FindOperator(plan.operator_name()));
  HALOCONV_ASSIGN_OR_RETURN(const auto problem, op->Canonicalize(plan.problem().value()));
  HALOCONV_ASSIGN_OR_RETURN(const auto tiling, Unpack(plan.tiling(), registry));
  TuningEntry entry;
  entry.set_operator_name(op->name);
  entry.set_problem(ToLine(*problem, registry));
  *entry.mutable_device() = ModelOf(plan.device());
  entry.set_prepacked(prepacked);
  entry.set_kernel(plan.kernel());
  entry.set_tiling(ToLine(*tiling, registry));
  entry.set_microseconds(std::round(100 * microseconds) / 100);
  return entry;
}

absl::Status CheckTuningEntry(const TuningEntry& entry, const Registry& registry) {
  if (entry.operator_name().empty() || entry.device().kind().empty() || entry.kernel().empty()) {
    return Invalid("it needs an operator_name, a device and a kernel");
  }
  if (!std::isfinite(entry.microseconds()) || entry.microseconds() < 0) {
    return Invalid("microseconds must be a time, not ", entry.microseconds());
  }
  if (!registry.catalog().FindOperator(entry.operator_name()).ok()) return absl::OkStatus();
  return Annotate(KeyOf(entry, registry).status(), "problem");
}

void Tuning::Add(absl::Span<const TuningEntry> entries, const Registry& registry) {
  for (const TuningEntry& entry : entries) {
    // An entry whose operator is not loaded is kept, under a key that no plan has.
    std::vector<size_t>& places =
        places_by_problem_[KeyOf(entry, registry)
                               .value_or(
                                   absl::StrCat(":", entry.operator_name(), ":", entry.problem()))];
    const auto earlier = std::ranges::find_if(places, [&](size_t place) {
      return entries_[place].prepacked() == entry.prepacked() &&
             SameModel(entries_[place].device(), entry.device());
    });
    if (earlier != places.end()) {
      entries_[*earlier] = entry;
    } else {
      places.push_back(entries_.size());
      entries_.push_back(entry);
    }
  }
}

absl::StatusOr<const TuningEntry*> Tuning::Find(const Plan& plan, bool prepacked,
                                                const Registry& registry) const {
  HALOCONV_ASSIGN_OR_RETURN(const OperatorEntry* op,
                            registry.catalog().FindOperator(plan.operator_name()));
  HALOCONV_ASSIGN_OR_RETURN(const std::string key, KeyOf(*op, plan.problem().value()));
  const auto found = places_by_problem_.find(key);
  if (found == places_by_problem_.end()) return Decline("no entry is for this problem");
  absl::Status nearest;
  for (size_t place : found->second) {
    const TuningEntry& entry = entries_[place];
    if (!SameModel(entry.device(), plan.device())) {
      nearest.Update(
          Decline("the entry is for another device: ", ToLine(entry.device(), registry)));
    } else if (entry.prepacked() != prepacked) {
      nearest =
          Decline("the entry is for runs ", prepacked ? "without" : "with", " packed weights");
    } else {
      return &entry;
    }
  }
  return nearest;
}

}  // namespace haloconv
