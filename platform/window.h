// Boxes, and the part of a problem that one call computes.
#ifndef HALOCONV_PLATFORM_WINDOW_H_
#define HALOCONV_PLATFORM_WINDOW_H_

#include "absl/types/span.h"
#include "platform/dims.h"

namespace haloconv {

struct Box {
  Dims origin;
  Dims shape;

  static Box Whole(const Dims& shape) { return {Dims::Filled(shape.size(), 0), shape}; }
  friend bool operator==(const Box&, const Box&) = default;
};

struct Window {
  // Over batch and space: of the result, or of the reduction for a weight gradient.
  Box box;
  // For tensors that hold only a part of their operand: where each one's first element lies in the
  // whole. Give one entry per operand or none; an empty entry is all zeros.
  absl::Span<const Dims> origins;
};

}  // namespace haloconv

#endif  // HALOCONV_PLATFORM_WINDOW_H_
