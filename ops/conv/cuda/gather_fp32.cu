#include "ops/conv/cuda/gather.cuh"

namespace haloconv::cuda {

const void* GatherKernelFp32(bool weight_gradient, int variant) {
  return GatherKernel<float>(weight_gradient, variant,
                             std::make_index_sequence<kGatherColumns.size()>());
}

}  // namespace haloconv::cuda
