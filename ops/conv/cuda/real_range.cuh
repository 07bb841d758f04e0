// Which of a thread's pixels along one axis lie inside a tensor, in 32 bits whatever its size.
#ifndef HALOCONV_OPS_CONV_CUDA_REAL_RANGE_CUH_
#define HALOCONV_OPS_CONV_CUDA_REAL_RANGE_CUH_

#include <cstdint>

namespace haloconv::cuda {

class RealRange {
 public:
  RealRange() = default;
  // Of `count` pixels from `first` on, in an axis of `size`.
  __device__ RealRange(int64_t first, int count, int64_t size) {
    const auto clamp = [&](int64_t value) { return max(min(value, int64_t{count}), int64_t{0}); };
    skipped_ = clamp(-first);
    size_ = clamp(size - first) - skipped_;
  }

  __device__ bool Has(int pixel) const { return static_cast<uint32_t>(pixel - skipped_) < size_; }

 private:
  int skipped_;
  uint32_t size_;
};

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_REAL_RANGE_CUH_
