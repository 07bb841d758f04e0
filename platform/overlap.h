// Whether views share memory. Both tests may say yes for disjoint views of exotic strides, but
// never for slices and crops of one dense tensor.
#ifndef HALOCONV_PLATFORM_OVERLAP_H_
#define HALOCONV_PLATFORM_OVERLAP_H_

#include "platform/tensor_view.h"

namespace haloconv {

// Whether two indices may name one element.
bool MayOverlapItself(const Dims& shape, const Dims& strides);

bool MayOverlap(const TensorView& a, const TensorView& b);

}  // namespace haloconv

#endif  // HALOCONV_PLATFORM_OVERLAP_H_
