// The reference over tensors of any dtype in host memory.
#ifndef HALOCONV_OPS_CONV_REFERENCE_HOST_REFERENCE_H_
#define HALOCONV_OPS_CONV_REFERENCE_HOST_REFERENCE_H_

#include <cstdint>

#include "ops/conv/reference/reference.h"
#include "platform/element.h"

namespace haloconv {

struct HostLoad {
  DType dtype;
  double operator()(const void* data, int64_t offset) const {
    return LoadElement(dtype, data, offset);
  }
};

struct HostReference : Reference<HostLoad> {
  HostReference(const ConvShape& shape, const ConvPointers& pointers)
      : Reference(shape, pointers, {shape.dtype}) {}
};

}  // namespace haloconv

#endif  // HALOCONV_OPS_CONV_REFERENCE_HOST_REFERENCE_H_
