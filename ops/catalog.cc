#include "ops/catalog.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "ops/reply.h"
#include "platform/status.h"

namespace haloconv {
namespace {

template <class T>
absl::Span<const T* const> UntilNull(const T* const* list) {
  size_t count = 0;
  while (list != nullptr && list[count] != nullptr) ++count;
  return {list, count};
}

template <class Entry>
absl::StatusOr<const Entry*> Find(const std::vector<Entry>& entries, std::string_view what,
                                  std::string_view name) {
  const auto found = std::ranges::find(entries, name, &Entry::name);
  if (found != entries.end()) return &*found;
  const auto format = [](std::string* out, const Entry& entry) { out->append(entry.name); };
  return absl::NotFoundError(absl::StrCat("there is no ", what, " '", name,
                                          "' (known: ", absl::StrJoin(entries, ", ", format), ")"));
}

template <class Entry>
absl::Status CheckNew(std::string_view what, std::string_view name,
                      const absl::StatusOr<const Entry*>& existing) {
  if (name.empty()) return Invalid("it has a ", what, " with no name");
  if (!existing.ok()) return absl::OkStatus();
  return absl::AlreadyExistsError(absl::StrCat("a ", what, " '", name, "' is already registered"));
}

absl::Status AddOperator(const HaloconvOperator& table, const std::string& plugin, Schemas& schemas,
                         Catalog& catalog) {
  OperatorEntry entry{.name = std::string(ToView(table.name)), .plugin = plugin, .table = table};
  HALOCONV_RETURN_IF_ERROR(CheckNew("operator", entry.name, catalog.FindOperator(entry.name)));
  for (const char* alias : UntilNull(table.aliases)) {
    HALOCONV_RETURN_IF_ERROR(CheckNew("operator", alias, catalog.FindOperator(alias)));
    entry.aliases.emplace_back(alias);
  }
  HALOCONV_RETURN_IF_ERROR(schemas.Add(ToView(table.schemas)));
  entry.problem = schemas.Prototype(ToView(table.problem_type));
  if (entry.problem == nullptr || table.describe == nullptr) {
    return Invalid("operator '", entry.name, "' needs `describe` and its problem's schema");
  }
  catalog.operators.push_back(std::move(entry));
  return absl::OkStatus();
}

// The kernel's operator and device kind may come with a later plugin.
absl::Status AddKernel(const HaloconvKernel& table, const std::string& plugin, Schemas& schemas,
                       Catalog& catalog) {
  KernelEntry entry{.name = std::string(ToView(table.name)),
                    .plugin = plugin,
                    .operator_name = std::string(ToView(table.operator_name)),
                    .device_kind = std::string(ToView(table.device_kind)),
                    .tiling_type = std::string(ToView(table.tiling_type)),
                    .table = table};
  HALOCONV_RETURN_IF_ERROR(CheckNew("kernel", entry.name, catalog.FindKernel(entry.name)));
  if (entry.operator_name.empty() || entry.device_kind.empty() || entry.tiling_type.empty() ||
      table.propose == nullptr || table.prepare == nullptr || table.run == nullptr) {
    return Invalid("kernel '", entry.name,
                   "' needs an operator, a device kind, a tiling type, propose, prepare and run");
  }
  HALOCONV_RETURN_IF_ERROR(schemas.Add(ToView(table.schemas)));
  for (const char* feature : UntilNull(table.understood)) entry.understood.insert(feature);
  catalog.kernels.push_back(std::move(entry));
  return absl::OkStatus();
}

absl::Status AddDeviceKind(const HaloconvDeviceKind& table, const std::string& plugin,
                           Catalog& catalog) {
  const std::string name(ToView(table.name));
  HALOCONV_RETURN_IF_ERROR(CheckNew("device kind", name, catalog.FindDeviceKind(name)));
  if (table.list == nullptr || table.allocate == nullptr || table.release == nullptr ||
      table.copy_to_device == nullptr || table.copy_to_host == nullptr ||
      table.synchronize == nullptr || table.time == nullptr) {
    return Invalid("device kind '", name, "' lacks one of its functions");
  }
  catalog.device_kinds.push_back({name, plugin, table});
  return absl::OkStatus();
}

}  // namespace

bool OperatorEntry::IsCalled(std::string_view candidate) const {
  return name == candidate || std::ranges::contains(aliases, candidate);
}

absl::StatusOr<Signature> OperatorEntry::Describe(const std::string& alias,
                                                  std::string_view serialized) const {
  Signature signature;
  Reply reply;
  reply.result = &signature;
  table.describe(alias.c_str(), ToBytes(serialized), &reply);
  HALOCONV_RETURN_IF_ERROR(reply.status);
  return signature;
}

absl::StatusOr<std::unique_ptr<google::protobuf::Message>> OperatorEntry::Canonicalize(
    std::string_view serialized) const {
  std::unique_ptr<google::protobuf::Message> canonical(problem->New());
  Reply reply;
  reply.result = canonical.get();
  if (table.canonicalize != nullptr) {
    table.canonicalize(ToBytes(serialized), &reply);
  } else {
    reply.message(&reply, ToBytes(serialized));
  }
  HALOCONV_RETURN_IF_ERROR(reply.status);
  return canonical;
}

absl::Status KernelEntry::Understands(absl::Span<const std::string_view> features) const {
  for (std::string_view feature : features) {
    if (!understood.contains(feature)) return Decline("it does not understand ", feature);
  }
  return absl::OkStatus();
}

absl::Status Catalog::Add(const HaloconvPlugin* plugin, std::string_view path) {
  if (plugin == nullptr) return Invalid("its entry point returned nothing");
  const HaloconvPlugin table = ReadTable(plugin);
  if (table.abi_version != HALOCONV_ABI_VERSION) {
    return Invalid("it was built for ABI version ", table.abi_version, ", and this library has ",
                   HALOCONV_ABI_VERSION);
  }
  const std::string name(ToView(table.name));
  HALOCONV_RETURN_IF_ERROR(CheckNew("plugin", name, FindPlugin(name)));
  auto schemas = std::make_shared<Schemas>();
  for (const HaloconvOperator* entry : UntilNull(table.operators)) {
    HALOCONV_RETURN_IF_ERROR(AddOperator(ReadTable(entry), name, *schemas, *this));
  }
  for (const HaloconvKernel* entry : UntilNull(table.kernels)) {
    HALOCONV_RETURN_IF_ERROR(AddKernel(ReadTable(entry), name, *schemas, *this));
  }
  for (const HaloconvDeviceKind* entry : UntilNull(table.device_kinds)) {
    HALOCONV_RETURN_IF_ERROR(AddDeviceKind(ReadTable(entry), name, *this));
  }
  plugins.push_back({name, std::string(path), plugin, std::move(schemas)});
  return absl::OkStatus();
}

absl::StatusOr<const PluginEntry*> Catalog::FindPlugin(std::string_view name) const {
  return Find(plugins, "plugin", name);
}

absl::StatusOr<const OperatorEntry*> Catalog::FindOperator(std::string_view name) const {
  for (const OperatorEntry& entry : operators) {
    if (entry.IsCalled(name)) return &entry;
  }
  return Find(operators, "operator", name);
}

absl::StatusOr<const KernelEntry*> Catalog::FindKernel(std::string_view name) const {
  return Find(kernels, "kernel", name);
}

absl::StatusOr<const DeviceKindEntry*> Catalog::FindDeviceKind(std::string_view name) const {
  return Find(device_kinds, "device kind", name);
}

const google::protobuf::Message* Catalog::FindMessage(std::string_view type) const {
  for (const PluginEntry& plugin : plugins) {
    if (const auto* message = plugin.schemas->Prototype(type)) return message;
  }
  return nullptr;
}

absl::StatusOr<std::unique_ptr<google::protobuf::Message>> Catalog::NewMessage(
    std::string_view type) const {
  const google::protobuf::Message* prototype = FindMessage(type);
  if (prototype == nullptr) return Invalid("no plugin has the schema of ", type);
  return std::unique_ptr<google::protobuf::Message>(prototype->New());
}

}  // namespace haloconv
