// Adds up the parts of a split weight gradient, in order, one element to a thread.
#include "ops/conv/cuda/gradient_store.cuh"
#include "ops/conv/cuda/ptx.cuh"

namespace haloconv::cuda {
namespace {

__global__ void __launch_bounds__(kGatherThreads) Merge(const __grid_constant__ GatherParams p) {
  const LoweredConv& conv = p.call.conv;
  const int64_t elements = GradientElements(conv);
  const auto* partials = static_cast<const float*>(p.call.workspace);
  JoinStream();
  for (int64_t index = int64_t{blockIdx.x} * kGatherThreads + threadIdx.x; index < elements;
       index += int64_t{gridDim.x} * kGatherThreads) {
    double sum = 0;
#pragma unroll 8
    for (int64_t split = 0; split < p.splits; ++split) sum += partials[split * elements + index];
    const int64_t row = index / conv.out_channels;
    GradientRow(p, row / GradientRows(conv), row % GradientRows(conv))
        .Store(index % conv.out_channels, static_cast<float>(sum));
  }
}

}  // namespace

const void* MergeKernel() { return reinterpret_cast<const void*>(Merge); }

}  // namespace haloconv::cuda
