// The plain epilogue, for bf16 and fp16: add the bias, round once, and store into any view.
#ifndef HALOCONV_OPS_CONV_CUDA_EPILOGUE_CUH_
#define HALOCONV_OPS_CONV_CUDA_EPILOGUE_CUH_

#include <cstdint>

#include "ops/conv/cuda/activation.cuh"
#include "ops/conv/cuda/epilogue.h"
#include "ops/conv/cuda/residual.cuh"

namespace haloconv::cuda {

template <class T>
__device__ __forceinline__ float LoadBias(const Epilogue& epilogue, int channel) {
  // Adding -0 changes nothing.
  if (epilogue.bias == nullptr) return -0.0F;
  return static_cast<const T*>(epilogue.bias)[channel * epilogue.bias_stride];
}

__device__ __forceinline__ float LoadScale(const Epilogue& epilogue, int channel) {
  const OptionalTensor& scales = epilogue.fusion.scales;
  return scales
             ? static_cast<const float*>(epilogue.pointers.scales)[channel * scales.layout.channel]
             : 1;
}

// Two sums as they are stored.
template <class T>
__device__ __forceinline__ uint32_t FinishPair(float2 sums, float2 bias) {
  return RoundPair<T>(sums.x + bias.x, sums.y + bias.y);
}

// Stores two neighbouring channels of up to `count` pixels, `stride` apart. With `together`, both
// channels exist and can be stored as one word.
template <class T, int kPixels>
__device__ __forceinline__ void StoreChannelPairs(const Epilogue& epilogue, bool together,
                                                  const float2 (&sums)[kPixels], int count,
                                                  int channel, int64_t offset, int64_t stride) {
  const bool both = channel + 1 < epilogue.channels;
  const float2 bias = {LoadBias<T>(epilogue, channel), LoadBias<T>(epilogue, channel + both)};
  uint16_t* out =
      static_cast<uint16_t*>(epilogue.result) + offset + channel * epilogue.channel_stride;
#pragma unroll
  for (int i = 0; i < kPixels; ++i, out += stride) {
    const uint32_t pair = FinishPair<T>(sums[i], bias);
    if (together && i < count) *reinterpret_cast<uint32_t*>(out) = pair;
    if (!together && i < count) out[0] = pair;
    if (!together && i < count && both) out[epilogue.channel_stride] = pair >> 16;
  }
}

// Two neighbouring channels: as one access, or if kApart as two floats `stride` apart.
template <bool kApart, class T>
__device__ __forceinline__ PairOf<T> LoadPair(const T* from, int64_t stride) {
  if constexpr (kApart) {
    return {from[0], from[stride]};
  } else {
    return *reinterpret_cast<const PairOf<T>*>(from);
  }
}

template <bool kApart, class T>
__device__ __forceinline__ void StorePair(T* to, int64_t stride, PairOf<T> pair) {
  if constexpr (kApart) {
    to[0] = pair.x;
    to[stride] = pair.y;
  } else {
    *reinterpret_cast<PairOf<T>*>(to) = pair;
  }
}

// The full epilogue of two neighbouring channels, in a result and a residual of type T and of one
// layout.
template <class T, bool kApart = false>
class PairEpilogue {
 public:
  __device__ PairEpilogue(const Epilogue& epilogue, int channel) : e(epilogue) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      scales_[i] = LoadScale(e, channel + i) * e.fusion.scale;
      biases_[i] = LoadBias<T>(e, channel + i);
    }
  }

  // locate(pixel) gives a ResultRow, whose offset includes the first channel's.
  template <int kValues, class Locate>
  __device__ __forceinline__ void Finish(float (&sums)[kValues], Locate locate) const {
#pragma unroll
    for (int i = 0; i < kValues; ++i) sums[i] = fmaf(sums[i], scales_[i % 2], biases_[i % 2]);
    if (e.fusion.residual) {
      const T* const residual = static_cast<const T*>(e.pointers.residual);
#pragma unroll
      for (int i = 0; i < kValues; i += 2) {
        const auto [offset, valid] = locate(i / 2);
        const auto pair =
            valid ? LoadPair<kApart>(residual + offset, e.channel_stride) : PairOf<T>{};
        AddResidual(e.fusion, WidenPair<T>(pair), sums + i);
      }
    }
    Activate(e.fusion, sums);
#pragma unroll
    for (int i = 0; i < kValues; i += 2) {
      const auto [offset, valid] = locate(i / 2);
      const auto pair = RoundPair<T>(sums[i], sums[i + 1]);
      T* const to = HiddenPointer(static_cast<T*>(e.result) + offset);
      if (valid) StorePair<kApart>(to, e.channel_stride, pair);
    }
  }

 private:
  const Epilogue& e;
  float scales_[2];
  float biases_[2];
};

