// Writes what a prologue makes. A block takes a tile of one sample's pixels through shared memory,
// so that each step has the threads lie as suits it: along the channels where those are vectors or
// get their scales, and along the pixels elsewhere.
#include "ops/conv/cuda/activation.cuh"
#include "ops/conv/cuda/channel_vector.cuh"
#include "ops/conv/cuda/step_params.h"

namespace haloconv::cuda {
namespace {

template <class T>
class TileWriter {
 public:
  struct Shared {
    uint4 tile[kPrologueTileVectors];
    // For each pixel. A cached one has all its channels at `source`.
    const T* source[kStepThreads];
    const T* joined[kStepThreads];
    int64_t target[kStepThreads];
    // The sum of its squares, and then what normalizes it.
    float factor[kStepThreads];
    bool cached[kStepThreads];
  };

  __device__ TileWriter(const PrologueParams& params, Shared& shared)
      : p(params),
        prologue_(p.box.prologue),
        shared_(shared),
        sample_(blockIdx.x),
        row_(threadIdx.x) {
    const uint32_t first = p.tiles.Peel(sample_) << p.tile_log2;
    pixels_ = min(p.pixels - first, 1U << p.tile_log2);
    lane_ = p.width.Peel(row_);
    if (threadIdx.x < pixels_) Locate(first + threadIdx.x);
    __syncthreads();
  }

  // Channels that do not fit the tile go in chunks, which an RMS norm must read twice.
  __device__ __forceinline__ void Run() {
    const int chunk = p.width.divisor() * kCount;
    const bool rms = prologue_.normalization.rms;
    const bool reads_twice = rms && chunk < prologue_.channels;
#pragma unroll 1
    for (int pass = reads_twice ? 0 : 1; pass < 2; ++pass) {
#pragma unroll 1
      for (first_ = 0; first_ < prologue_.channels; first_ += chunk) {
        vectors_ = (min(prologue_.channels - first_, chunk) + kCount - 1) / kCount;
        if (p.input_vectors || p.cache_vectors) LoadVectors();
        if (!p.input_vectors || !p.cache_vectors) LoadApart();
        WaitForCopies();
        __syncthreads();
        if (rms && (pass == 0 || !reads_twice)) {
          AddSquares(/*last=*/first_ + chunk >= prologue_.channels);
          __syncthreads();
        }
        if (pass == 0) continue;
        Normalize();
        if (!p.target_vectors && !p.box.widens) {
          __syncthreads();
          StoreApart();
        }
        if (first_ + chunk < prologue_.channels) __syncthreads();
      }
    }
  }

 private:
  static constexpr int kCount = kVectorChannels<T>;

  __device__ __forceinline__ void Locate(uint32_t index) const {
    std::array<int, kAxes> at;
#pragma unroll
    for (int i = kAxes - 1; i >= 0; --i) at[i] = p.sizes[i].Peel(index);
    const PrologueBox::Pixel pixel = p.box.Locate(sample_, at);
    const StepPointers& pointers = p.box.pointers;
    shared_.source[threadIdx.x] =
        static_cast<const T*>(pixel.cached ? pointers.cache : pointers.input) + pixel.source;
    shared_.joined[threadIdx.x] = static_cast<const T*>(pointers.joined) + pixel.joined;
    shared_.target[threadIdx.x] = pixel.target;
    shared_.factor[threadIdx.x] = prologue_.normalization.rms ? 0 : 1;
    shared_.cached[threadIdx.x] = pixel.cached;
  }

  __device__ __forceinline__ uint4& Vector(int pixel, int vector) const {
    return shared_.tile[pixel * p.pitch + vector];
  }

  __device__ __forceinline__ bool HasVectors(int pixel) const {
    return shared_.cached[pixel] ? p.cache_vectors : p.input_vectors;
  }

  // The pixels in which this thread takes the vector `lane_`.
  template <class Visit>
  __device__ __forceinline__ void ForEachOwnPixel(Visit visit) const {
    if (lane_ >= vectors_ || row_ >= p.rows) return;
#pragma unroll 1
    for (int pixel = row_; pixel < pixels_; pixel += p.rows) visit(pixel);
  }

