#include "ops/conv/cuda/gradient/halo_gradient.cuh"

namespace haloconv::cuda::gradient {

const void* KernelBf16(bool planar, int variant) { return Kernel<__nv_bfloat16>(planar, variant); }

}  // namespace haloconv::cuda::gradient
