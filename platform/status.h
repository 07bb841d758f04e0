// Shorthands for making and passing on an absl::Status.
#ifndef HALOCONV_PLATFORM_STATUS_H_
#define HALOCONV_PLATFORM_STATUS_H_

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace haloconv {

template <class... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// Why a kernel does not take a valid problem.
template <class... Parts>
absl::Status Decline(const Parts&... parts) {
  return absl::UnimplementedError(absl::StrCat(parts...));
}

// Puts `context` in front of an error's message.
template <class... Parts>
absl::Status Annotate(const absl::Status& status, const Parts&... context) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(context..., ": ", status.message())};
}

}  // namespace haloconv

#define HALOCONV_RETURN_IF_ERROR(expression)                                \
  do {                                                                      \
    if (absl::Status haloconv_status = (expression); !haloconv_status.ok()) \
      return haloconv_status;                                               \
  } while (false)

#define HALOCONV_JOIN_TOKENS(a, b) a##b
#define HALOCONV_JOIN(a, b) HALOCONV_JOIN_TOKENS(a, b)
#define HALOCONV_ASSIGN_OR_RETURN_THROUGH(result, target, ...) \
  auto result = (__VA_ARGS__);                                 \
  if (!result.ok()) return std::move(result).status();         \
  target = *std::move(result)
#define HALOCONV_ASSIGN_OR_RETURN(target, ...) \
  HALOCONV_ASSIGN_OR_RETURN_THROUGH(HALOCONV_JOIN(haloconv_result, __LINE__), target, __VA_ARGS__)

#endif  // HALOCONV_PLATFORM_STATUS_H_
