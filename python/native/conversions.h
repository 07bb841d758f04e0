// Small Python values to and from ours.
#ifndef HALOCONV_PYTHON_NATIVE_CONVERSIONS_H_
#define HALOCONV_PYTHON_NATIVE_CONVERSIONS_H_

#include "ops/conv/problem.h"
#include "platform/dims.h"
#include "platform/status.h"
#include "python/native/errors.h"

namespace haloconv::python {

// From an integer, or a tuple or list of them.
inline Dims ToDims(nb::handle value, const char* name) {
  Dims dims;
  const auto add = [&](nb::handle item) {
    int64_t number = 0;
    if (PyIndex_Check(item.ptr()) == 0 || nb::isinstance<nb::bool_>(item) ||
        !nb::try_cast(item, number)) {
      Must(Invalid(name, " must be an integer or a sequence of integers, not ",
                   nb::repr(value).c_str()));
    }
    dims.push_back(number);
  };
  if (nb::isinstance<nb::tuple>(value)) {
    for (nb::handle item : nb::borrow<nb::tuple>(value)) add(item);
  } else if (nb::isinstance<nb::list>(value)) {
    for (nb::handle item : nb::borrow<nb::list>(value)) add(item);
  } else {
    add(value);
  }
  return dims;
}

// From ATen's stride, padding, dilation, transposed, output_padding and groups, and then perhaps
// the padding after each axis.
inline ConvArguments ToArguments(const nb::tuple& geometry) {
  ConvArguments arguments{.stride = ToDims(geometry[0], "stride"),
                          .padding = ToDims(geometry[1], "padding"),
                          .dilation = ToDims(geometry[2], "dilation"),
                          .groups = ToDims(geometry[5], "groups")[0],
                          .transposed = nb::cast<bool>(geometry[3])};
  if (arguments.transposed) arguments.output_padding = ToDims(geometry[4], "output_padding");
  if (geometry.size() > 6) arguments.padding_after = ToDims(geometry[6], "padding");
  return arguments;
}

inline nb::tuple ToTuple(const Dims& dims) {
  auto tuple = nb::steal<nb::tuple>(PyTuple_New(dims.size()));
  for (int i = 0; i < dims.size(); ++i)
    PyTuple_SetItem(tuple.ptr(), i, PyLong_FromLongLong(dims[i]));
  return tuple;
}

}  // namespace haloconv::python

#endif  // HALOCONV_PYTHON_NATIVE_CONVERSIONS_H_
