// The tilers of the tuned weight-gradient kernels. They need no CUDA toolkit.
#ifndef HALOCONV_TILING_CUDA_GRADIENT_TILERS_H_
#define HALOCONV_TILING_CUDA_GRADIENT_TILERS_H_

#include "tiling/tiler.h"

namespace haloconv::cuda {

extern const Tiler kDepthwiseGradientTiler;
extern const Tiler kHaloGradientTiler;

}  // namespace haloconv::cuda

#endif  // HALOCONV_TILING_CUDA_GRADIENT_TILERS_H_
