// What the tests share.
#ifndef HALOCONV_TESTS_SUPPORT_H_
#define HALOCONV_TESTS_SUPPORT_H_

#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "haloconv.h"

namespace haloconv {

inline absl::Status StatusOf(const absl::Status& status) { return status; }
template <class T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// GoogleTest reports the exception, and ends the test.
inline void Must(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}
template <class T>
T Must(absl::StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

MATCHER_P(FailsWith, text, absl::StrCat("fails with a message that has: ", text)) {
  const absl::Status status = StatusOf(arg);
  *result_listener << status;
  return !status.ok() && status.message().contains(text);
}

template <class Message>
Message FromText(std::string_view text) {
  Message message;
  Must(ParseText(text, message));
  return message;
}

// A problem on aligned channels-last tensors.
inline ConvProblem Problem(DType dtype, const Dims& input, const Dims& weight,
                           const ConvArguments& arguments = {}) {
  return Must(MakeConvProblem(TensorView::ChannelsLast(nullptr, dtype, input),
                              TensorView::ChannelsLast(nullptr, dtype, weight), nullptr,
                              arguments));
}

inline DeviceDescription H100() { return StoredDevice("h100").value_or(DeviceDescription()); }

}  // namespace haloconv

#endif  // HALOCONV_TESTS_SUPPORT_H_
