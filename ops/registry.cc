// Plugins, tuning and devices. Planning is in registry_planning.cc.
#include "ops/registry.h"

#include <algorithm>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "ops/reply.h"
#include "ops/tuning.h"
#include "platform/shared_library.h"
#include "platform/status.h"

namespace haloconv {
namespace {

using EntryPoint = const HaloconvPlugin* (*)();

std::vector<EntryPoint>& LinkedEntryPoints() {
  static auto& entries = *new std::vector<EntryPoint>;
  return entries;
}

absl::Status LoadPluginPath(Registry& registry) {
  absl::Status status;
  for (std::string_view entry :
       absl::StrSplit(ToView(std::getenv("HALOCONV_PLUGIN_PATH")), ':', absl::SkipEmpty())) {
    // A relative entry would load code from whichever folder the program starts in.
    status.Update(std::filesystem::path(entry).is_absolute()
                      ? registry.Load(entry)
                      : Invalid("'", entry, "' is not an absolute path"));
  }
  return Annotate(status, "HALOCONV_PLUGIN_PATH");
}

}  // namespace

LinkedPlugin::LinkedPlugin(EntryPoint entry) { LinkedEntryPoints().push_back(entry); }

Registry& Registry::Default() {
  static Registry& instance = *[] {
    auto* registry = new Registry;
    absl::Status& status = registry->startup_status_;
    status.Update(registry->AddLinkedPlugins());
    status.Update(LoadPluginPath(*registry));
    const std::filesystem::path beside = OwnDirectory() / "haloconv_plugins";
    if (std::error_code error; beside.is_absolute() && std::filesystem::exists(beside, error)) {
      status.Update(registry->Load(beside));
    }
    return registry;
  }();
  return instance;
}

absl::Status Registry::AddLinkedPlugins() {
  absl::Status status;
  for (EntryPoint entry : LinkedEntryPoints()) status.Update(Add(entry()));
  return status;
}

absl::Status Registry::Add(const HaloconvPlugin* plugin, std::string_view path) {
  const std::scoped_lock lock(mutex_);
  const std::vector<PluginEntry>& plugins = catalog().plugins;
  if (std::ranges::contains(plugins, plugin, &PluginEntry::table)) {
    return absl::OkStatus();
  }
  auto next = std::make_unique<Catalog>(catalog());
  HALOCONV_RETURN_IF_ERROR(next->Add(plugin, path));
  catalog_.store(history_.emplace_back(std::move(next)).get(), std::memory_order_release);
  if (const std::shared_ptr<const Tuning> earlier = tuning_.load()) {
    // Some entries may have been waiting for this plugin's operators.
    auto tuning = std::make_shared<Tuning>();
    tuning->Add(earlier->entries(), *this);
    tuning_.store(std::move(tuning));
  }
  ++revision_;
  return absl::OkStatus();
}

void Registry::AddTuning(absl::Span<const TuningEntry> entries) {
  const std::scoped_lock lock(mutex_);
  const std::shared_ptr<const Tuning> earlier = tuning_.load();
  auto tuning = earlier ? std::make_shared<Tuning>(*earlier) : std::make_shared<Tuning>();
  tuning->Add(entries, *this);
  tuning_.store(std::move(tuning));
  ++revision_;
}

absl::Status Registry::LoadFile(const std::filesystem::path& path) {
  const absl::StatusOr<void*> entry = LoadSymbol(path, "HaloconvGetPlugin");
  const absl::Status status =
      entry.ok() ? Add(reinterpret_cast<EntryPoint>(*entry)(), path.native()) : entry.status();
  return Annotate(status, "plugin ", path.native());
}

absl::Status Registry::Load(const std::filesystem::path& path) {
  std::error_code error;
  if (!std::filesystem::is_directory(path, error)) return LoadFile(path);
  std::vector<std::filesystem::path> files;
  for (std::filesystem::directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    if (entry->path().extension() == ".so") files.push_back(entry->path());
  }
  if (error) return Invalid("plugin folder ", path.native(), ": ", error.message());
  std::ranges::sort(files);
  absl::Status status;
  for (const std::filesystem::path& file : files) status.Update(LoadFile(file));
  return status;
}

absl::StatusOr<DeviceList> Registry::ListDevices(std::string_view kind) const {
  HALOCONV_ASSIGN_OR_RETURN(const DeviceKindEntry* entry, catalog().FindDeviceKind(kind));
  DeviceList list;
  Reply reply;
  reply.result = &list;
  entry->table.list(&reply);
  HALOCONV_RETURN_IF_ERROR(reply.status);
  return list;
}

absl::StatusOr<Device> Registry::FindDevice(std::string_view kind, int index) const {
  HALOCONV_ASSIGN_OR_RETURN(const DeviceKindEntry* entry, catalog().FindDeviceKind(kind));
  HALOCONV_ASSIGN_OR_RETURN(const DeviceList list, ListDevices(kind));
  for (const DeviceDescription& device : list.devices()) {
    if (device.index() == index) return Device(entry->table, device);
  }
  return absl::NotFoundError(absl::StrCat(
      "there is no device ", kind, ":", index, " (",
      list.absence().empty() ? absl::StrCat("found ", list.devices_size()) : list.absence(), ")"));
}

absl::StatusOr<Device> Registry::FindDevice(std::string_view name) const {
  const size_t colon = name.find(':');
  int index = 0;
  if (colon != std::string_view::npos && !absl::SimpleAtoi(name.substr(colon + 1), &index)) {
    return Invalid("a device is written kind or kind:index, not '", name, "'");
  }
  return FindDevice(name.substr(0, colon), index);
}

absl::StatusOr<Device> Registry::FindDevice(DLDevice device) const {
  for (const DeviceKindEntry& kind : catalog().device_kinds) {
    if (kind.table.dlpack_type == device.device_type)
      return FindDevice(kind.name, device.device_id);
  }
  return absl::NotFoundError(
      absl::StrCat("no plugin serves DLPack device type ", static_cast<int>(device.device_type)));
}

}  // namespace haloconv
