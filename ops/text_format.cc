#include "ops/text_format.h"

#include <vector>

#include "absl/strings/ascii.h"
#include "google/protobuf/io/tokenizer.h"
#include "google/protobuf/text_format.h"
#include "ops/text_file.h"
#include "platform/status.h"
#include "utf8_validity.h"

namespace haloconv {
namespace {

using google::protobuf::FieldDescriptor;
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

// The parser takes any bytes as a string, and protobuf later prints complaints about them.
absl::Status CheckStrings(const Message& message) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    const bool many = field->is_repeated();
    for (int i = 0; i < (many ? reflection.FieldSize(message, field) : 1); ++i) {
      if (field->message_type() != nullptr) {
        HALOCONV_RETURN_IF_ERROR(CheckStrings(many
                                                  ? reflection.GetRepeatedMessage(message, field, i)
                                                  : reflection.GetMessage(message, field)));
      } else if (field->type() == FieldDescriptor::TYPE_STRING &&
                 !utf8_range::IsStructurallyValid(
                     many ? reflection.GetRepeatedString(message, field, i)
                          : reflection.GetString(message, field))) {
        return Invalid(field->full_name(), " is not UTF-8 text; save it as UTF-8");
      }
    }
  }
  return absl::OkStatus();
}

std::string Print(const Message& message, const Registry& registry, bool one_line) {
  const PluginTypes types(registry);
  TextFormat::Printer printer;
  printer.SetFinder(&types);
  printer.SetSingleLineMode(one_line);
  printer.SetExpandAny(true);
  printer.SetUseShortRepeatedPrimitives(true);
  printer.SetUseUtf8StringEscaping(true);
  std::string text;
  static_cast<void>(printer.PrintToString(message, &text));
  return text;
}

}  // namespace

std::string ToText(const Message& message, const Registry& registry) {
  return Print(message, registry, false);
}

std::string ToLine(const Message& message, const Registry& registry) {
  return std::string(absl::StripAsciiWhitespace(Print(message, registry, true)));
}

std::string TilingLine(const Plan& plan, const Registry& registry) {
  const absl::StatusOr<std::unique_ptr<Message>> tiling = Unpack(plan.tiling(), registry);
  return tiling.ok() ? ToLine(**tiling, registry) : ToLine(plan.tiling(), registry);
}

absl::StatusOr<std::unique_ptr<Message>> Unpack(const google::protobuf::Any& any,
                                                const Registry& registry) {
  HALOCONV_ASSIGN_OR_RETURN(auto message, registry.catalog().NewMessage(TypeOf(any)));
  if (!message->ParseFromString(any.value())) return Invalid("damaged ", TypeOf(any));
  return message;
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
  return errors.status.ok() ? CheckStrings(message) : errors.status;
}

absl::StatusOr<Plan> LoadPlan(const std::filesystem::path& path, const Registry& registry) {
  HALOCONV_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path));
  Plan plan;
  HALOCONV_RETURN_IF_ERROR(ParseVersioned(text, path, kPlanFormatVersion, plan, registry));
  return plan;
}

absl::Status SavePlan(const Plan& plan, const std::filesystem::path& path,
                      const Registry& registry) {
  return ReplaceTextFile(path, "# proto-message: haloconv.Plan\n" + ToText(plan, registry));
}

}  // namespace haloconv
