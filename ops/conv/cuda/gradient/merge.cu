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
  if (p.same_layout) return StoreGradient<1>(p.weights, p.dtype, index, {sum});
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

using Sums = Vector<float, 4>;

// Partial sums are dead once read, and the L2 cache need not write them back. A line goes if eight
// neighbouring threads have read all of it.
template <int kVectors>
__device__ __forceinline__ void DiscardParts(const MergeParams& p, int lane, uint32_t own_vector) {
  constexpr int kLineVectors = 8;
  __syncwarp();
  const int lanes = 1 << p.lanes_log2;
  const int place = threadIdx.x % kLineVectors;
#pragma unroll 1
  for (int i = 0; i < kVectors; ++i) {
    const uint32_t vector = own_vector - place + i * (kMergeThreads >> p.lanes_log2);
#pragma unroll 1
    for (int part = lane + place * lanes; part < p.parts; part += kLineVectors * lanes) {
      const Sums* line = static_cast<const Sums*>(p.partials) + int64_t{part} * p.vectors + vector;
      if (vector + kLineVectors <= p.vectors && reinterpret_cast<uintptr_t>(line) % 128 == 0)
        DiscardLine(line);
    }
  }
}

// The loads' latency is most of this kernel's time, so a thread always has kMergeLoads in flight:
// that many parts of one vector, or fewer parts of kVectors.
template <int kVectors>
__device__ __forceinline__ void MergeVectors(const MergeParams& p, Sums* lane_sums) {
  constexpr int kParts = kMergeLoads / kVectors;
  const int lanes = 1 << p.lanes_log2;
  const int width = kMergeThreads >> p.lanes_log2;
  const int lane = (threadIdx.x << p.lanes_log2) / kMergeThreads;
  const uint32_t first_vector = blockIdx.x * kVectors * width;
  const uint32_t own_vector = first_vector + (threadIdx.x & (width - 1));
  JoinStream();

  Sums sums[kVectors] = {};
#pragma unroll 1
  for (int first = lane; first < p.parts; first += kParts * lanes) {
    Sums loaded[kMergeLoads] = {};
#pragma unroll
    for (int i = 0; i < kMergeLoads; ++i) {
      const uint32_t part = first + i / kVectors * lanes;
      const uint32_t vector = own_vector + i % kVectors * width;
      const Sums* from = static_cast<const Sums*>(p.partials) + uint64_t{part} * p.vectors + vector;
      if (part < p.parts & vector < p.vectors) loaded[i] = *from;
    }
#pragma unroll
    for (int i = 0; i < kMergeLoads; ++i) sums[i % kVectors] += loaded[i];
  }
  if (p.discards) DiscardParts<kVectors>(p, lane, own_vector);
  if (lanes == 1 && p.same_layout && first_vector + kVectors * width <= p.weight_elements / 4) {
#pragma unroll
    for (int i = 0; i < kVectors; ++i)
      StoreGradient(p.weights, p.dtype, 4 * (own_vector + i * width), sums[i]);
    return;
  }
#pragma unroll
  for (int i = 0; i < kVectors; ++i) lane_sums[i * kMergeThreads + threadIdx.x] = sums[i];
  __syncthreads();
#pragma unroll 1
  for (int element = threadIdx.x; element < 4 * kVectors * width; element += kMergeThreads) {
    const float* from = lane_sums->values + element;
    float sum = 0;
#pragma unroll 4
    for (int other = 0; other < lanes; ++other) sum += from[4 * width * other];
    StoreElement(p, 4 * first_vector + element, sum);
  }
}

__global__ void __launch_bounds__(kMergeThreads, 4) Merge(const __grid_constant__ MergeParams p) {
  __shared__ Sums lane_sums[4 * kMergeThreads];
  const int vectors = MergedVectors(p.parts);
  if (vectors == 4) return MergeVectors<4>(p, lane_sums);
  if (vectors == 2) return MergeVectors<2>(p, lane_sums);
  MergeVectors<1>(p, lane_sums);
}

}  // namespace

const void* MergeKernel() { return reinterpret_cast<const void*>(Merge); }

}  // namespace haloconv::cuda