  __device__ __forceinline__ void LoadVectors() const {
    const int channel = first_ + lane_ * kCount;
    ForEachOwnPixel([&](int pixel) {
      if (!HasVectors(pixel)) return;
      const T* const from = channel < prologue_.own_channels || shared_.cached[pixel]
                                ? shared_.source[pixel] + channel
                                : shared_.joined[pixel] + (channel - prologue_.own_channels);
      CopyAsync<16>(&Vector(pixel, lane_), from, true);
    });
  }

  // Zeros past the last channel.
  __device__ __forceinline__ void LoadApart() const {
    const int pixel = threadIdx.x & ((1 << p.tile_log2) - 1);
    if (pixel >= pixels_ || HasVectors(pixel)) return;
    const bool cached = shared_.cached[pixel];
    const int own = cached ? prologue_.channels : prologue_.own_channels;
    const int64_t stride = cached ? prologue_.cache.channel : prologue_.input.channel;
    const auto find = [&](int channel) {
      return HiddenPointer(channel < own ? shared_.source[pixel] + channel * stride
                                         : shared_.joined[pixel] +
                                               (channel - own) * prologue_.joined.channel);
    };
    const int step = kStepThreads >> p.tile_log2;
#pragma unroll 1
    for (int vector = threadIdx.x >> p.tile_log2; vector < vectors_; vector += 2 * step) {
      const int channels[] = {
          first_ + vector * kCount,
          first_ + (vector + step < vectors_ ? vector + step : vector) * kCount};
      uint4 loaded[2] = {};
      if (channels[1] + kCount <= own ||
          (channels[0] >= own && channels[1] + kCount <= prologue_.channels)) {
        const int64_t next = channels[0] < own ? stride : prologue_.joined.channel;
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          const T* from = find(channels[i]);
#pragma unroll
          for (int k = 0; k < kCount; ++k, from += next)
            reinterpret_cast<T*>(&loaded[i])[k] = *from;
        }
      } else {
#pragma unroll
        for (int k = 0; k < 2 * kCount; ++k) {
          if (const int channel = channels[k / kCount] + k % kCount; channel < prologue_.channels)
            reinterpret_cast<T*>(loaded)[k] = *find(channel);
        }
      }
      Vector(pixel, vector) = loaded[0];
      if (vector + step < vectors_) Vector(pixel, vector + step) = loaded[1];
    }
  }

  // The order of the sum depends only on the number of channels.
  __device__ __forceinline__ void AddSquares(bool last) const {
    const int lanes = kStepThreads >> p.tile_log2;
    const int pixel = threadIdx.x << p.tile_log2 >> kStepThreadsLog2;
    const int lane = threadIdx.x & (lanes - 1);
    float squares = 0;
#pragma unroll 2
    for (int vector = lane; vector < vectors_ && pixel < pixels_; vector += lanes) {
      float values[kCount];
      Widen<T>(Vector(pixel, vector), values);
#pragma unroll
      for (float value : values) squares = fmaf(value, value, squares);
    }
    for (int distance = 1; distance < lanes; distance *= 2)
      squares += __shfl_xor_sync(~0U, squares, distance);
    if (lane > 0 || pixel >= pixels_) return;
    squares += shared_.factor[pixel];
    shared_.factor[pixel] =
        last ? rsqrtf(squares / prologue_.channels + prologue_.normalization.epsilon) : squares;
  }

  __device__ __forceinline__ void LoadNumbers(const OptionalTensor& tensor, const void* data,
                                              int channel, float otherwise,
                                              float (&numbers)[kCount]) const {
#pragma unroll
    for (float& number : numbers) number = otherwise;
    if (!tensor || channel >= prologue_.channels) return;
    const float* const from = static_cast<const float*>(data) +
                              (p.box.first_sample + sample_) * tensor.layout.outer +
                              channel * tensor.layout.channel;
    if (p.number_vectors) {
#pragma unroll
      for (int i = 0; i < kCount; i += 4)
        reinterpret_cast<float4&>(numbers[i]) = *reinterpret_cast<const float4*>(from + i);
    } else {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if (channel + i < prologue_.channels) numbers[i] = from[i * tensor.layout.channel];
      }
    }
  }

