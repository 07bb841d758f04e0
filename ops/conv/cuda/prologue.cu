// Writes what a prologue makes. A few threads share a pixel, and keep its channels in registers
// between finding their mean square and storing them.
#include "ops/conv/cuda/activation.cuh"
#include "ops/conv/cuda/channel_vector.cuh"
#include "ops/conv/cuda/step_params.h"

namespace haloconv::cuda {
namespace {

template <class T, bool kVectors>
class PixelWriter {
 public:
  __device__ PixelWriter(const PrologueParams& params, uint32_t index)
      : p(params), prologue_(p.box.prologue), lanes_(1 << p.lanes_log2) {
    std::array<int, kAxes> at;
#pragma unroll
    for (int i = kAxes - 1; i >= 0; --i) at[i] = p.sizes[i].Peel(index);
    sample_ = p.box.first_sample + index;
    pixel_ = p.box.Locate(index, at);
  }

  // All lanes of a warp call this. One that is not `kept` only helps.
  __device__ __forceinline__ void Run(bool kept) const {
    const int first = (threadIdx.x & (lanes_ - 1)) * kCount;
    const int round = kPrologueVectors * lanes_ * kCount;
    uint4 loaded[kPrologueVectors];
    Load(first, loaded);
    float factor = 1;
    if (prologue_.normalization.rms) {
      float squares = SumSquares(loaded);
      for (int channel = first + round; channel < prologue_.channels; channel += round) {
        uint4 more[kPrologueVectors];
        Load(channel, more);
        squares += SumSquares(more);
      }
      for (int distance = 1; distance < lanes_; distance *= 2)
        squares += __shfl_xor_sync(~0U, squares, distance);
      factor = rsqrtf(squares / prologue_.channels + prologue_.normalization.epsilon);
    }
    for (int channel = first; kept && channel < prologue_.channels; channel += round) {
      if (channel != first) Load(channel, loaded);
#pragma unroll
      for (int i = 0; i < kPrologueVectors; ++i) {
        const int own = channel + i * lanes_ * kCount;
        if (own >= prologue_.channels) break;
        float values[kCount];
        Widen<T>(loaded[i], values);
        if (prologue_.normalization.active() && !pixel_.cached) Normalize(own, factor, values);
        if (!kVectors && p.box.widens) {
          Store<float>(own, values);
        } else {
          Store<T>(own, values);
        }
      }
    }
  }

 private:
  static constexpr int kCount = kVectorChannels<T>;

  __device__ __forceinline__ const T* Find(int channel) const {
    const StepPointers& pointers = p.box.pointers;
    const auto at = [](const void* data, int64_t offset, int index, const Layout& layout) {
      return static_cast<const T*>(data) + offset + index * (kVectors ? 1 : layout.channel);
    };
    if (pixel_.cached) return at(pointers.cache, pixel_.source, channel, prologue_.cache);
    if (channel < prologue_.own_channels)
      return at(pointers.input, pixel_.source, channel, prologue_.input);
    return at(pointers.joined, pixel_.joined, channel - prologue_.own_channels, prologue_.joined);
  }

  // Zeros past the last channel.
  __device__ __forceinline__ void Load(int channel, uint4 (&vectors)[kPrologueVectors]) const {
#pragma unroll
    for (int i = 0; i < kPrologueVectors; ++i, channel += lanes_ * kCount) {
      vectors[i] = {};
      if (channel >= prologue_.channels) continue;
      if constexpr (kVectors) {
        vectors[i] = *reinterpret_cast<const uint4*>(Find(channel));
      } else {
#pragma unroll
        for (int k = 0; k < kCount; ++k) {
          if (channel + k < prologue_.channels)
            reinterpret_cast<T*>(&vectors[i])[k] = *Find(channel + k);
        }
      }
    }
  }

  __device__ __forceinline__ static float SumSquares(const uint4 (&vectors)[kPrologueVectors]) {
    float squares = 0;
#pragma unroll
    for (const uint4& vector : vectors) {
      float values[kCount];
      Widen<T>(vector, values);
#pragma unroll
      for (float value : values) squares = fmaf(value, value, squares);
    }
    return squares;
  }

  __device__ __forceinline__ void LoadNumbers(const OptionalTensor& tensor, const void* data,
                                              int channel, float otherwise,
                                              float (&numbers)[kCount]) const {
    const float* const from = static_cast<const float*>(data) + sample_ * tensor.layout.outer;
#pragma unroll
    for (int i = 0; i < kCount; i += kVectors ? 4 : 1) {
      if constexpr (kVectors) {
        const float4 four = tensor ? *reinterpret_cast<const float4*>(from + channel + i)
                                   : float4{otherwise, otherwise, otherwise, otherwise};
        numbers[i] = four.x, numbers[i + 1] = four.y, numbers[i + 2] = four.z,
        numbers[i + 3] = four.w;
      } else {
        numbers[i] = tensor && channel + i < prologue_.channels
                         ? from[(channel + i) * tensor.layout.channel]
                         : otherwise;
      }
    }
  }

  __device__ __forceinline__ void Normalize(int channel, float factor,
                                            float (&values)[kCount]) const {
    float scales[kCount];
    float shifts[kCount];
    LoadNumbers(prologue_.normalization.scales, p.box.pointers.scales, channel, 1, scales);
    LoadNumbers(prologue_.normalization.shifts, p.box.pointers.shifts, channel, 0, shifts);
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = fmaf(values[i] * factor, scales[i], shifts[i]);
    Activate(p.activation, values);
  }

  template <class Target>
  __device__ __forceinline__ void Store(int channel, const float (&values)[kCount]) const {
    Target* const to = static_cast<Target*>(p.box.target) + pixel_.target +
                       channel * (kVectors ? 1 : p.box.layout.channel);
    const bool whole = p.box.layout.channel == 1 && channel + kCount <= prologue_.channels &&
                       reinterpret_cast<uintptr_t>(to) % 16 == 0;
    if (std::is_same_v<Target, T> && (kVectors || whole)) {
      *reinterpret_cast<uint4*>(to) = Narrow<T>(values);
    } else {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if (channel + i < prologue_.channels) to[i * p.box.layout.channel] = values[i];
      }
    }
  }

  const PrologueParams& p;
  const Prologue& prologue_;
  int lanes_;
  int64_t sample_;
  PrologueBox::Pixel pixel_;
};

template <class T, bool kVectors>
__global__ void __launch_bounds__(kStepThreads, kVectors ? 4 : 2)
    WritePrologue(const __grid_constant__ PrologueParams p) {
  const uint32_t index = (uint64_t{blockIdx.x} * kStepThreads + threadIdx.x) >> p.lanes_log2;
  const PixelWriter<T, kVectors> writer(p, min(index, p.pixels - 1));
  JoinStream();
  writer.Run(index < p.pixels);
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

const void* PrologueKernel(DType dtype, bool vectors) {
  return KernelOf(dtype, [&]<class T>(T) {
    return vectors ? WritePrologue<T, true> : WritePrologue<T, false>;
  });
}

const void* WeightSummingKernel(DType dtype) {
  return KernelOf(dtype, []<class T>(T) { return SumTaps<T>; });
}

}  // namespace haloconv::cuda
