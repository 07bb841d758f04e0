// Plans and problems as text that a person can read and edit. An Any is written out in full, with
// the schemas that the registry's plugins brought.
#ifndef HALOCONV_OPS_TEXT_FORMAT_H_
#define HALOCONV_OPS_TEXT_FORMAT_H_

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "google/protobuf/message.h"
#include "ops/registry.h"
#include "proto/plan.pb.h"

namespace haloconv {

inline constexpr int64_t kMaxTextFileBytes = int64_t{16} << 20;

std::string ToText(const google::protobuf::Message& message,
                   const Registry& registry = Registry::Default());

// An error names the line and the column.
absl::Status ParseText(std::string_view text, google::protobuf::Message& message,
                       const Registry& registry = Registry::Default());

// Reads UTF-8, with or without a byte-order mark.
absl::StatusOr<std::string> ReadTextFile(const std::filesystem::path& path);

absl::StatusOr<Plan> LoadPlan(const std::filesystem::path& path,
                              const Registry& registry = Registry::Default());

// Replaces the file whole, or not at all.
absl::Status SavePlan(const Plan& plan, const std::filesystem::path& path,
                      const Registry& registry = Registry::Default());

}  // namespace haloconv

#endif  // HALOCONV_OPS_TEXT_FORMAT_H_
