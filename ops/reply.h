// The host's side of a call into a plugin.
#ifndef HALOCONV_OPS_REPLY_H_
#define HALOCONV_OPS_REPLY_H_

#include <algorithm>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "google/protobuf/message_lite.h"
#include "ops/plugin_abi.h"

namespace haloconv {

inline HaloconvBytes ToBytes(std::string_view text) { return {text.data(), text.size()}; }

inline std::string_view ToView(HaloconvBytes bytes) {
  return {static_cast<const char*>(bytes.data), bytes.size};
}

inline std::string_view ToView(const char* text) { return text == nullptr ? "" : text; }

// Copies a table that may be older or newer than ours. Fields that it lacks are zero.
template <class Table>
Table ReadTable(const Table* table) {
  Table copy{};
  // A damaged size must not cut a pointer in two.
  const size_t size = table->size - table->size % alignof(Table);
  std::memcpy(&copy, table, std::min(size, sizeof(Table)));
  return copy;
}

// Collects what a plugin replies. Set the member for the kind of result that the call gives.
struct Reply : HaloconvReply {
  Reply();

  absl::Status status;
  google::protobuf::MessageLite* result = nullptr;
  std::optional<absl::FunctionRef<void(const HaloconvProposal&)>> on_proposal;
  std::optional<absl::FunctionRef<void(const HaloconvPrepared&)>> on_prepared;
};

}  // namespace haloconv

#endif  // HALOCONV_OPS_REPLY_H_
