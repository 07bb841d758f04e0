#include "ops/conv/cuda/gradient/halo_gradient.cuh"

namespace haloconv::cuda::gradient {

const void* KernelBf16(Variant variant) { return Kernel<__nv_bfloat16>(variant); }

}  // namespace haloconv::cuda::gradient
