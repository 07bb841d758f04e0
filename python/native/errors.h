// Statuses as Python exceptions.
#ifndef HALOCONV_PYTHON_NATIVE_ERRORS_H_
#define HALOCONV_PYTHON_NATIVE_ERRORS_H_

#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "nanobind/nanobind.h"

namespace haloconv::python {

namespace nb = nanobind;

// A refusal becomes a ValueError, and a failure a MemoryError or a RuntimeError.
inline void Must(const absl::Status& status) {
  if (status.ok()) return;
  const bool refused = absl::IsInvalidArgument(status) || absl::IsUnimplemented(status) ||
                       absl::IsNotFound(status) || absl::IsAlreadyExists(status) ||
                       absl::IsFailedPrecondition(status);
  PyErr_Format(refused                             ? PyExc_ValueError
               : absl::IsResourceExhausted(status) ? PyExc_MemoryError
                                                   : PyExc_RuntimeError,
               "%s", std::string(status.message()).c_str());
  throw nb::python_error();
}

template <class T>
T Must(absl::StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

template <class Body>
auto WithoutGil(Body body) {
  const nb::gil_scoped_release release;
  return body();
}

}  // namespace haloconv::python

#endif  // HALOCONV_PYTHON_NATIVE_ERRORS_H_
