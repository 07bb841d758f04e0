#include "ops/conv/cuda/gradient/halo_gradient.cuh"

namespace haloconv::cuda::gradient {

const void* KernelBf16(int variant) {
  return Kernel<__nv_bfloat16>(variant, std::make_index_sequence<kColumnVariants.size()>());
}

}  // namespace haloconv::cuda::gradient
