#include "ops/conv/cuda/gradient/halo_gradient.cuh"

namespace haloconv::cuda::gradient {

const void* KernelFp16(int variant) {
  return Kernel<__half>(variant, std::make_index_sequence<kColumnVariants.size()>());
}

}  // namespace haloconv::cuda::gradient
