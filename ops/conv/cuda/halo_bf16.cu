#include "ops/conv/cuda/halo.cuh"

namespace haloconv::cuda {

const void* HaloKernelBf16(int variant) {
  return HaloKernel<Format::kPlain, __nv_bfloat16>(variant);
}

}  // namespace haloconv::cuda
