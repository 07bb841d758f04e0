#include "ops/conv/cuda/halo.cuh"

namespace haloconv::cuda {

const void* HaloKernelTf32(int variant) { return HaloKernel<Format::kTf32, float>(variant); }

}  // namespace haloconv::cuda
