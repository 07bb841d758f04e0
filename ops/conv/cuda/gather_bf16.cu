#include "ops/conv/cuda/gather.cuh"

namespace haloconv::cuda {

const void* GatherKernelBf16(bool weight_gradient, int variant) {
  return GatherKernel<__nv_bfloat16>(weight_gradient, variant,
                                     std::make_index_sequence<kGatherColumns.size()>());
}

}  // namespace haloconv::cuda
