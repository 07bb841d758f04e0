// The tilers of the CUDA kernels. They need no CUDA toolkit.
#ifndef HALOCONV_TILING_CUDA_TILERS_H_
#define HALOCONV_TILING_CUDA_TILERS_H_

#include "tiling/tiler.h"

namespace haloconv::cuda {

extern const Tiler kHaloTiler;
extern const Tiler kThinTiler;
extern const Tiler kBandedTiler;
extern const Tiler kDepthwiseTiler;
extern const Tiler kDepthwise3x3Tiler;
extern const Tiler kGatherTiler;
extern const Tiler kGatherWeightGradientTiler;

}  // namespace haloconv::cuda

#endif  // HALOCONV_TILING_CUDA_TILERS_H_
