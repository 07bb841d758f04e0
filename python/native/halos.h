// Which part of a layer's input a part of its output reads.
#ifndef HALOCONV_PYTHON_NATIVE_HALOS_H_
#define HALOCONV_PYTHON_NATIVE_HALOS_H_

#include <cstdint>
#include <utility>

#include "haloconv.h"

namespace haloconv::python {

class Halos {
 public:
  Halos(Operand input, const Box& full_window) : input_(std::move(input)), whole_(full_window) {}

  // Both take a spatial dimension of the tensors.
  int64_t OutputSize(int dimension) const;
  std::pair<int64_t, int64_t> InputRange(int dimension, int64_t begin, int64_t end) const;

 private:
  int AxisOf(int dimension) const;

  Operand input_;
  Box whole_;
};

}  // namespace haloconv::python

#endif  // HALOCONV_PYTHON_NATIVE_HALOS_H_
