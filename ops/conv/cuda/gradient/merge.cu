// Adds up the parts of a split weight gradient, in a fixed order, and stores them in the caller's
// layout. A small gradient has many parts, so several threads share them and meet in shared memory.
#include "ops/conv/cuda/gradient/merge_params.h"
#include "ops/conv/cuda/gradient/store.cuh"
#include "ops/conv/cuda/ptx.cuh"

namespace haloconv::cuda {
namespace {

__device__ __forceinline__ void StoreElement(const MergeParams& p, uint32_t index, float sum) {
  if (index >= p.weight_elements) {
    index -= p.weight_elements;
    if (index < p.bias_elements) StoreGradient<1>(p.bias, p.dtype, index * p.bias_stride, {sum});
    return;
  }
  uint32_t channel = p.inner_channels.Peel(index);
  Extent tap;
#pragma unroll
  for (int i = kAxes - 1; i >= 0; --i) tap[i] = p.taps[i].Peel(index);
  channel += p.outer_channels.Peel(index);
  const Unrolling::Origin origin = p.unrolling.Find(channel);
  bool exists = true;
#pragma unroll
  for (int i = 0; i < kAxes; ++i) {
    tap[i] = tap[i] * p.unrolled_taps[i] + origin.tap[i];
    exists &= tap[i] < p.kernel[i];
  }
  const int64_t at =
      index * p.map.out_channel + origin.channel * p.map.in_channel + Dot(tap, p.map.tap);
  if (exists) StoreGradient<1>(p.weights, p.dtype, at, {sum});
}

__global__ void __launch_bounds__(kMergeThreads) Merge(const __grid_constant__ MergeParams p) {
  using Sums = Vector<float, 4>;
  constexpr int kLoadsInFlight = 8;
  __shared__ Sums lane_sums[kMergeThreads];
  const int lanes = 1 << p.lanes_log2;
  const int width = kMergeThreads >> p.lanes_log2;
  const int lane = (threadIdx.x << p.lanes_log2) / kMergeThreads;
  const uint32_t vector = blockIdx.x * width + (threadIdx.x & (width - 1));
  const Sums* partials = static_cast<const Sums*>(p.partials) + vector;
  JoinStream();

  Sums sums = {};
  for (int first = lane; first < p.parts && vector < p.vectors; first += kLoadsInFlight * lanes) {
    Sums loaded[kLoadsInFlight] = {};
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      const int part = first + i * lanes;
      if (part < p.parts) loaded[i] = partials[int64_t{part} * p.vectors];
    }
#pragma unroll
    for (const Sums& each : loaded) sums += each;
  }
  if (lanes > 1) {
    lane_sums[threadIdx.x] = sums;
    __syncthreads();
    if (lane > 0) return;
    for (int other = 1; other < lanes; ++other) sums += lane_sums[threadIdx.x + other * width];
  }
  if (p.same_layout && 4 * vector + 4 <= p.weight_elements) {
    return StoreGradient(p.weights, p.dtype, 4 * vector, sums);
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) StoreElement(p, 4 * vector + i, sums.values[i]);
}

}  // namespace

const void* MergeKernel() { return reinterpret_cast<const void*>(Merge); }

}  // namespace haloconv::cuda
