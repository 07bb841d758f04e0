// Holds plugins, and chooses a kernel and a tiling for a problem:
//
//   Registry& registry = Registry::Default();
//   absl::StatusOr<Device> device = registry.FindDevice("cuda:0");
//   absl::StatusOr<Plan> plan = registry.MakePlan("conv", problem, device->description());
//   absl::StatusOr<Operator> op = Operator::Create(*plan);
//
// Every method is safe to call from many threads.
#ifndef HALOCONV_OPS_REGISTRY_H_
#define HALOCONV_OPS_REGISTRY_H_

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "google/protobuf/message.h"
#include "ops/catalog.h"
#include "ops/device.h"
#include "proto/plan.pb.h"
#include "proto/tuning.pb.h"

namespace haloconv {

class Tuning;

inline constexpr int kPlanFormatVersion = 1;
inline constexpr int64_t kDefaultWorkspaceLimit = int64_t{256} << 20;

struct PlanOptions {
  // Names of kernels or plugins. With `allow`, no others are asked.
  std::vector<std::string> allow;
  std::vector<std::string> deny;
  int64_t workspace_limit = kDefaultWorkspaceLimit;
  // Runs will bring packed weights: choose among the kernels that pack, and leave out that cost.
  bool prepacked = false;
  // Choose among the tilings that accept weights already packed: set it to PackedWeights::packing.
  std::string packing;
  // Choose by the estimates alone.
  bool ignore_tuning = false;

  // Refuses names that the catalog lacks.
  absl::Status Check(const Catalog& catalog) const;
  bool Admits(const KernelEntry& kernel) const;
  bool BringsPackedWeights() const { return prepacked || !packing.empty(); }
};

struct Proposal {
  Plan plan;
  double microseconds = 0;
  int64_t workspace_bytes = 0;
  // It comes from a tuning entry, and its time was measured.
  bool tuned = false;

  bool HasChoiceOf(const Plan& other) const {
    return plan.kernel() == other.kernel() && plan.tiling().value() == other.tiling().value();
  }
};

struct Explanation {
  struct Declined {
    std::string kernel;
    std::string reason;
  };

  Signature signature;
  // The first is the choice: a tuned one, then the cheapest, and by name among equals.
  std::vector<Proposal> proposals;
  std::vector<Declined> declined;
  // If the registry has tuning and none of it applies, why.
  std::string why_not_tuned;
  // If only the workspace limit keeps every kernel out, the least limit that lets one in.
  std::optional<int64_t> least_workspace;

  // An error with every kernel's reason, if there is no proposal.
  absl::Status status() const;
};

enum class Candidates : uint8_t { kBestOfEachKernel, kAll };

class Registry {
 public:
  // Empty.
  Registry() = default;

  // Has the plugins that are linked in, then those that HALOCONV_PLUGIN_PATH names, then those in
  // the folder haloconv_plugins beside the library.
  static Registry& Default();

  // Adds the plugins that are linked into the program.
  absl::Status AddLinkedPlugins();

  // The first failure among the default registry's plugins. The others are loaded regardless.
  const absl::Status& startup_status() const { return startup_status_; }

  // Either adds the whole plugin or changes nothing. Adding the same one again does nothing.
  absl::Status Add(const HaloconvPlugin* plugin) { return Add(plugin, ""); }
  // `path` is a shared library, or a folder of them.
  absl::Status Load(const std::filesystem::path& path);

  // Later plans prefer these entries, also to earlier ones for the same problem and device. An
  // entry may come before the plugin that it needs. LoadTuning adds those of a file.
  void AddTuning(absl::Span<const TuningEntry> entries);

  // Grows whenever a plugin or tuning is added, which may change choices.
  int64_t revision() const { return revision_.load(std::memory_order_acquire); }

  // Plugins, operators, kernels, device kinds and schemas. Valid as long as the registry.
  const Catalog& catalog() const { return *catalog_.load(std::memory_order_acquire); }

  absl::StatusOr<DeviceList> ListDevices(std::string_view kind) const;
  // `name` is kind or kind:index.
  absl::StatusOr<Device> FindDevice(std::string_view name) const;
  absl::StatusOr<Device> FindDevice(DLDevice device) const;

  // The tuned choice if one applies, or else the cheapest proposal. Only the first needs the
  // device.
  absl::StatusOr<Plan> MakePlan(std::string_view operator_name,
                                const google::protobuf::Message& problem,
                                const DeviceDescription& device,
                                const PlanOptions& options = {}) const;

  // What each of the operator's kernels proposes, or why it declines.
  absl::StatusOr<Explanation> Explain(std::string_view operator_name,
                                      const google::protobuf::Message& problem,
                                      const DeviceDescription& device,
                                      const PlanOptions& options = {},
                                      Candidates candidates = Candidates::kBestOfEachKernel) const;

 private:
  absl::Status Add(const HaloconvPlugin* plugin, std::string_view path);
  absl::Status LoadFile(const std::filesystem::path& path);
  absl::StatusOr<Device> FindDevice(std::string_view kind, int index) const;

  const Catalog empty_;
  std::atomic<const Catalog*> catalog_ = &empty_;
  // Null until there is some.
  std::atomic<std::shared_ptr<const Tuning>> tuning_;
  std::atomic<int64_t> revision_ = 0;
  std::mutex mutex_;
  // Earlier catalogs stay, because readers may still hold them.
  std::vector<std::unique_ptr<const Catalog>> history_;
  absl::Status startup_status_;
};

// A static instance makes a plugin that is linked into the program part of the default registry.
struct LinkedPlugin {
  explicit LinkedPlugin(const HaloconvPlugin* (*entry)());
};

}  // namespace haloconv

#endif  // HALOCONV_OPS_REGISTRY_H_
