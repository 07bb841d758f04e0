// Lays an item out in shared memory, for the halo weight-gradient kernel.
#ifndef HALOCONV_OPS_CONV_CUDA_GRADIENT_HALO_GRADIENT_TABLES_H_
#define HALOCONV_OPS_CONV_CUDA_GRADIENT_HALO_GRADIENT_TABLES_H_

#include <array>

#include "ops/conv/cuda/gradient/halo_gradient_params.h"
#include "tiling/cuda/gradient/rules.h"

namespace haloconv::cuda::gradient {

// The sides of a box, innermost first.
using BoxOrder = std::array<int, kSides>;
BoxOrder OrderSides(const Sides& tile);

// The fields that are the same in every call.
Params ConstantParams(const Blueprint& plan, const Tiling& tiling, int64_t shared_bytes);

}  // namespace haloconv::cuda::gradient

#endif  // HALOCONV_OPS_CONV_CUDA_GRADIENT_HALO_GRADIENT_TABLES_H_
