// The banded kernel's time on a Hopper GPU.
#ifndef HALOCONV_TILING_CUDA_BANDED_COST_H_
#define HALOCONV_TILING_CUDA_BANDED_COST_H_

#include <cstdint>

#include "tiling/cuda/banded_geometry.h"
#include "tiling/tiler.h"

namespace haloconv::cuda {

// In microseconds. Up to `resident` blocks share a multiprocessor.
double EstimateBanded(const TilerQuery& query, const BandedVariant& variant, const Tiling& tiling,
                      const BandedSharedMemory& memory, int64_t resident);

}  // namespace haloconv::cuda

#endif  // HALOCONV_TILING_CUDA_BANDED_COST_H_
