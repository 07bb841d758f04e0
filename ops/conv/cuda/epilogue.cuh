// The one way that sums reach a result: add the bias, round once, and store into any
// view.
#ifndef HALOCONV_OPS_CONV_CUDA_EPILOGUE_CUH_
#define HALOCONV_OPS_CONV_CUDA_EPILOGUE_CUH_

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "ops/conv/cuda/epilogue.h"
#include "ops/conv/cuda/ptx.cuh"

namespace haloconv::cuda {

// One of the two rows of which a thread holds a part.
struct ResultRow {
  int64_t offset;
  bool valid;
};

template <class T>
__device__ __forceinline__ uint32_t RoundPair(float low, float high) {
  if constexpr (std::is_same_v<T, __half>) {
    const __half2 pair = __floats2half2_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  } else {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  }
}

template <class T>
__device__ __forceinline__ float2 WidenPair(uint32_t pair) {
  if constexpr (std::is_same_v<T, __half>) {
    return __half22float2(reinterpret_cast<const __half2&>(pair));
  } else {
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xFFFF0000)};
  }
}

template <class T>
__device__ __forceinline__ float LoadBias(const Epilogue& epilogue, int channel) {
  // Adding -0 changes nothing.
  if (epilogue.bias == nullptr) return -0.0F;
  return static_cast<const T*>(epilogue.bias)[channel * epilogue.bias_stride];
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

// Afterwards lane q of each quad holds what was word q of its four lanes.
__device__ __forceinline__ void TransposeInQuad(uint32_t (&words)[4], int lane) {
#pragma unroll
  for (int bit = 1; bit <= 2; bit *= 2) {
    const bool upper = (lane & bit) != 0;
#pragma unroll
    for (int low = 0; low < 4; ++low) {
      if ((low & bit) != 0) continue;
      const uint32_t received = __shfl_xor_sync(~0U, upper ? words[low] : words[low | bit], bit);
      words[low] = upper ? received : words[low];
      words[low | bit] = upper ? words[low | bit] : received;
    }
  }
}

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

// Four blocks at a time, so that each lane stores 16 bytes and each quad 64.
template <class T, int kBlocks>
__device__ __forceinline__ void StoreVectors(const float* sums, T* result,
                                             const ResultRow (&rows)[2], int blocks) {
  const int lane = threadIdx.x % 4;
  const auto rounded = [&](int block, int half) {
    return RoundPair<T>(sums[4 * block + 2 * half], sums[4 * block + 2 * half + 1]);
  };
  const auto store = [&](uint32_t (&words)[4], const ResultRow& row, int block) {
    TransposeInQuad(words, lane);
    if (!row.valid || block >= blocks) return;
    reinterpret_cast<uint4*>(result + row.offset)[block] = {words[0], words[1], words[2], words[3]};
  };
#pragma unroll
  for (int first = 0; first + 4 <= kBlocks; first += 4) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      uint32_t words[4] = {rounded(first, half), rounded(first + 1, half), rounded(first + 2, half),
                           rounded(first + 3, half)};
      store(words, rows[half], first + lane);
    }
  }
  if constexpr (kBlocks % 4 != 0) {
    // The last two blocks of both rows make one round.
    constexpr int kFirst = kBlocks - 2;
    uint32_t words[4] = {rounded(kFirst, 0), rounded(kFirst + 1, 0), rounded(kFirst, 1),
                         rounded(kFirst + 1, 1)};
    store(words,
          {lane < 2 ? rows[0].offset : rows[1].offset, lane < 2 ? rows[0].valid : rows[1].valid},
          kFirst + lane % 2);
  }
}

// Whether each half of the warp's rows is either dropped or one aligned vector of pixels. If so,
// sets `run` to the half that this lane stores.
template <class T>
__device__ __forceinline__ bool FindPixelRuns(const T* result, const ResultRow (&rows)[2],
                                              ResultRow& run) {
  bool whole = true;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int64_t offset = rows[half].offset - threadIdx.x % 32 / 4;
    const ResultRow first{__shfl_sync(~0U, offset, 0), __any_sync(~0U, rows[half].valid) != 0};
    const bool aligned = reinterpret_cast<uintptr_t>(result + offset) % 16 == 0;
    whole &= !first.valid || (rows[half].valid && offset == first.offset && aligned);
    if (half == 0 || threadIdx.x % 2 == 1) run = first;
  }
  return __all_sync(~0U, whole);
}

