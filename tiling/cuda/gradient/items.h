// Lists the ways to cut a weight gradient into items.
#ifndef HALOCONV_TILING_CUDA_GRADIENT_ITEMS_H_
#define HALOCONV_TILING_CUDA_GRADIENT_ITEMS_H_

#include "absl/functional/function_ref.h"
#include "tiling/cuda/gradient/geometry.h"

namespace haloconv::cuda::gradient {

// Visits items that fit a block and waste few of their sums. Each tiling has only the fields that
// ItemShape reads.
void ForEachItem(const LoweredConv& conv,
                 absl::FunctionRef<void(const Tiling&, const ItemShape&)> visit);

}  // namespace haloconv::cuda::gradient

#endif  // HALOCONV_TILING_CUDA_GRADIENT_ITEMS_H_
