// What a registry holds at one moment. Adding a plugin makes a new catalog, so that readers need no
// lock and a plugin that fails halfway leaves no trace.
#ifndef HALOCONV_OPS_CATALOG_H_
#define HALOCONV_OPS_CATALOG_H_

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "google/protobuf/message.h"
#include "ops/plugin_abi.h"
#include "ops/schemas.h"
#include "proto/signature.pb.h"

namespace haloconv {

struct PluginEntry {
  std::string name;
  // Empty for a plugin that is linked in.
  std::string path;
  const HaloconvPlugin* table = nullptr;
  std::shared_ptr<const Schemas> schemas;
};

struct OperatorEntry {
  std::string name;
  std::string plugin;
  std::vector<std::string> aliases;
  // An empty problem.
  const google::protobuf::Message* problem = nullptr;
  HaloconvOperator table = {};

  bool IsCalled(std::string_view candidate) const;
  absl::StatusOr<Signature> Describe(const std::string& alias, std::string_view serialized) const;
  // The problem as tuning files spell it.
  absl::StatusOr<std::unique_ptr<google::protobuf::Message>> Canonicalize(
      std::string_view serialized) const;
};

struct KernelEntry {
  std::string name;
  std::string plugin;
  std::string operator_name;
  std::string device_kind;
  std::string tiling_type;
  absl::flat_hash_set<std::string> understood;
  HaloconvKernel table = {};

  // Declines if the kernel did not list one of a problem's features.
  absl::Status Understands(absl::Span<const std::string_view> features) const;
};

struct DeviceKindEntry {
  std::string name;
  std::string plugin;
  HaloconvDeviceKind table = {};
};

struct Catalog {
  std::vector<PluginEntry> plugins;
  std::vector<OperatorEntry> operators;
  std::vector<KernelEntry> kernels;
  std::vector<DeviceKindEntry> device_kinds;

  // Checks a plugin's tables and adds what they hold. After an error, discard the catalog.
  absl::Status Add(const HaloconvPlugin* plugin, std::string_view path);

  // An error lists the names that exist.
  absl::StatusOr<const PluginEntry*> FindPlugin(std::string_view name) const;
  absl::StatusOr<const OperatorEntry*> FindOperator(std::string_view name) const;
  absl::StatusOr<const KernelEntry*> FindKernel(std::string_view name) const;
  absl::StatusOr<const DeviceKindEntry*> FindDeviceKind(std::string_view name) const;

  // An empty message of a type that some plugin defines, or null.
  const google::protobuf::Message* FindMessage(std::string_view type) const;
  absl::StatusOr<std::unique_ptr<google::protobuf::Message>> NewMessage(
      std::string_view type) const;
};

}  // namespace haloconv

#endif  // HALOCONV_OPS_CATALOG_H_
