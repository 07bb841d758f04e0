#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "tools/commands.h"

namespace haloconv {
namespace {

std::string Summary(const DeviceDescription& device) {
  if (device.has_cpu()) {
    return absl::StrCat(device.name(), ", ", device.cpu().instruction_set(), ", ",
                        device.cpu().threads(), " threads");
  }
  if (!device.has_cuda()) return device.name();
  return absl::StrCat(device.name(), ", sm_", device.cuda().compute_capability(), ", ",
                      device.cuda().multiprocessors(), " multiprocessors");
}

void ListDevices(const Registry& registry) {
  absl::PrintF("\nDevices\n");
  for (const DeviceKindEntry& kind : registry.catalog().device_kinds) {
    const absl::StatusOr<DeviceList> list = registry.ListDevices(kind.name);
    if (!list.ok() || list->devices().empty()) {
      absl::PrintF("  %-28s none: %s\n", kind.name,
                   list.ok() ? list->absence() : list.status().message());
      continue;
    }
    for (const DeviceDescription& device : list->devices()) {
      absl::PrintF("  %-28s %s\n", absl::StrCat(kind.name, ":", device.index()), Summary(device));
    }
  }
  absl::PrintF("\nStored descriptions, for plan\n");
  for (std::string_view name : StoredDeviceNames()) {
    absl::PrintF("  %-28s %s\n", name, Summary(StoredDevice(name).value_or(DeviceDescription())));
  }
}

}  // namespace

absl::Status ListCommand(const Registry& registry, const Flags& flags) {
  const Catalog& catalog = registry.catalog();
  if (!flags.schema.empty()) {
    const google::protobuf::Message* type = catalog.FindMessage(flags.schema);
    if (type == nullptr) return Invalid("no plugin defines the message ", flags.schema);
    absl::PrintF("%s", type->GetDescriptor()->DebugString());
    return absl::OkStatus();
  }
  absl::PrintF("Plugins\n");
  for (const PluginEntry& plugin : catalog.plugins) {
    absl::PrintF("  %-28s %s\n", plugin.name, plugin.path.empty() ? "built in" : plugin.path);
  }
  absl::PrintF("\nOperators\n");
  for (const OperatorEntry& op : catalog.operators) {
    absl::PrintF("  %-28s %s, from %s%s%s\n", op.name, op.problem->GetTypeName(), op.plugin,
                 op.aliases.empty() ? "" : "; also ", absl::StrJoin(op.aliases, ", "));
  }
  absl::PrintF("\nKernels\n");
  for (const KernelEntry& kernel : catalog.kernels) {
    absl::PrintF("  %-28s %s on %s, %s, from %s\n", kernel.name, kernel.operator_name,
                 kernel.device_kind, kernel.tiling_type, kernel.plugin);
  }
  ListDevices(registry);
  return absl::OkStatus();
}

}  // namespace haloconv
