#include "ops/text_format.h"

#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <system_error>

#include "absl/strings/strip.h"
#include "google/protobuf/io/tokenizer.h"
#include "google/protobuf/text_format.h"
#include "platform/status.h"

namespace haloconv {
namespace {

using google::protobuf::Message;
using google::protobuf::TextFormat;

class PluginTypes : public TextFormat::Finder {
 public:
  explicit PluginTypes(const Registry& registry) : catalog_(registry.catalog()) {}

  const google::protobuf::Descriptor* FindAnyType(const Message& any, const std::string& prefix,
                                                  const std::string& name) const override {
    const Message* type = catalog_.FindMessage(name);
    return type != nullptr ? type->GetDescriptor() : Finder::FindAnyType(any, prefix, name);
  }

 private:
  const Catalog& catalog_;
};

class FirstError : public google::protobuf::io::ErrorCollector {
 public:
  void RecordError(int line, int column, std::string_view message) override {
    status.Update(Invalid("line ", line + 1, ", column ", column + 1, ": ", message));
  }

  absl::Status status;
};

}  // namespace

std::string ToText(const Message& message, const Registry& registry) {
  const PluginTypes types(registry);
  TextFormat::Printer printer;
  printer.SetFinder(&types);
  printer.SetExpandAny(true);
  printer.SetUseShortRepeatedPrimitives(true);
  printer.SetUseUtf8StringEscaping(true);
  std::string text;
  static_cast<void>(printer.PrintToString(message, &text));
  return text;
}

absl::Status ParseText(std::string_view text, Message& message, const Registry& registry) {
  const PluginTypes types(registry);
  FirstError errors;
  TextFormat::Parser parser;
  parser.SetFinder(&types);
  parser.SetRecursionLimit(32);
  parser.RecordErrorsTo(&errors);
  if (!parser.ParseFromString(text, &message)) {
    errors.status.Update(Invalid("not a ", message.GetTypeName()));
  }
  return errors.status;
}

absl::StatusOr<std::string> ReadTextFile(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text;
  for (char block[4096]; file && std::ssize(text) <= kMaxTextFileBytes;) {
    text.append(block, file.read(block, sizeof(block)).gcount());
  }
  if (std::ssize(text) > kMaxTextFileBytes) {
    return Invalid(path.native(), " is larger than the limit of 16 MiB");
  }
  if (!file.eof()) return absl::ErrnoToStatus(errno, absl::StrCat("cannot read ", path.native()));
  if (text.find('\0') != std::string::npos) {
    return Invalid(path.native(), " is not UTF-8 text; save it as UTF-8");
  }
  return std::string(absl::StripPrefix(text, "\xEF\xBB\xBF"));
}

absl::StatusOr<Plan> LoadPlan(const std::filesystem::path& path, const Registry& registry) {
  HALOCONV_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path));
  Plan plan;
  const absl::Status parsed = ParseText(text, plan, registry);
  // A newer format is the better explanation of an unknown field.
  if (plan.format_version() > kPlanFormatVersion) {
    return Invalid(path.native(), " has format_version ", plan.format_version(),
                   ", newer than this library's ", kPlanFormatVersion);
  }
  HALOCONV_RETURN_IF_ERROR(Annotate(parsed, path.native()));
  return plan;
}

absl::Status SavePlan(const Plan& plan, const std::filesystem::path& path,
                      const Registry& registry) {
  std::error_code error;
  const std::filesystem::path target = std::filesystem::weakly_canonical(path, error);
  if (std::filesystem::exists(path, error) && !std::filesystem::is_regular_file(path, error)) {
    return Invalid("cannot write ", path.native(), ": it is not a regular file");
  }
  const std::filesystem::path draft = absl::StrCat(target.native(), ".", getpid(), ".tmp");
  std::ofstream file(draft, std::ios::binary);
  file << "# proto-message: haloconv.Plan\n" << ToText(plan, registry);
  file.close();
  if (file && rename(draft.c_str(), target.c_str()) == 0) return absl::OkStatus();
  const int cause = errno;
  std::filesystem::remove(draft, error);
  return absl::ErrnoToStatus(cause, absl::StrCat("cannot write ", path.native()));
}

}  // namespace haloconv
