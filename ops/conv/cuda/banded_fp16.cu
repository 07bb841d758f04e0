#include "ops/conv/cuda/banded.cuh"

namespace haloconv::cuda {

const void* BandedKernelFp16(int variant, bool interleaved, bool fused) {
  return BandedKernel<__half>(variant, interleaved, fused,
                              std::make_index_sequence<kBandedVariants.size()>());
}

}  // namespace haloconv::cuda
