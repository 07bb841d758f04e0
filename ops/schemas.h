// The protobuf schemas that a plugin brings, which the core knows only by reflection.
#ifndef HALOCONV_OPS_SCHEMAS_H_
#define HALOCONV_OPS_SCHEMAS_H_

#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "google/protobuf/any.pb.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/dynamic_message.h"
#include "google/protobuf/message.h"

namespace haloconv {

class Schemas {
 public:
  // Takes a serialized FileDescriptorSet.
  absl::Status Add(std::string_view files);

  // An empty message of a type, or null if there is no such type.
  const google::protobuf::Message* Prototype(std::string_view type) const;

 private:
  google::protobuf::DescriptorPool pool_;
  mutable google::protobuf::DynamicMessageFactory factory_;
};

// The full name of the message inside.
inline std::string_view TypeOf(const google::protobuf::Any& any) {
  const std::string_view url = any.type_url();
  return url.substr(url.rfind('/') + 1);
}

// Appends the full names of the fields that a message sets, at any depth, and of their enum values.
// Refuses fields and values that its schema lacks.
absl::Status ListFeatures(const google::protobuf::Message& message,
                          std::vector<std::string_view>& features);

}  // namespace haloconv

#endif  // HALOCONV_OPS_SCHEMAS_H_
