#include "ops/conv/cuda/halo.cuh"

namespace haloconv::cuda {

const void* HaloKernelFp16(int variant) { return HaloKernel<Format::kPlain, __half>(variant); }

}  // namespace haloconv::cuda
