#include "ops/plan_cache.h"

#include "platform/status.h"

namespace haloconv {
namespace {

// With its length, so that neighbouring parts cannot run together.
void AppendPart(std::string_view part, std::string& key) {
  absl::StrAppend(&key, part.size(), ":", part);
}

void AppendOptions(const PlanOptions& options, std::string& key) {
  absl::StrAppend(&key, options.workspace_limit, options.prepacked ? "+" : "-",
                  options.ignore_tuning ? "+" : "-", options.allow.size(), ",");
  for (const std::string& name : options.allow) AppendPart(name, key);
  for (const std::string& name : options.deny) AppendPart(name, key);
  AppendPart(options.packing, key);
  key += ';';
}

}  // namespace

size_t PlanCache::size() const {
  const std::scoped_lock lock(mutex_);
  return entries_.size();
}

absl::StatusOr<Operator> PlanCache::Get(std::string_view operator_name,
                                        const google::protobuf::Message& problem,
                                        const DeviceDescription& device,
                                        const PlanOptions& options) {
  std::string key;
  AppendPart(operator_name, key);
  AppendPart(problem.GetTypeName(), key);
  AppendPart(problem.SerializeAsString(), key);
  AppendPart(device.SerializeAsString(), key);
  return Get(key, options,
             [&] { return registry_.MakePlan(operator_name, problem, device, options); });
}

absl::StatusOr<Operator> PlanCache::Get(std::string_view key, const PlanOptions& options,
                                        absl::FunctionRef<absl::StatusOr<Plan>()> plan) {
  std::string full_key;
  full_key.reserve(key.size() + options.packing.size() + 32);
  AppendOptions(options, full_key);
  full_key += key;

  std::unique_lock lock(mutex_);
  const int64_t revision = registry_.revision();
  if (revision != revision_) {
    index_.clear();
    entries_.clear();
    revision_ = revision;
  }
  if (const auto found = index_.find(full_key); found != index_.end()) {
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->second;
  }

  lock.unlock();
  HALOCONV_ASSIGN_OR_RETURN(const Plan chosen, plan());
  HALOCONV_ASSIGN_OR_RETURN(Operator op, Operator::Create(chosen, registry_));
  lock.lock();
  if (revision == revision_ && !index_.contains(full_key)) {
    entries_.emplace_front(std::move(full_key), op);
    index_.emplace(entries_.front().first, entries_.begin());
    if (entries_.size() > capacity_) {
      index_.erase(entries_.back().first);
      entries_.pop_back();
    }
  }
  return op;
}

}  // namespace haloconv
