#include "ops/conv/cuda/halo.cuh"

namespace haloconv::cuda {

const void* HaloKernelSplit(int variant) { return HaloKernel<Format::kSplit, float>(variant); }

}  // namespace haloconv::cuda
