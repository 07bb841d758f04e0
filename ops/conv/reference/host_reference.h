// The reference over tensors of any dtype in host memory, with zero points and the epilogue.
#ifndef HALOCONV_OPS_CONV_REFERENCE_HOST_REFERENCE_H_
#define HALOCONV_OPS_CONV_REFERENCE_HOST_REFERENCE_H_

#include <cstdint>

#include "ops/conv/reference/reference.h"
#include "platform/element.h"

namespace haloconv {

struct HostLoad {
  double Activation(const void* data, int64_t offset) const {
    return LoadElement(shape.dtype, data, offset) - shape.fusion.source_zero_point;
  }
  double Weight(const void* data, int64_t offset, int64_t channel) const {
    const OptionalTensor& each = shape.fusion.weight_zero_points;
    return LoadElement(shape.weight_dtype, data, offset) -
           (each ? LoadElement(each.dtype, zero_points, channel * each.layout.channel)
                 : shape.fusion.weight_zero_point);
  }
  double Bias(const void* data, int64_t offset) const {
    return LoadElement(shape.bias_dtype, data, offset);
  }

  ConvShape shape;
  const void* zero_points;
};

double Activate(const Fusion& fusion, double x);

class HostReference : public Reference<HostLoad> {
 public:
  HostReference(const ConvShape& shape, const ConvPointers& pointers)
      : Reference(shape, pointers, {shape, pointers.fusion.weight_zero_points}) {}

  // An integer result is saturated, and not yet rounded.
  Element Compute(int64_t number) const;

  void Store(const Element& element) const;
};

}  // namespace haloconv

#endif  // HALOCONV_OPS_CONV_REFERENCE_HOST_REFERENCE_H_
