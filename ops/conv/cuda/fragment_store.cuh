// The ways to store a fragment: a warp's 16 rows by 8 * kBlocks columns, in the layout that mma and
// wgmma share. A thread's values[4 * block + 2 * half + i] is row lane / 4 + 8 * half, column
// 8 * block + 2 * (lane % 4) + i. For 16-bit results, pair(block, half) gives both i as one word.
#ifndef HALOCONV_OPS_CONV_CUDA_FRAGMENT_STORE_CUH_
#define HALOCONV_OPS_CONV_CUDA_FRAGMENT_STORE_CUH_

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "ops/conv/cuda/ptx.cuh"
#include "platform/arithmetic.h"

namespace haloconv::cuda {

// One of the two rows of which a thread holds a part.
struct ResultRow {
  int64_t offset;
  bool valid;
};

// Two neighbouring elements.
template <class T>
using PairOf = std::conditional_t<sizeof(T) == 4, float2, uint32_t>;

template <class T>
__device__ __forceinline__ PairOf<T> RoundPair(float low, float high) {
  if constexpr (sizeof(T) == 4) {
    return {low, high};
  } else if constexpr (std::is_same_v<T, __half>) {
    const __half2 pair = __floats2half2_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  } else {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  }
}

template <class T>
__device__ __forceinline__ float2 WidenPair(PairOf<T> pair) {
  if constexpr (sizeof(T) == 4) {
    return pair;
  } else if constexpr (std::is_same_v<T, __half>) {
    return __half22float2(reinterpret_cast<const __half2&>(pair));
  } else {
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xFFFF0000)};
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

// Four blocks at a time, so that each lane stores 16 bytes and each quad 64.
template <int kBlocks, class Pair, class T>
__device__ __forceinline__ void StoreVectors(Pair pair, T* result, const ResultRow (&rows)[2],
                                             int blocks) {
  const int lane = threadIdx.x % 4;
  const auto store = [&](uint32_t (&words)[4], const ResultRow& row, int block) {
    TransposeInQuad(words, lane);
    if (!row.valid || block >= blocks) return;
    reinterpret_cast<uint4*>(result + row.offset)[block] = {words[0], words[1], words[2], words[3]};
  };
#pragma unroll
  for (int first = 0; first + 4 <= kBlocks; first += 4) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      uint32_t words[4] = {pair(first, half), pair(first + 1, half), pair(first + 2, half),
                           pair(first + 3, half)};
      store(words, rows[half], first + lane);
    }
  }
  if constexpr (kBlocks % 4 != 0) {
    // The last two blocks of both rows make one round.
    constexpr int kFirst = kBlocks - 2;
    uint32_t words[4] = {pair(kFirst, 0), pair(kFirst + 1, 0), pair(kFirst, 1),
                         pair(kFirst + 1, 1)};
    store(words,
          {lane < 2 ? rows[0].offset : rows[1].offset, lane < 2 ? rows[0].valid : rows[1].valid},
          kFirst + lane % 2);
  }
}

// Word `block` holds a thread's four bytes of that block. Each lane stores 8 bytes, and each
// quad 32.
__device__ __forceinline__ void StoreByteVectors(uint32_t (&words)[4], uint8_t* result,
                                                 const ResultRow (&rows)[2], int blocks) {
  const int lane = threadIdx.x % 4;
  TransposeInQuad(words, lane);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if (!rows[half].valid || lane >= blocks) continue;
    const uint32_t selector = half == 0 ? 0x5410 : 0x7632;
    reinterpret_cast<uint2*>(result + rows[half].offset)[lane] = {
        __byte_perm(words[0], words[1], selector), __byte_perm(words[2], words[3], selector)};
  }
}

// A quad's 32-bit values already fill a sector.
template <int kBlocks>
__device__ __forceinline__ void StoreWordPairs(const float* values, float* result,
                                               const ResultRow (&rows)[2], int columns) {
  const int first = 2 * (threadIdx.x % 4);
#pragma unroll
  for (int i = 0; i < 2 * kBlocks; ++i) {
    const int column = i / 2 * 8 + first;
    if (!rows[i % 2].valid || column >= columns) continue;
    *reinterpret_cast<float2*>(result + rows[i % 2].offset + column) = {values[2 * i],
                                                                        values[2 * i + 1]};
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
template <int kBlocks, class Pair, class T>
__device__ __forceinline__ void StorePixelRuns(Pair pair, T* result, int64_t channel_stride,
                                               const ResultRow& run, int blocks) {
  const int lane = threadIdx.x % 4;
  result += run.offset + (lane / 2 * 8 + threadIdx.x % 32 / 4) * channel_stride;
#pragma unroll
  for (int first = 0; first < kBlocks; first += 2, result += 16 * channel_stride) {
    uint32_t words[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) words[i] = TransposeMatrix(pair(first + i / 2, i % 2));
    TransposeInQuad(words, lane);
    if (run.valid && first + lane / 2 < blocks) {
      *reinterpret_cast<uint4*>(result) = {words[0], words[1], words[2], words[3]};
    }
  }
}

// The two ways below store single elements. Their time is the number of sectors that each
// instruction touches, so its lanes should cover neighbouring addresses.

// For channels-last: 32 neighbouring channels of one row at a time.
template <int kBlocks, class Pair, class T>
__device__ __forceinline__ void StoreAlongChannels(Pair pair, T* result, const ResultRow (&rows)[2],
                                                   int columns) {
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
      words[block % 4] = pair(block, half);
    const uint32_t holders = __ballot_sync(~0U, rows[half].valid) & (8 * first < left ? ~0U : 0);
    // A row at a time waits out every shuffle, but wide fragments have no registers for more.
#pragma unroll(kBlocks <= 16 ? 4 : 1)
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

// For any strides: all 16 rows of two columns at a time. Neighbouring lanes first trade values, so
// that each has four columns of one row.
template <int kBlocks, class Value, class T>
__device__ __forceinline__ void StoreAlongRows(const Value* values, T* result, int64_t stride,
                                               const ResultRow (&rows)[2], int columns) {
  const bool odd = threadIdx.x % 2 == 1;
  const int first = threadIdx.x % 4 / 2 * 4;
  result += (odd ? rows[1].offset : rows[0].offset) + first * stride;
  int left = (odd ? rows[1].valid : rows[0].valid) ? columns - first : 0;
  HideFromOptimizer(left);
#pragma unroll
  for (int block = 0; block < kBlocks; ++block) {
    if (8 * block >= columns) return;
    Value own[4];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const Value upper = values[4 * block + i];
      const Value lower = values[4 * block + 2 + i];
      const Value traded = __shfl_xor_sync(~0U, odd ? upper : lower, 1);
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

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_FRAGMENT_STORE_CUH_
