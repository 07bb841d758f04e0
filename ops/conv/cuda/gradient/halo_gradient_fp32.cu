#include "ops/conv/cuda/gradient/halo_gradient.cuh"

namespace haloconv::cuda::gradient {

const void* KernelFp32(Variant variant) { return Kernel<__nv_bfloat16, /*kCuts=*/true>(variant); }

}  // namespace haloconv::cuda::gradient
