// The mean and the variance of each sample and channel: a block sums a part of the pixels, and a
// second kernel adds up the parts.
#include "ops/conv/cuda/channel_vector.cuh"
#include "ops/conv/cuda/step_params.h"

namespace haloconv::cuda {
namespace {

template <class T>
__device__ __forceinline__ const T* FirstPixel(const Measurement& m, int64_t sample,
                                               int64_t channel) {
  return static_cast<const T*>(m.data) + sample * m.layout.outer + channel * m.layout.channel;
}

__device__ __forceinline__ int64_t PixelOffset(const StatisticsParams& p, uint64_t pixel) {
  const Layout& layout = p.measurement.layout;
  if (p.flat) return pixel * layout.space[2];
  int64_t offset = 0;
#pragma unroll
  for (int i = kAxes - 1; i >= 0; --i) offset += p.sizes[i].Peel(pixel) * layout.space[i];
  return offset;
}

// This thread's pixels of a part, from `pixel` on.
template <class T, int kCount>
__device__ __forceinline__ void AddPixels(const StatisticsParams& p, const T* first, int64_t pixel,
                                          int64_t end, Moments (&moments)[kCount]) {
  constexpr int kInFlight = 8;
  using Loaded = std::conditional_t<kCount == 1, T, uint4>;
  const auto widen = [](const Loaded& loaded, float (&values)[kCount]) {
    if constexpr (kCount == 1) {
      values[0] = loaded;
    } else {
      Widen<T>(loaded, values);
    }
  };
  float firsts[kCount];
  widen(*reinterpret_cast<const Loaded*>(first), firsts);
  for (; pixel < end; pixel += kInFlight * p.rows) {
    Loaded loaded[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (pixel + i * p.rows < end)
        loaded[i] = *reinterpret_cast<const Loaded*>(first + PixelOffset(p, pixel + i * p.rows));
    }
#pragma unroll
    for (int i = 0; i < kInFlight && pixel + i * p.rows < end; ++i) {
      float values[kCount];
      widen(loaded[i], values);
#pragma unroll
      for (int k = 0; k < kCount; ++k) moments[k].Add(double{values[k]} - firsts[k]);
    }
  }
}

template <class T, int kCount>
__global__ void __launch_bounds__(kStepThreads, 2)
    PartMoments(const __grid_constant__ StatisticsParams p) {
  // As [row][channel].
  __shared__ double shared[2][kStepThreads * kCount];
  const Measurement& m = p.measurement;
  const int lane = p.lanes_first ? threadIdx.x % p.lanes : threadIdx.x / p.rows;
  const int row = p.lanes_first ? threadIdx.x / p.lanes : threadIdx.x % p.rows;
  const int width = p.lanes * kCount;
  JoinStream();
  for (int64_t item = blockIdx.x; item < m.samples * p.parts * p.channel_tiles; item += gridDim.x) {
    const int64_t first_channel = item % p.channel_tiles * width;
    const int64_t part = item / p.channel_tiles;
    const int64_t first_pixel = part % p.parts * p.part_pixels;
    if (lane < p.lanes && row < p.rows && first_channel + lane * kCount < m.channels) {
      Moments moments[kCount];
      AddPixels(p, FirstPixel<T>(m, part / p.parts, first_channel + lane * kCount),
                first_pixel + row, min(Volume(m.size), first_pixel + p.part_pixels), moments);
#pragma unroll
      for (int k = 0; k < kCount; ++k) {
        shared[0][row * width + lane * kCount + k] = moments[k].sum;
        shared[1][row * width + lane * kCount + k] = moments[k].squares;
      }
    }
    __syncthreads();
    if (threadIdx.x < width && first_channel + threadIdx.x < m.channels) {
      Moments total;
      for (int i = 0; i < p.rows; ++i)
        total += {shared[0][i * width + threadIdx.x], shared[1][i * width + threadIdx.x]};
      m.parts[part * m.channels + first_channel + threadIdx.x] = total;
    }
    __syncthreads();
  }
}

template <class T>
__global__ void __launch_bounds__(kStepThreads)
    MergeMoments(const __grid_constant__ StatisticsParams p) {
  const Measurement& m = p.measurement;
  JoinStream();
  for (int64_t index = (int64_t{blockIdx.x} * kStepThreads + threadIdx.x) / 32;
       index < m.samples * m.channels; index += int64_t{gridDim.x} * kStepThreads / 32) {
    const int64_t sample = index / m.channels;
    const int64_t channel = index % m.channels;
    Moments total;
#pragma unroll 8
    for (int64_t part = threadIdx.x % 32; part < p.parts; part += 32)
      total += m.parts[(sample * p.parts + part) * m.channels + channel];
    for (int distance = 1; distance < 32; distance *= 2)
      total += {__shfl_xor_sync(~0U, total.sum, distance),
                __shfl_xor_sync(~0U, total.squares, distance)};
    if (threadIdx.x % 32 == 0)
      m.Finish(index, static_cast<float>(*FirstPixel<T>(m, sample, channel)), total);
  }
}

}  // namespace

const void* PartMomentsKernel(DType dtype, bool vectors) {
  return KernelOf(dtype, [&]<class T>(T) {
    return vectors ? PartMoments<T, kVectorChannels<T>> : PartMoments<T, 1>;
  });
}

const void* MergeMomentsKernel(DType dtype) {
  return KernelOf(dtype, []<class T>(T) { return MergeMoments<T>; });
}

}  // namespace haloconv::cuda
