#include "ops/conv/cuda/gradient/halo_gradient.cuh"

namespace haloconv::cuda::gradient {

const void* KernelFp16(Variant variant) { return Kernel<__half>(variant); }

}  // namespace haloconv::cuda::gradient
