// The reference on the GPU, for fp64: gradient checks need it, and speed does not matter.
#include "ops/conv/cuda/ptx.cuh"
#include "ops/conv/cuda/reference_params.h"
#include "ops/conv/reference/reference.h"

namespace haloconv::cuda {
namespace {

struct LoadDouble {
  static constexpr double Activation(const void* data, int64_t offset) {
    return static_cast<const double*>(data)[offset];
  }
  static constexpr double Weight(const void* data, int64_t offset, int64_t /*channel*/) {
    return Activation(data, offset);
  }
  static constexpr double Bias(const void* data, int64_t offset) {
    return Activation(data, offset);
  }
};

__global__ void __launch_bounds__(kReferenceThreads)
    Compute(const __grid_constant__ ReferenceParams p) {
  const Reference reference(p.shape, p.pointers, LoadDouble());
  JoinStream();
  for (int64_t number = int64_t{blockIdx.x} * kReferenceThreads + threadIdx.x;
       number < reference.size(); number += int64_t{gridDim.x} * kReferenceThreads) {
    const auto [in_bias, offset, sum] = reference.Compute(number);
    static_cast<double*>(Destination(p.shape.pass, p.pointers, in_bias))[offset] = sum.value;
  }
}

}  // namespace

const void* Fp64Kernel() { return reinterpret_cast<const void*>(Compute); }

}  // namespace haloconv::cuda