// Two blocks at a time, so that each lane stores eight pixels of a channel, and its neighbour the
// next eight: a write of half a sector is several times slower than one of the whole.
template <class T, int kBlocks>
__device__ __forceinline__ void StorePixelRuns(const float* sums, T* result, int64_t channel_stride,
                                               const ResultRow& run, int blocks) {
  const int lane = threadIdx.x % 4;
  result += run.offset + (lane / 2 * 8 + threadIdx.x % 32 / 4) * channel_stride;
#pragma unroll
  for (int first = 0; first < kBlocks; first += 2, result += 16 * channel_stride) {
    uint32_t words[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      words[i] =
          TransposeMatrix(RoundPair<T>(sums[4 * first + 2 * i], sums[4 * first + 2 * i + 1]));
    }
    TransposeInQuad(words, lane);
    if (run.valid && first + lane / 2 < blocks) {
      *reinterpret_cast<uint4*>(result) = {words[0], words[1], words[2], words[3]};
    }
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

// The two ways below store single elements. Their time is the number of sectors that each
// instruction touches, so its lanes should cover neighbouring addresses.

// For channels-last: 32 neighbouring channels of one row at a time.
template <class T, int kBlocks>
__device__ __forceinline__ void StoreAlongChannels(const float* sums, T* result,
                                                   const ResultRow (&rows)[2], int columns) {
  const int lane = threadIdx.x % 32;
  int left = min(columns, 8 * kBlocks) - lane;
  HideFromOptimizer(left);
#pragma unroll
  for (int round = 0; round < 2 * CeilDiv(kBlocks, 4); ++round) {
    const int first = round / 2 * 4;
    const int half = round % 2;
    if (8 * first >= columns) return;
    uint32_t words[4] = {};
#pragma unroll
    for (int block = first; block < first + 4 && block < kBlocks; ++block)
      words[block % 4] = RoundPair<T>(sums[4 * block + 2 * half], sums[4 * block + 2 * half + 1]);
    const uint32_t holders = __ballot_sync(~0U, rows[half].valid) & (8 * first < left ? ~0U : 0);
#pragma unroll 1
    for (int row = 0; row < 8; ++row) {
      const int holder = 4 * row + lane % 8 / 2;
      uint32_t own = 0;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const uint32_t word = __shfl_sync(~0U, words[i], holder);
        if (lane / 8 == i) own = word;
      }
      auto* const to =
          reinterpret_cast<uint16_t*>(result + __shfl_sync(~0U, rows[half].offset, holder));
      if ((holders >> holder & 1) != 0) to[8 * first + lane] = own >> 16 * (lane % 2);
    }
  }
}

// For any strides: all 16 rows of two columns at a time. Neighbouring lanes first trade sums, so
// that each has four columns of one row.
template <class T, int kBlocks>
__device__ __forceinline__ void StoreAlongRows(const float* sums, T* result, int64_t stride,
                                               const ResultRow (&rows)[2], int columns) {
  const bool odd = threadIdx.x % 2 == 1;
  const int first = threadIdx.x % 4 / 2 * 4;
  result += (odd ? rows[1].offset : rows[0].offset) + first * stride;
  int left = (odd ? rows[1].valid : rows[0].valid) ? columns - first : 0;
  HideFromOptimizer(left);
#pragma unroll
  for (int block = 0; block < kBlocks; ++block) {
    if (8 * block >= columns) return;
    float own[4];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float upper = sums[4 * block + i];
      const float lower = sums[4 * block + 2 + i];
      const float traded = __shfl_xor_sync(~0U, odd ? upper : lower, 1);
      own[i] = odd ? traded : upper;
      own[2 + i] = odd ? lower : traded;
    }
#pragma unroll
    for (int i = 0; i < 4; result = HiddenPointer(result + (i < 3 ? 1 : 5) * stride), ++i) {
      const auto value = static_cast<T>(own[i]);
      if (8 * block + i < left) *result = value;
    }
  }
}

// Stores a warp's 16 rows by 8 * kBlocks columns, in the fragment layout that mma and wgmma share:
// sums[4 * block + 2 * half + i] is row lane / 4 + 8 * half, column 8 * block + 2 * (lane % 4) + i.
template <class T, int kBlocks>
__device__ __forceinline__ void StoreFragment(const Epilogue& epilogue, float* sums,
                                              const ResultRow (&rows)[2], int group,
                                              int first_column) {
  int columns = epilogue.channels - first_column;
  HideFromOptimizer(columns);
  const int channel = group * epilogue.channels + first_column;
  const T* const bias = static_cast<const T*>(epilogue.bias);
  T* const result = static_cast<T*>(epilogue.result);
  if constexpr (sizeof(T) == 2 && kBlocks % 2 == 0) {
    if (epilogue.vectors) {
      if (bias != nullptr) AddBiasPairs<T, kBlocks>(sums, bias + channel, columns >> 3);
      return StoreVectors<T, kBlocks>(sums, result + channel, rows, columns >> 3);
    }
    if (ResultRow run; epilogue.pixel_vectors && FindPixelRuns(result, rows, run)) {
      if (bias != nullptr) AddBiasPairs<T, kBlocks>(sums, bias + channel, columns >> 3);
      return StorePixelRuns<T, kBlocks>(sums, result + channel * epilogue.channel_stride,
                                        epilogue.channel_stride, run, columns >> 3);
    }
  }
  if (bias != nullptr)
    AddBiasElements<T, kBlocks>(sums, bias + channel * epilogue.bias_stride, epilogue.bias_stride,
                                columns);
  if constexpr (sizeof(T) == 2) {
    if (epilogue.along_channels)
      return StoreAlongChannels<T, kBlocks>(sums, result + channel, rows, columns);
  }
  StoreAlongRows<T, kBlocks>(sums, result + channel * epilogue.channel_stride,
                             epilogue.channel_stride, rows, columns);
}

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_EPILOGUE_CUH_
