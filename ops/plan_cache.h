// Remembers the operators of recent problems. Bounded, and safe to share between threads. Loading a
// plugin or tuning into the registry empties it, since the choices may have changed.
#ifndef HALOCONV_OPS_PLAN_CACHE_H_
#define HALOCONV_OPS_PLAN_CACHE_H_

#include <cstddef>
#include <cstdint>
#include <list>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "ops/operator.h"
#include "ops/registry.h"

namespace haloconv {

class PlanCache {
 public:
  explicit PlanCache(const Registry& registry = Registry::Default(), size_t capacity = 4096)
      : registry_(registry), capacity_(capacity) {}

  const Registry& registry() const { return registry_; }
  size_t size() const;

  // The operator that the registry would choose.
  absl::StatusOr<Operator> Get(std::string_view operator_name,
                               const google::protobuf::Message& problem,
                               const DeviceDescription& device, const PlanOptions& options = {});

  // For callers that need not build a problem in order to recognize it. `key` is any bytes that,
  // with `options`, determine what `plan` returns. It runs without the cache's lock.
  absl::StatusOr<Operator> Get(std::string_view key, const PlanOptions& options,
                               absl::FunctionRef<absl::StatusOr<Plan>()> plan);

 private:
  using Entries = std::list<std::pair<std::string, Operator>>;

  const Registry& registry_;
  const size_t capacity_;
  mutable std::mutex mutex_;
  int64_t revision_ = 0;
  // Most recently used first.
  Entries entries_;
  absl::flat_hash_map<std::string_view, Entries::iterator> index_;
};

}  // namespace haloconv

#endif  // HALOCONV_OPS_PLAN_CACHE_H_
