#include "ops/conv/cuda/banded.cuh"

namespace haloconv::cuda {

const void* BandedKernelBf16(int variant, bool interleaved, bool fused) {
  return BandedKernel<__nv_bfloat16>(variant, interleaved, fused,
                                     std::make_index_sequence<kBandedVariants.size()>());
}

}  // namespace haloconv::cuda
