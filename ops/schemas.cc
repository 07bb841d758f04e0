#include "ops/schemas.h"

#include <string>

#include "google/protobuf/descriptor.pb.h"
#include "platform/status.h"

namespace haloconv {
namespace {

using google::protobuf::DescriptorPool;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// Without a collector, protobuf prints its errors.
class FirstError : public DescriptorPool::ErrorCollector {
 public:
  void RecordError(std::string_view file, std::string_view /*element*/,
                   const Message* /*descriptor*/, ErrorLocation /*location*/,
                   std::string_view message) override {
    status.Update(Invalid("schema ", file, ": ", message));
  }

  absl::Status status;
};

// `index` counts only in a repeated field.
absl::Status ListValueFeatures(const Message& message, const FieldDescriptor& field, int index,
                               std::vector<std::string_view>& features) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  if (field.message_type() != nullptr) {
    return ListFeatures(field.is_repeated() ? reflection.GetRepeatedMessage(message, &field, index)
                                            : reflection.GetMessage(message, &field),
                        features);
  }
  const int number = field.is_repeated() ? reflection.GetRepeatedEnumValue(message, &field, index)
                                         : reflection.GetEnumValue(message, &field);
  const auto* value = field.enum_type()->FindValueByNumber(number);
  if (value == nullptr) return Invalid(field.full_name(), " has the unknown value ", number);
  features.push_back(value->full_name());
  return absl::OkStatus();
}

}  // namespace

absl::Status Schemas::Add(std::string_view files) {
  google::protobuf::FileDescriptorSet set;
  if (!set.ParseFromString(files)) return Invalid("its schemas are not a FileDescriptorSet");
  FirstError errors;
  for (const auto& file : set.file()) pool_.BuildFileCollectingErrors(file, &errors);
  return errors.status;
}

const Message* Schemas::Prototype(std::string_view type) const {
  const google::protobuf::Descriptor* descriptor = pool_.FindMessageTypeByName(type);
  return descriptor == nullptr ? nullptr : factory_.GetPrototype(descriptor);
}

absl::Status ListFeatures(const Message& message, std::vector<std::string_view>& features) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  if (const auto& unknown = reflection.GetUnknownFields(message); !unknown.empty()) {
    return Invalid(message.GetTypeName(), " has the unknown field ", unknown.field(0).number());
  }
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    features.push_back(field->full_name());
    if (field->message_type() == nullptr && field->enum_type() == nullptr) continue;
    const int count = field->is_repeated() ? reflection.FieldSize(message, field) : 1;
    for (int i = 0; i < count; ++i) {
      HALOCONV_RETURN_IF_ERROR(ListValueFeatures(message, *field, i, features));
    }
  }
  return absl::OkStatus();
}

}  // namespace haloconv
