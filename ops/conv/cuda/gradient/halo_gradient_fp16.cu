#include "ops/conv/cuda/gradient/halo_gradient.cuh"

namespace haloconv::cuda::gradient {

const void* KernelFp16(bool planar, int variant) { return Kernel<__half>(planar, variant); }

}  // namespace haloconv::cuda::gradient
