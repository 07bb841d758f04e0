#include "ops/conv/cuda/banded.cuh"

namespace haloconv::cuda {

const void* BandedKernelFp16(int variant, bool interleaved) {
  return BandedKernel<__half>(variant, interleaved,
                              std::make_index_sequence<kBandedVariants.size()>());
}

}  // namespace haloconv::cuda
