#include "ops/conv/cuda/halo.cuh"

namespace haloconv::cuda {

const void* HaloKernelFp16(int variant) {
  return HaloKernel<__half>(variant, std::make_index_sequence<kHaloVariants.size()>());
}

}  // namespace haloconv::cuda