  template <class Target>
  __device__ __forceinline__ void StoreChannels(int pixel, int channel,
                                                const Target (&values)[kCount]) const {
    Target* to =
        static_cast<Target*>(p.box.target) + shared_.target[pixel] + channel * p.box.layout.channel;
#pragma unroll
    for (int i = 0; i < kCount; ++i, to += p.box.layout.channel) {
      if (channel + i < prologue_.channels) *to = values[i];
    }
  }

  // Stores too, unless that is left to StoreApart.
  __device__ __forceinline__ void Normalize() const {
    const Normalization& norm = prologue_.normalization;
    const int channel = first_ + lane_ * kCount;
    alignas(16) float scales[kCount];
    alignas(16) float shifts[kCount];
    LoadNumbers(norm.scales, p.box.pointers.scales, channel, 1, scales);
    LoadNumbers(norm.shifts, p.box.pointers.shifts, channel, 0, shifts);
    const bool active = norm.active();
    ForEachOwnPixel([&](int pixel) {
      float values[kCount];
      Widen<T>(Vector(pixel, lane_), values);
      if (active && !shared_.cached[pixel]) {
        const float factor = shared_.factor[pixel];
#pragma unroll
        for (int i = 0; i < kCount; ++i) values[i] = fmaf(values[i] * factor, scales[i], shifts[i]);
        Activate(p.activation, values);
      }
      if (p.target_vectors) {
        *reinterpret_cast<uint4*>(static_cast<T*>(p.box.target) + shared_.target[pixel] + channel) =
            Narrow<T>(values);
      } else if (p.box.widens) {
        StoreChannels(pixel, channel, values);
      } else {
        Vector(pixel, lane_) = Narrow<T>(values);
      }
    });
  }

  __device__ __forceinline__ void StoreApart() const {
    const int pixel = threadIdx.x & ((1 << p.tile_log2) - 1);
#pragma unroll 1
    for (int vector = threadIdx.x >> p.tile_log2; vector < vectors_ && pixel < pixels_;
         vector += kStepThreads >> p.tile_log2) {
      const uint4 values = Vector(pixel, vector);
      StoreChannels(pixel, first_ + vector * kCount, reinterpret_cast<const T(&)[kCount]>(values));
    }
  }

  const PrologueParams& p;
  const Prologue& prologue_;
  Shared& shared_;
  uint32_t sample_;
  int pixels_;
  uint32_t row_;
  int lane_;
  // The chunk's first channel, and its vectors in a pixel.
  int first_;
  int vectors_;
};

template <class T>
__global__ void __launch_bounds__(kStepThreads, 4)
    WritePrologue(const __grid_constant__ PrologueParams p) {
  __shared__ typename TileWriter<T>::Shared shared;
  TileWriter<T> writer(p, shared);
  JoinStream();
  writer.Run();
}

template <class T>
__global__ void __launch_bounds__(kStepThreads) SumTaps(const __grid_constant__ WeightSumming p) {
  constexpr int kInFlight = 4;
  JoinStream();
  for (int64_t row = (int64_t{blockIdx.x} * kStepThreads + threadIdx.x) / 32; row < p.Rows();
       row += int64_t{gridDim.x} * kStepThreads / 32) {
    for (int64_t first = threadIdx.x % 32; first < p.in_channels; first += 32 * kInFlight) {
      float sums[kInFlight] = {};
      p.ForEachTerm(row, [&](int64_t offset) {
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) {
          if (first + 32 * i < p.in_channels)
            sums[i] += static_cast<float>(
                static_cast<const T*>(p.weights)[offset + (first + 32 * i) * p.given.channel]);
        }
      });
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + 32 * i >= p.in_channels) break;
        const int64_t offset = row * p.in_channels + first + 32 * i;
        if (p.widens) {
          static_cast<float*>(p.sums)[offset] = sums[i];
        } else {
          static_cast<T*>(p.sums)[offset] = sums[i];
        }
      }
    }
  }
}

}  // namespace

const void* PrologueKernel(DType dtype) {
  return KernelOf(dtype, []<class T>(T) { return WritePrologue<T>; });
}

const void* WeightSummingKernel(DType dtype) {
  return KernelOf(dtype, []<class T>(T) { return SumTaps<T>; });
}

}  // namespace haloconv::cuda
