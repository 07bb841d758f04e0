#include "ops/conv/cuda/halo.cuh"

namespace haloconv::cuda {

const void* HaloKernelFused(int variant) {
  return HaloKernel<Format::kFused, __nv_bfloat16>(variant);
}

}  // namespace haloconv::cuda
