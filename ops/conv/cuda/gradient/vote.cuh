// Lets warps that run different code meet, and learn whether any of their threads said yes.
#ifndef HALOCONV_OPS_CONV_CUDA_GRADIENT_VOTE_CUH_
#define HALOCONV_OPS_CONV_CUDA_GRADIENT_VOTE_CUH_

#include <cstdint>

#include "ops/conv/cuda/ptx.cuh"
#include "ops/conv/cuda/ring.cuh"

namespace haloconv::cuda::gradient {

class Vote {
 public:
  // Takes 16 bytes of shared memory.
  __device__ explicit Vote(uint64_t* barrier) : barrier_(barrier) {}

  // One thread calls this, before the block synchronizes.
  __device__ void Initialize(uint32_t warps) const {
    ptx::mbarrier_init(barrier_, warps);
    barrier_[1] = 0;
  }

  __device__ __forceinline__ bool Any(bool own) {
    const uint32_t parity = count_++ % 2;
    // The number of the last vote with a yes. Two take turns, since a warp may be one vote ahead.
    uint32_t* const passed = reinterpret_cast<uint32_t*>(barrier_ + 1) + parity;
    const bool any = __any_sync(~0U, own);
    __syncwarp();
    if (threadIdx.x % 32 == 0) {
      if (any) atomicExch(passed, count_);
      ptx::mbarrier_arrive(barrier_);
    }
    while (!ptx::mbarrier_try_wait_parity(barrier_, parity)) {
    }
    return Uniform(*passed) == count_;
  }

 private:
  uint64_t* barrier_;
  uint32_t count_ = 0;
};

}  // namespace haloconv::cuda::gradient

#endif  // HALOCONV_OPS_CONV_CUDA_GRADIENT_VOTE_CUH_
