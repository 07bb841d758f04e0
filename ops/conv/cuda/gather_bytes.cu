#include "ops/conv/cuda/gather.cuh"

namespace haloconv::cuda {

const void* GatherKernelBytes(bool weight_gradient, int variant) {
  return GatherKernel<uint8_t>(weight_gradient, variant,
                               std::make_index_sequence<kGatherColumns.size()>());
}

}  // namespace haloconv::cuda
