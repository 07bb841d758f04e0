// Plans and problems as text that a person can read and edit. An Any is written out in full, with
// the schemas that the registry's plugins brought.
#ifndef HALOCONV_OPS_TEXT_FORMAT_H_
#define HALOCONV_OPS_TEXT_FORMAT_H_

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "google/protobuf/message.h"
#include "ops/registry.h"
#include "platform/status.h"
#include "proto/plan.pb.h"

namespace haloconv {

std::string ToText(const google::protobuf::Message& message,
                   const Registry& registry = Registry::Default());

// The same on one line.
std::string ToLine(const google::protobuf::Message& message,
                   const Registry& registry = Registry::Default());

// A plan's tiling on one line, without its type.
std::string TilingLine(const Plan& plan, const Registry& registry = Registry::Default());

// The message inside an Any.
absl::StatusOr<std::unique_ptr<google::protobuf::Message>> Unpack(
    const google::protobuf::Any& any, const Registry& registry = Registry::Default());

// An error names the line and the column.
absl::Status ParseText(std::string_view text, google::protobuf::Message& message,
                       const Registry& registry = Registry::Default());

// Parses a file's text into a message that has a format_version.
template <class Message>
absl::Status ParseVersioned(std::string_view text, const std::filesystem::path& path,
                            int newest_version, Message& message, const Registry& registry) {
  const absl::Status parsed = ParseText(text, message, registry);
  // A newer format is the better explanation of an unknown field.
  if (message.format_version() > newest_version) {
    return Invalid(path.native(), " has format_version ", message.format_version(),
                   ", newer than this library's ", newest_version);
  }
  return Annotate(parsed, path.native());
}

absl::StatusOr<Plan> LoadPlan(const std::filesystem::path& path,
                              const Registry& registry = Registry::Default());

// Replaces the file whole, or not at all.
absl::Status SavePlan(const Plan& plan, const std::filesystem::path& path,
                      const Registry& registry = Registry::Default());

}  // namespace haloconv

#endif  // HALOCONV_OPS_TEXT_FORMAT_H_
