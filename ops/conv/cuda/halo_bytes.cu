#include "ops/conv/cuda/halo.cuh"

namespace haloconv::cuda {

const void* HaloKernelBytes(int variant) { return HaloKernel<Format::kBytes, int8_t>(variant); }

}  // namespace haloconv::cuda
