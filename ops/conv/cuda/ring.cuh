// A ring of shared-memory stages that TMA fills and warps consume. The producer and each consumer
// keep a copy, and walk it in the same order.
#ifndef HALOCONV_OPS_CONV_CUDA_RING_CUH_
#define HALOCONV_OPS_CONV_CUDA_RING_CUH_

#include <cuda.h>

#include <cstdint>
#include <cuda/ptx>

namespace haloconv::cuda {

namespace ptx = ::cuda::ptx;

class Ring {
 public:
  // Takes two barriers for each stage.
  __device__ Ring(uint64_t* barriers, int stages) : barriers_(barriers), stages_(stages) {}

  // One warp calls this, before the block synchronizes.
  __device__ void Initialize(uint32_t consumer_warps, uint32_t producer_threads = 1) const {
    for (int stage = threadIdx.x % 32; stage < stages_; stage += 32) {
      ptx::mbarrier_init(barriers_ + 2 * stage, producer_threads);
      ptx::mbarrier_init(barriers_ + 2 * stage + 1, consumer_warps);
    }
    ptx::fence_proxy_async(ptx::space_shared);
  }

  __device__ int stage() const { return stage_; }

  // The same stage of a ring whose barriers lie so many further on.
  __device__ Ring Beside(int barriers) const {
    Ring other = *this;
    other.barriers_ += barriers;
    return other;
  }

  __device__ void Advance() {
    if (++stage_ == stages_) {
      stage_ = 0;
      parity_ ^= 1;
    }
  }

  // The producer waits for the stage to be free, then loads exactly `bytes` into it.
  __device__ void Reserve(uint32_t bytes) const {
    while (!ptx::mbarrier_try_wait_parity(Empty(), parity_ ^ 1)) {
    }
    ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, Full(),
                                   bytes);
  }

  template <int kRank>
  __device__ void Load(void* to, const CUtensorMap& map, const int32_t (&at)[kRank]) const {
    ptx::cp_async_bulk_tensor(ptx::space_shared, ptx::space_global, to, &map, at, Full());
  }

  // Producers that have written to the stage themselves call this instead. Each thread arrives:
  // racecheck does not follow one lane that arrives for its warp.
  __device__ void Publish() const {
    ptx::fence_proxy_async(ptx::space_shared);
    ptx::mbarrier_arrive(Full());
  }

  __device__ void Wait() const {
    while (!ptx::mbarrier_try_wait_parity(Full(), parity_)) {
    }
  }

  // For a ring that is filled only once.
  __device__ void WaitFor(int stage) const {
    while (!ptx::mbarrier_try_wait_parity(barriers_ + 2 * stage, 0)) {
    }
  }

  // Every consumer warp calls this once it has read the stage.
  __device__ void Release() const {
    if (threadIdx.x % 32 == 0) ptx::mbarrier_arrive(Empty());
  }

 private:
  __device__ uint64_t* Full() const { return barriers_ + 2 * stage_; }
  __device__ uint64_t* Empty() const { return Full() + 1; }

  uint64_t* barriers_;
  int stages_;
  int stage_ = 0;
  uint32_t parity_ = 0;
};

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_RING_CUH_
