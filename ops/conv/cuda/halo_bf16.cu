#include "ops/conv/cuda/halo.cuh"

namespace haloconv::cuda {

const void* HaloKernelBf16(int variant) {
  return HaloKernel<__nv_bfloat16>(variant, std::make_index_sequence<kHaloVariants.size()>());
}

}  // namespace haloconv::cuda
