// Depthwise convolution of 16-bit types, with sliding windows in registers.
//
// A block copies a slab of 32 channels, halo included, into shared memory. Each thread then owns
// two channels of a strip of 2 x 7 outputs: it reads a row of the slab once, and uses each value
// for up to seven taps in both of its rows. Several blocks share a multiprocessor and hide each
// other's loads.
#include "ops/conv/cuda/depthwise_params.h"
#include "ops/conv/cuda/epilogue.cuh"
#include "ops/conv/cuda/ptx.cuh"

namespace haloconv::cuda {
namespace {

constexpr int kPairs = kDepthwiseChannels / 2;

using Sums = float2[kStripRows][kStripWidth];

struct Item {
  __device__ explicit Item(const DepthwiseParams& p) {
    uint32_t index = blockIdx.x;
    first_channel = p.channel_tiles.Peel(index) * kDepthwiseChannels;
    phase = p.phase_count.Peel(index);
#pragma unroll
    for (int i = kAxes - 1; i >= 0; --i) origin[i] = p.axes[i].tiles.Peel(index) * p.axes[i].tile;
    first_sample = index * p.tile_batch;
  }

  int first_channel;
  int phase;
  int origin[kAxes];
  int first_sample;
};

// A thread takes every few pixels of one row of the box, kBytes of each.
template <int kBytes>
__device__ __forceinline__ void LoadBox(const DepthwiseParams& p, const Item& item,
                                        const DepthwiseSlab& slab, uint32_t* box) {
  constexpr int kParts = kDepthwisePixelBytes / kBytes;
  const DepthwiseAxis& across = p.axes[2];
  const int step = p.row_loaders.divisor();
  const int units =
      p.tile_batch * p.axes[0].box.divisor() * p.axes[1].box.divisor() * step * kParts;
  for (uint32_t unit = threadIdx.x; unit < units; unit += blockDim.x) {
    const int channel = item.first_channel + unit % kParts * (kBytes / 2);
    uint32_t row = unit / kParts;
    const int first = p.row_loaders.Peel(row);
    uint32_t* to =
        box + (row * across.box.divisor() + first) * kPairs + unit % kParts * (kBytes / 4);
    uint32_t x = (item.origin[2] + first) * across.in_stride + slab.in_offset[2];
    int64_t offset = channel + static_cast<int>(x) * across.source_stride;
    bool inside = channel < p.epilogue.channels;
#pragma unroll
    for (int i = 1; i >= 0; --i) {
      const uint32_t at =
          (item.origin[i] + p.axes[i].box.Peel(row)) * p.axes[i].in_stride + slab.in_offset[i];
      inside &= at < p.axes[i].in_size;
      offset += at * p.axes[i].source_stride;
    }
    inside &= item.first_sample + row < p.batch;
    const auto* from = static_cast<const uint16_t*>(p.source) + offset +
                       (item.first_sample + row) * p.source_batch_stride;
    const uint32_t width = inside ? across.in_size : 0;
    const int64_t source_step = step * across.in_stride * across.source_stride;
#pragma unroll 1
    for (int column = first; column < across.box.divisor(); column += step) {
      CopyAsync<kBytes>(to, from, x < width);
      to += step * kPairs;
      from += source_step;
      x += step * across.in_stride;
    }
  }
}

// As [tap][channel], with the taps of staged.taps in row-major order.
__device__ __forceinline__ void LoadWeights(const DepthwiseParams& p, const Item& item,
                                            const DepthwiseSlab& slab, uint32_t* weights) {
  const int taps = slab.taps[0] * p.axes[1].staged_taps.divisor() * p.axes[2].staged_taps.divisor();
  for (uint32_t unit = threadIdx.x; unit < taps * kPairs; unit += blockDim.x) {
    const int channel = item.first_channel + unit % kPairs * 2;
    uint32_t tap = unit / kPairs;
    const int column = p.axes[2].staged_taps.Peel(tap);
    const int row = p.axes[1].staged_taps.Peel(tap);
    if (column >= slab.taps[2] || row >= slab.taps[1] || channel >= p.epilogue.channels) continue;
    const auto* from = static_cast<const uint16_t*>(p.weights) + slab.weight_offset +
                       channel * p.weight_channel_stride + tap * p.axes[0].weight_stride +
                       row * p.axes[1].weight_stride + column * p.axes[2].weight_stride;
    weights[unit] =
        from[0] | (channel + 1 < p.epilogue.channels ? from[p.weight_channel_stride] << 16 : 0);
  }
}

// One row of the box serves the strip's first row with `upper`, and its second with `lower`.
template <class T, int kRun, bool kFirst, bool kSecond>
__device__ __forceinline__ void MultiplyRow(const uint32_t* row, const float2 (&upper)[kRun],
                                            const float2 (&lower)[kRun], Sums& sums) {
#pragma unroll
  for (int x = 0; x < kStripWidth + kRun - 1; ++x) {
    const float2 value = WidenPair<T>(row[x * kPairs]);
    const auto add = [&](float2& sum, const float2& weight) {
      sum = {fmaf(value.x, weight.x, sum.x), fmaf(value.y, weight.y, sum.y)};
    };
#pragma unroll
    for (int tap = 0; tap < kRun; ++tap) {
      if (x < tap || x - tap >= kStripWidth) continue;
      if (kFirst) add(sums[0][x - tap], upper[tap]);
      if (kSecond) add(sums[1][x - tap], lower[tap]);
    }
  }
}

// kRun neighbouring taps of each of `rows` filter rows. Two sets of weights take turns as the
// newer.
template <class T, int kRun>
__device__ __forceinline__ void MultiplyRun(const uint32_t* box, int box_pitch,
                                            const uint32_t* weights, int weight_pitch, int rows,
                                            Sums& sums) {
  float2 even[kRun];
  float2 odd[kRun];
  const auto load = [&](float2(&to)[kRun]) {
#pragma unroll
    for (int tap = 0; tap < kRun; ++tap) to[tap] = WidenPair<T>(weights[tap * kPairs]);
    weights += weight_pitch;
  };
  load(even);
  MultiplyRow<T, kRun, true, false>(box, even, even, sums);
#pragma unroll 1
  for (; rows > 2; rows -= 2) {
    load(odd);
    MultiplyRow<T, kRun, true, true>(box += box_pitch, odd, even, sums);
    load(even);
    MultiplyRow<T, kRun, true, true>(box += box_pitch, even, odd, sums);
  }
  if (rows == 2) {
    load(odd);
    MultiplyRow<T, kRun, true, true>(box += box_pitch, odd, even, sums);
#pragma unroll
    for (int tap = 0; tap < kRun; ++tap) even[tap] = odd[tap];
  }
  MultiplyRow<T, kRun, false, true>(box + box_pitch, even, even, sums);
}

template <class T, int kRun = kMaxTapRun, class... Arguments>
__device__ __forceinline__ void MultiplyUpTo(int run, Arguments&&... arguments) {
  if constexpr (kRun > 1) {
    if (run < kRun) return MultiplyUpTo<T, kRun - 1>(run, arguments...);
  }
  MultiplyRun<T, kRun>(arguments...);
}

// Where a thread's strip begins in the block's tile: depth, height and width. Returns the sample.
__device__ __forceinline__ int LocateStrip(const DepthwiseParams& p, int (&at)[kAxes]) {
  uint32_t strip = threadIdx.x / kPairs;
  at[2] = p.axes[2].strips.Peel(strip) * kStripWidth;
  at[1] = p.axes[1].strips.Peel(strip) * kStripRows;
  at[0] = p.axes[0].strips.Peel(strip);
  return strip;
}

template <class T>
__device__ __forceinline__ void StoreStrip(const DepthwiseParams& p, const Item& item,
                                           const Sums& sums) {
  const PhaseEntry& phase = p.phases[item.phase];
  int at[kAxes];
  const int sample = item.first_sample + LocateStrip(p, at);
  const int channel = item.first_channel + threadIdx.x % kPairs * 2;
  int64_t offset = phase.result_offset + sample * p.result_batch_stride;
  int left[kAxes];
#pragma unroll
  for (int i = 0; i < kAxes; ++i) {
    left[i] = phase.outputs[i] - item.origin[i] - at[i];
    offset += (item.origin[i] + at[i]) * p.axes[i].result_stride;
  }
  if (sample >= p.batch || left[0] <= 0 || channel >= p.epilogue.channels) return;
#pragma unroll
  for (int row = 0; row < kStripRows && row < left[1]; ++row) {
    StoreChannelPairs<T>(p.epilogue, p.pair_stores, sums[row], left[2], channel,
                         offset + row * p.axes[1].result_stride, p.axes[2].result_stride);
  }
}

template <class T>
__global__ void __launch_bounds__(kMaxStrips* kPairs, 2)
    Depthwise(const __grid_constant__ DepthwiseParams p) {
  extern __shared__ __align__(16) uint32_t box[];
  const int row_pitch = p.axes[2].box.divisor() * kPairs;
  const int plane_pitch = p.axes[1].box.divisor() * row_pitch;
  const int sample_pitch = p.axes[0].box.divisor() * plane_pitch;
  uint32_t* const weights = box + p.tile_batch * sample_pitch;
  const int weight_pitch = p.axes[2].staged_taps.divisor() * kPairs;
  const Item item(p);
  int at[kAxes];
  const int sample = LocateStrip(p, at);
  const int pair = threadIdx.x % kPairs;
  const uint32_t* const strip =
      box + sample * sample_pitch + at[0] * plane_pitch + at[1] * row_pitch + at[2] * kPairs + pair;
  JoinStream();

  Sums sums = {};
  const PhaseEntry& phase = p.phases[item.phase];
  for (int index = phase.first_slab; index < phase.end_slab; ++index) {
    const DepthwiseSlab& slab = p.slabs[index];
    if (index > phase.first_slab) __syncthreads();
    p.vector_loads ? LoadBox<16>(p, item, slab, box) : LoadBox<4>(p, item, slab, box);
    LoadWeights(p, item, slab, weights);
    WaitForCopies();
    __syncthreads();
    for (int plane = 0; plane < slab.taps[0]; ++plane) {
      for (int column = 0; column < slab.taps[2]; column += kMaxTapRun) {
        MultiplyUpTo<T>(slab.taps[2] - column, strip + plane * plane_pitch + column * kPairs,
                        row_pitch,
                        weights + plane * p.axes[1].staged_taps.divisor() * weight_pitch +
                            column * kPairs + pair,
                        weight_pitch, slab.taps[1], sums);
      }
    }
  }
  StoreStrip<T>(p, item, sums);
}

}  // namespace

const void* DepthwiseKernel(DType dtype) {
  return dtype == DType::kBf16 ? reinterpret_cast<const void*>(Depthwise<__nv_bfloat16>)
                               : reinterpret_cast<const void*>(Depthwise<__half>);
}

}  // namespace haloconv::cuda