template <class T, int kBlocks>
__device__ __forceinline__ void AddBiasPairs(float* sums, const T* bias, int blocks) {
#pragma unroll
  for (int block = 0; block < kBlocks; ++block) {
    const float2 pair = WidenPair<T>(
        block < blocks ? reinterpret_cast<const uint32_t*>(bias)[4 * block + threadIdx.x % 4] : 0);
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[4 * block + i] += i % 2 == 0 ? pair.x : pair.y;
  }
}

template <class T, int kBlocks>
__device__ __forceinline__ void AddBiasElements(float* sums, const T* bias, int64_t stride,
                                                int columns) {
  const int first = 2 * (threadIdx.x % 4);
  bias += first * stride;
  columns -= first;
  // Or the compiler keeps every column's number in a register.
  HideFromOptimizer(columns);
#pragma unroll
  for (int i = 0; i < 2 * kBlocks;
       bias = HiddenPointer(bias + (i % 2 == 0 ? 1 : 7) * stride), ++i) {
    const float addend = i / 2 * 8 + i % 2 < columns ? static_cast<float>(*bias) : 0;
    sums[i / 2 * 4 + i % 2] += addend;
    sums[i / 2 * 4 + i % 2 + 2] += addend;
  }
}

template <class T, int kBlocks>
__device__ __forceinline__ void StoreFragment(const Epilogue& epilogue, float* sums,
                                              const ResultRow (&rows)[2], int group,
                                              int first_column) {
  int columns = epilogue.channels - first_column;
  HideFromOptimizer(columns);
  const int channel = group * epilogue.channels + first_column;
  const T* const bias = static_cast<const T*>(epilogue.bias);
  T* const result = static_cast<T*>(epilogue.result);
  const auto pair = [&](int block, int half) {
    return RoundPair<T>(sums[4 * block + 2 * half], sums[4 * block + 2 * half + 1]);
  };
  if constexpr (kBlocks % 2 == 0) {
    if (epilogue.vectors) {
      if (bias != nullptr) AddBiasPairs<T, kBlocks>(sums, bias + channel, columns >> 3);
      return StoreVectors<kBlocks>(pair, result + channel, rows, columns >> 3);
    }
    if (ResultRow run; epilogue.pixel_vectors && FindPixelRuns(result, rows, run)) {
      if (bias != nullptr) AddBiasPairs<T, kBlocks>(sums, bias + channel, columns >> 3);
      return StorePixelRuns<kBlocks>(pair, result + channel * epilogue.channel_stride,
                                     epilogue.channel_stride, run, columns >> 3);
    }
  }
  if (bias != nullptr)
    AddBiasElements<T, kBlocks>(sums, bias + channel * epilogue.bias_stride, epilogue.bias_stride,
                                columns);
  if (epilogue.along_channels)
    return StoreAlongChannels<kBlocks>(pair, result + channel, rows, columns);
  StoreAlongRows<kBlocks>(sums, result + channel * epilogue.channel_stride, epilogue.channel_stride,
                          rows, columns);
}

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_EPILOGUE_CUH_
