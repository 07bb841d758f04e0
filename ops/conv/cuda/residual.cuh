// Loads a fragment of the residual, whose dtype is known only at run time.
#ifndef HALOCONV_OPS_CONV_CUDA_RESIDUAL_CUH_
#define HALOCONV_OPS_CONV_CUDA_RESIDUAL_CUH_

#include <cstdint>
#include <type_traits>

#include "ops/conv/cuda/epilogue.h"
#include "ops/conv/cuda/fragment_store.cuh"

namespace haloconv::cuda {

// A thread's two rows, and where they lie in the residual.
struct FragmentRows {
  ResultRow result[2];
  int64_t residual[2];
};

// Bytes of either kind count as uint8.
template <class T>
inline constexpr DType kDTypeOf = std::is_same_v<T, __nv_bfloat16> ? DType::kBf16
                                  : std::is_same_v<T, __half>      ? DType::kFp16
                                  : std::is_same_v<T, float>       ? DType::kFp32
                                                                   : DType::kUint8;

constexpr bool IsHalf(DType dtype) { return dtype == DType::kBf16 || dtype == DType::kFp16; }

// As SizeOf, which needs a table.
__device__ __forceinline__ int ElementBytes(DType dtype) {
  return IsByte(dtype) ? 1 : IsHalf(dtype) ? 2 : 4;
}

__device__ __forceinline__ void AddResidual(const Fusion& fusion, float2 residual, float* pair) {
  pair[0] = fmaf(fusion.residual_scale, residual.x, pair[0]);
  pair[1] = fmaf(fusion.residual_scale, residual.y, pair[1]);
}

// Starts `columns` channels of a warp's rows on their way into the L2 cache.
__device__ __forceinline__ void PrefetchResidual(const Epilogue& epilogue, const FragmentRows& rows,
                                                 int channel, int columns) {
  constexpr int kFetchedBytes = 64;
  const int size = ElementBytes(epilogue.fusion.residual.dtype);
  const int64_t stride = epilogue.fusion.residual.layout.channel;
  // A quad shares out its row's channels. Where they lie apart, the warp's rows lie together.
  const int lanes = stride == 1 ? 4 : 32;
  const int step = stride == 1 ? kFetchedBytes >> size / 2 : 1;
#pragma unroll 1
  for (int column = (threadIdx.x & (lanes - 1)) * step; column < columns; column += lanes * step) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int64_t offset = rows.residual[half] + (channel + column) * stride;
      if (rows.result[half].valid)
        PrefetchLine(static_cast<const uint8_t*>(epilogue.pointers.residual) + offset * size);
    }
  }
}

// Adds the scaled residual to `columns` channels from `channel` on, one row at a time.
template <int kBlocks, bool kFusesProducts>
class ResidualAdder {
 public:
  __device__ ResidualAdder(const Epilogue& epilogue, const FragmentRows& rows, int channel,
                           int columns)
      : epilogue_(epilogue), rows_(rows), channel_(channel), columns_(columns) {}

  __device__ __forceinline__ void AddTo(float* values) const {
    const DType dtype = epilogue_.fusion.residual.dtype;
    const int size = ElementBytes(dtype);
    Words words = {};
    if (size == 2) {
      if (epilogue_.residual_vectors) {
        LoadVectors(words);
      } else {
        LoadPairs<uint16_t>(words);
      }
      dtype == DType::kBf16 ? AddPairs(values, words, WidenPair<__nv_bfloat16>)
                            : AddPairs(values, words, WidenPair<__half>);
    } else if (size == 1) {
      LoadPairs<uint8_t>(words);
      AddPairs(values, words, [&](uint32_t pair) {
        const auto widen = [&](int byte) {
          return static_cast<float>(WidenByte(pair, byte, dtype == DType::kInt8) -
                                    epilogue_.fusion.residual_zero_point);
        };
        return float2{widen(0), widen(1)};
      });
    } else {
      AddWords(values, dtype == DType::kInt32);
    }
  }

 private:
  // A pair of channels for each [half][block].
  using Words = uint32_t[2][4];

  template <class Bits>
  __device__ __forceinline__ const Bits* Row(int half, int column) const {
    return static_cast<const Bits*>(epilogue_.pointers.residual) + rows_.residual[half] +
           (channel_ + column) * epilogue_.fusion.residual.layout.channel;
  }

  __device__ __forceinline__ void Add(float& value, float residual) const {
    const float scale = epilogue_.fusion.residual_scale;
    value = kFusesProducts ? fmaf(scale, residual, value)
                           : __fadd_rn(value, __fmul_rn(scale, residual));
  }

  // Of 16-bit channels.
  __device__ __forceinline__ void LoadVectors(Words& words) const {
    const int lane = threadIdx.x % 4;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (!rows_.result[half].valid || 8 * lane >= columns_) continue;
      reinterpret_cast<uint4&>(words[half]) =
          __ldcg(reinterpret_cast<const uint4*>(Row<uint16_t>(half, 0)) + lane);
    }
    TransposeInQuad(words[0], lane);
    TransposeInQuad(words[1], lane);
  }

  // Calls visit(block, half, first element, second) for this thread's pairs. Missing ones are 0.
  template <class Bits, class Visit>
  __device__ __forceinline__ void ForEachPair(Visit visit) const {
    const int first = 2 * (threadIdx.x % 4);
    const int64_t stride = epilogue_.fusion.residual.layout.channel;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Bits* from = Row<Bits>(half, first);
      int left = rows_.result[half].valid ? columns_ - first : 0;
      HideFromOptimizer(left);
#pragma unroll
      for (int block = 0; block < kBlocks; ++block, from = HiddenPointer(from + 8 * stride)) {
        visit(block, half, 8 * block < left ? from[0] : 0, 8 * block + 1 < left ? from[stride] : 0);
      }
    }
  }

  template <class Bits>
  __device__ __forceinline__ void LoadPairs(Words& words) const {
    ForEachPair<Bits>([&](int block, int half, uint32_t low, uint32_t high) {
      words[half][block] = low | high << 8 * sizeof(Bits);
    });
  }

  template <class Widen>
  __device__ __forceinline__ void AddPairs(float* values, const Words& words, Widen widen) const {
#pragma unroll
    for (int i = 0; i < 2 * kBlocks; ++i) {
      const float2 pair = widen(words[i % 2][i / 2]);
      Add(values[2 * i], pair.x);
      Add(values[2 * i + 1], pair.y);
    }
  }

  __device__ __forceinline__ void AddWords(float* values, bool integers) const {
    const auto widen = [&](int word) {
      return integers ? static_cast<float>(word) : __int_as_float(word);
    };
    ForEachPair<int>([&](int block, int half, int low, int high) {
      Add(values[4 * block + 2 * half], widen(low));
      Add(values[4 * block + 2 * half + 1], widen(high));
    });
  }

  const Epilogue& epilogue_;
  const FragmentRows& rows_;
  int channel_;
  int columns_;
};

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_RESIDUAL_CUH_
