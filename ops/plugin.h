// A header-only helper that turns C++ classes into the tables of plugin_abi.h:
//
//   const HaloconvPlugin* HaloconvGetPlugin() {
//     return haloconv::plugin::Make<MyOperator, MyKernel, MyDeviceKind>("my_plugin");
//   }
//
// The concepts below say what each class provides.
#ifndef HALOCONV_OPS_PLUGIN_H_
#define HALOCONV_OPS_PLUGIN_H_

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <exception>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/descriptor.pb.h"
#include "ops/plugin_abi.h"
#include "platform/status.h"
#include "proto/device.pb.h"
#include "proto/signature.pb.h"

namespace haloconv::plugin {

// See HaloconvQuery.
struct Query {
  DeviceDescription device;
  int64_t workspace_limit = 0;
  std::string_view packing;
  bool prepacked = false;
  bool all = false;
  bool named = false;
};

template <class Tiling>
struct Proposal {
  Tiling tiling;
  double microseconds = 0;
  int64_t workspace_bytes = 0;
  std::string packing;
};

template <class Tiling>
using Proposals = absl::StatusOr<std::vector<Proposal<Tiling>>>;

// See HaloconvPrepared.
struct Requirements {
  int64_t workspace_bytes = 0;
  int64_t prepacked_workspace_bytes = 0;
  int64_t packed_bytes = 0;
  std::string packing;
  std::vector<int64_t> grid;
};

// May also have kAliases, an array of names, and Canonicalize(problem): see HaloconvOperator.
template <class T>
concept OperatorClass = requires(std::string_view name, const typename T::Problem& problem) {
  { T::kName } -> std::convertible_to<const char*>;
  { T::Describe(name, problem) } -> std::same_as<absl::StatusOr<Signature>>;
};

// An object of the class is one prepared plan. It may also have requirements() and Pack(call).
template <class T>
concept KernelClass = requires(const typename T::Problem& problem, const typename T::Tiling& tiling,
                               const Query& query, const T& kernel, const HaloconvCall& call) {
  { T::kName } -> std::convertible_to<const char*>;
  { T::kOperator } -> std::convertible_to<const char*>;
  { T::kDeviceKind } -> std::convertible_to<const char*>;
  { T::kUnderstood[0] } -> std::convertible_to<const char*>;
  { T::Propose(problem, query) } -> std::same_as<Proposals<typename T::Tiling>>;
  { T::Prepare(problem, query.device, tiling) } -> std::same_as<absl::StatusOr<T>>;
  { kernel.Run(call) } -> std::same_as<absl::Status>;
};

using Work = absl::FunctionRef<void(void* stream)>;

template <class T>
concept DeviceKindClass =
    requires(int index, void* memory, int64_t bytes, Work work, absl::Span<double> microseconds) {
      { T::kName } -> std::convertible_to<const char*>;
      { T::kDlpackType } -> std::convertible_to<DLDeviceType>;
      { T::List() } -> std::convertible_to<DeviceList>;
      { T::Allocate(index, bytes) } -> std::same_as<absl::StatusOr<void*>>;
      T::Release(index, memory);
      { T::CopyToDevice(index, memory, memory, bytes) } -> std::same_as<absl::Status>;
      { T::CopyToHost(index, memory, memory, bytes) } -> std::same_as<absl::Status>;
      { T::Synchronize(index) } -> std::same_as<absl::Status>;
      { T::Time(index, work, microseconds) } -> std::same_as<absl::Status>;
    };

// Calls task(0) to task(count - 1) on the host's threads.
inline void ParallelFor(const HaloconvCall& call, int64_t count,
                        absl::FunctionRef<void(int64_t)> task) {
  call.parallel_for(
      &call, count,
      [](void* closure, int64_t index) { (*static_cast<decltype(task)*>(closure))(index); }, &task);
}

namespace internal {

inline HaloconvBytes Bytes(const std::string& text) { return {text.data(), text.size()}; }

template <class Message>
absl::StatusOr<Message> Parse(HaloconvBytes bytes) {
  Message message;
  if (!message.ParseFromArray(bytes.data, static_cast<int>(bytes.size))) {
    return Invalid("damaged ", message.GetTypeName());
  }
  return message;
}

// Nothing may be thrown across the boundary.
template <class Body>
void Guard(HaloconvReply* reply, Body body) {
  try {
    const absl::Status status = body();
    if (!status.ok()) reply->error(reply, status.raw_code(), std::string(status.message()).c_str());
  } catch (const std::exception& exception) {
    reply->error(reply, static_cast<int32_t>(absl::StatusCode::kInternal), exception.what());
  }
}

inline void AddFile(const google::protobuf::FileDescriptor& file,
                    google::protobuf::FileDescriptorSet& set) {
  const auto same = [&](const auto& added) { return added.name() == file.name(); };
  if (std::ranges::any_of(set.file(), same)) return;
  for (int i = 0; i < file.dependency_count(); ++i) AddFile(*file.dependency(i), set);
  file.CopyTo(set.add_file());
}

struct Schema {
  std::string type;
  std::string files;
};

template <class Message>
const Schema& SchemaOf() {
  static const Schema& schema = *[] {
    google::protobuf::FileDescriptorSet set;
    AddFile(*Message::descriptor()->file(), set);
    return new Schema{std::string(Message::descriptor()->full_name()), set.SerializeAsString()};
  }();
  return schema;
}

template <class Names>
const char* const* NullTerminated(const Names& names) {
  auto* list = new const char*[std::size(names) + 1]();
  std::ranges::copy(names, list);
  return list;
}

template <OperatorClass T>
HaloconvOperator Table() {
  const Schema& schema = SchemaOf<typename T::Problem>();
  HaloconvOperator table{sizeof(table), T::kName, nullptr, Bytes(schema.files),
                         schema.type.c_str()};
  if constexpr (requires { T::kAliases; }) table.aliases = NullTerminated(T::kAliases);
  table.describe = [](const char* name, HaloconvBytes bytes, HaloconvReply* reply) {
    Guard(reply, [&]() -> absl::Status {
      HALOCONV_ASSIGN_OR_RETURN(const auto problem, Parse<typename T::Problem>(bytes));
      HALOCONV_ASSIGN_OR_RETURN(const Signature signature, T::Describe(name, problem));
      reply->message(reply, Bytes(signature.SerializeAsString()));
      return absl::OkStatus();
    });
  };
  if constexpr (requires { &T::Canonicalize; }) {
    table.canonicalize = [](HaloconvBytes bytes, HaloconvReply* reply) {
      Guard(reply, [&]() -> absl::Status {
        HALOCONV_ASSIGN_OR_RETURN(const auto problem, Parse<typename T::Problem>(bytes));
        HALOCONV_ASSIGN_OR_RETURN(const auto canonical, T::Canonicalize(problem));
        reply->message(reply, Bytes(canonical.SerializeAsString()));
        return absl::OkStatus();
      });
    };
  }
  return table;
}

template <KernelClass T>
absl::Status Propose(const HaloconvQuery& raw, HaloconvReply* reply) {
  HALOCONV_ASSIGN_OR_RETURN(const auto problem, Parse<typename T::Problem>(raw.problem));
  Query query{.workspace_limit = raw.workspace_limit,
              .packing = raw.packing,
              .prepacked = raw.prepacked != 0,
              .all = raw.all != 0,
              .named = raw.named != 0};
  HALOCONV_ASSIGN_OR_RETURN(query.device, Parse<DeviceDescription>(raw.device));
  HALOCONV_ASSIGN_OR_RETURN(const auto proposals, T::Propose(problem, query));
  for (const auto& proposal : proposals) {
    const std::string tiling = proposal.tiling.SerializeAsString();
    const HaloconvProposal table{sizeof(table), Bytes(tiling), proposal.microseconds,
                                 proposal.workspace_bytes, proposal.packing.c_str()};
    reply->proposal(reply, &table);
  }
  return absl::OkStatus();
}

template <KernelClass T>
absl::Status Prepare(HaloconvBytes problem_bytes, HaloconvBytes device_bytes,
                     HaloconvBytes tiling_bytes, HaloconvReply* reply) {
  HALOCONV_ASSIGN_OR_RETURN(const auto problem, Parse<typename T::Problem>(problem_bytes));
  HALOCONV_ASSIGN_OR_RETURN(const auto device, Parse<DeviceDescription>(device_bytes));
  HALOCONV_ASSIGN_OR_RETURN(const auto tiling, Parse<typename T::Tiling>(tiling_bytes));
  HALOCONV_ASSIGN_OR_RETURN(T kernel, T::Prepare(problem, device, tiling));
  Requirements needs;
  if constexpr (requires { kernel.requirements(); }) needs = kernel.requirements();
  const HaloconvPrepared table{sizeof(table),         new T(std::move(kernel)),
                               needs.workspace_bytes, needs.prepacked_workspace_bytes,
                               needs.packed_bytes,    needs.packing.c_str(),
                               needs.grid.data(),     static_cast<int32_t>(needs.grid.size())};
  reply->prepared(reply, &table);
  return absl::OkStatus();
}

template <KernelClass T>
HaloconvKernel Table() {
  const Schema& schema = SchemaOf<typename T::Tiling>();
  HaloconvKernel table{sizeof(table),
                       T::kName,
                       T::kOperator,
                       T::kDeviceKind,
                       Bytes(schema.files),
                       schema.type.c_str(),
                       NullTerminated(T::kUnderstood)};
  table.propose = [](const HaloconvQuery* query, HaloconvReply* reply) {
    Guard(reply, [&] { return Propose<T>(*query, reply); });
  };
  table.prepare = [](HaloconvBytes problem, HaloconvBytes device, HaloconvBytes tiling,
                     HaloconvReply* reply) {
    Guard(reply, [&] { return Prepare<T>(problem, device, tiling, reply); });
  };
  if constexpr (requires { &T::Pack; }) {
    table.pack = [](const void* handle, const HaloconvCall* call, HaloconvReply* reply) {
      Guard(reply, [&] { return static_cast<const T*>(handle)->Pack(*call); });
    };
  }
  table.run = [](const void* handle, const HaloconvCall* call, HaloconvReply* reply) {
    Guard(reply, [&] { return static_cast<const T*>(handle)->Run(*call); });
  };
  table.destroy = [](void* handle) { delete static_cast<T*>(handle); };
  return table;
}

template <DeviceKindClass T>
HaloconvDeviceKind Table() {
  HaloconvDeviceKind table{sizeof(table), T::kName, T::kDlpackType};
  table.list = [](HaloconvReply* reply) {
    Guard(reply, [&] {
      reply->message(reply, Bytes(T::List().SerializeAsString()));
      return absl::OkStatus();
    });
  };
  table.allocate = [](int32_t index, int64_t bytes, HaloconvReply* reply) {
    void* memory = nullptr;
    Guard(reply, [&]() -> absl::Status {
      HALOCONV_ASSIGN_OR_RETURN(memory, T::Allocate(index, bytes));
      return absl::OkStatus();
    });
    return memory;
  };
  table.release = [](int32_t index, void* memory) { T::Release(index, memory); };
  table.copy_to_device = [](int32_t index, void* to, const void* from, int64_t bytes,
                            HaloconvReply* reply) {
    Guard(reply, [&] { return T::CopyToDevice(index, to, from, bytes); });
  };
  table.copy_to_host = [](int32_t index, void* to, const void* from, int64_t bytes,
                          HaloconvReply* reply) {
    Guard(reply, [&] { return T::CopyToHost(index, to, from, bytes); });
  };
  table.synchronize = [](int32_t index, HaloconvReply* reply) {
    Guard(reply, [&] { return T::Synchronize(index); });
  };
  table.time = [](int32_t index, HaloconvWork work, void* closure, int32_t count,
                  double* microseconds, HaloconvReply* reply) {
    Guard(reply, [&] {
      return T::Time(
          index, [&](void* stream) { work(closure, stream); }, absl::MakeSpan(microseconds, count));
    });
  };
  return table;
}

// The tables of those classes that make an Entry.
template <class Entry, class... Classes>
const Entry* const* List() {
  auto* list = new const Entry*[sizeof...(Classes) + 1]();
  const Entry** next = list;
  const auto add = [&]<class T>() {
    if constexpr (std::is_same_v<decltype(Table<T>()), Entry>) *next++ = new Entry(Table<T>());
  };
  (add.template operator()<Classes>(), ...);
  return list;
}

}  // namespace internal

// Builds the plugin on the first call. Its tables are never freed, as the ABI asks.
template <class... Classes>
const HaloconvPlugin* Make(const char* name) {
  static const HaloconvPlugin plugin{sizeof(plugin),
                                     HALOCONV_ABI_VERSION,
                                     name,
                                     internal::List<HaloconvOperator, Classes...>(),
                                     internal::List<HaloconvKernel, Classes...>(),
                                     internal::List<HaloconvDeviceKind, Classes...>()};
  return &plugin;
}

}  // namespace haloconv::plugin

#endif  // HALOCONV_OPS_PLUGIN_H_
