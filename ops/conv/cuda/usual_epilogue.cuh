// The full epilogue under Epilogue::usual. It takes all of a warp's fragments through one step at a
// time, in straight code: a warp is alone with its epilogue, so it waits out every branch and every
// address. The results have the same bits as Piece's.
#ifndef HALOCONV_OPS_CONV_CUDA_USUAL_EPILOGUE_CUH_
#define HALOCONV_OPS_CONV_CUDA_USUAL_EPILOGUE_CUH_

#include <cstdint>
#include <type_traits>

#include "ops/conv/cuda/activation.cuh"
#include "ops/conv/cuda/requantize.cuh"
#include "ops/conv/cuda/residual.cuh"

namespace haloconv::cuda {

// A thread's part of 32 columns of its two rows.
template <class T>
struct ResidualPiece {
  uint32_t words[2][2 * sizeof(T)];
};

// A lane loads a block of 16-bit channels, or its own pairs of fp32.
template <class T>
struct ResidualRows {
  using Vector = std::conditional_t<sizeof(T) == 2, uint4, uint2>;
  static constexpr int kWidth = sizeof(Vector) / sizeof(T);

  __device__ __forceinline__ ResidualPiece<T> Load(int first_column) const {
    ResidualPiece<T> piece = {};
#pragma unroll
    for (int i = 0; i < 16 / kWidth; ++i) {
      const int column = first_column + i / 2 * 4 * kWidth;
      if (column < columns[i % 2])
        reinterpret_cast<Vector*>(piece.words[i % 2])[i / 2] =
            __ldcg(reinterpret_cast<const Vector*>(from[i % 2] + column));
    }
    return piece;
  }

  // From the lane's first column on.
  const T* from[2];
  int columns[2];
};

// T is the result's type. locate(tile) gives a fragment's FragmentRows.
template <int kBlocks, int kTiles, class Locate>
class UsualEpilogue {
 public:
  __device__ UsualEpilogue(const Epilogue& epilogue, int channel, int columns, Locate locate)
      : e(epilogue), channel_(channel), columns_(columns), locate_(locate) {}

  template <class T, int kSums>
  __device__ __forceinline__ void Combine(const float (&sums)[kTiles][kSums], int /*phase*/) {
    // The residual comes in batches, and a small one waits out the scaling.
    constexpr int kUnits = kTiles * kPieces;
    // These are the most sums that three warpgroups, or two, have room for.
    constexpr bool kCrowded = kTiles * kSums == 96 || kTiles * kSums > 144;
    constexpr int kBatch = (kCrowded ? 6 : 8) / sizeof(T);
    ResidualPiece<T> pieces[kBatch];
    const auto load = [&](int first) {
      ResidualRows<T> rows;
#pragma unroll
      for (int unit = first; unit < first + kBatch && unit < kUnits; ++unit) {
        if (unit == first || unit % kPieces == 0) rows = FindResidual<T>(unit / kPieces);
        pieces[unit - first] = rows.Load(unit % kPieces * 32);
      }
    };
    constexpr bool kEarly = kUnits <= 2 && !kCrowded;
    if (kEarly) load(0);
#pragma unroll
    for (int i = 0; i < kValues; ++i) values_[i] = sums[i / kTileValues][i % kTileValues];
    if (e.fusion.scales) {
      ScaleAndShift<T>(Scales());
    } else if (e.bias != nullptr || e.fusion.scale != 1) {
      ScaleAndShift<T>([&](int) { return float2{e.fusion.scale, e.fusion.scale}; });
    }
#pragma unroll
    for (int first = 0; first < kUnits; first += kBatch) {
      if (!InOwnBranch(static_cast<bool>(e.fusion.residual))) return;
      if (!kEarly || first > 0) load(first);
#pragma unroll
      for (int i = 0; i < kBatch && first + i < kUnits; ++i) AddResidualPiece(first + i, pieces[i]);
    }
  }

  template <class T, int kSums>
  __device__ __forceinline__ void Combine(uint32_t (&sums)[kTiles][kSums], int phase) {
    const auto add = [&](const void* numbers, int factor) {
      ForEachBlock(PairsOf<uint2>(numbers), [&](int i, uint32_t number) {
        sums[i / kTileValues][i % kTileValues] += factor * number;
      });
    };
    if (e.bias != nullptr && e.bias_dtype == DType::kInt32) add(e.bias, 1);
    if (e.weight_sums != nullptr)
      add(e.weight_sums + phase * e.all_channels, -e.fusion.source_zero_point);
#pragma unroll
    for (int i = 0; i < kValues; ++i)
      values_[i] = __int2float_rn(sums[i / kTileValues][i % kTileValues]);
    ForEachBlock(Scales(), [&](int i, float scale) { values_[i] = __fmul_rn(values_[i], scale); });
    if (e.bias == nullptr || e.bias_dtype == DType::kInt32) return;
    ForEachBlock(PairsOf<float2>(e.bias),
                 [&](int i, float bias) { values_[i] = __fadd_rn(values_[i], bias); });
  }

  __device__ __forceinline__ void Activate() { cuda::Activate</*kGelu=*/false>(e.fusion, values_); }

  template <class T>
  __device__ __forceinline__ void Store() {
    // Or the compiler keeps each column's test in a register.
    HideFromOptimizer(columns_);
    if (sizeof(T) == 1 && e.fusion.result_scale != 1) DivideByResultScale(e, values_);
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile)
      StoreTile<T>(values_ + tile * kTileValues, locate_(tile).result);
  }

 private:
  static constexpr int kTileValues = 4 * kBlocks;
  static constexpr int kValues = kTiles * kTileValues;
  // Of up to 32 columns.
  static constexpr int kPieces = CeilDiv(kBlocks, 4);

  // Loads stay behind a branch on this. Otherwise they would all move to the front, and spill.
  __device__ __forceinline__ static bool InOwnBranch(bool uniform) {
    return __any_sync(~0U, uniform);
  }

  // A function that gives this thread's two of a block's columns, from an array over the channels.
  template <class Pair>
  __device__ __forceinline__ auto PairsOf(const void* numbers, Pair otherwise = {}) const {
    const int lane = threadIdx.x % 4;
    const Pair* const first =
        HiddenPointer(static_cast<const Pair*>(numbers) + ((channel_ >> 1) + lane));
    int columns = numbers == nullptr ? 0 : columns_ - 2 * lane;
    HideFromOptimizer(columns);
    return [=](int block) { return 8 * block < columns ? first[4 * block] : otherwise; };
  }

  __device__ __forceinline__ auto Scales() const {
    return [pairs = PairsOf<float2>(e.pointers.scales, {1, 1}), scale = e.fusion.scale](int block) {
      const float2 pair = pairs(block);
      return float2{pair.x * scale, pair.y * scale};
    };
  }

  // Calls visit(index of a value, its column's half of load(block)).
  template <class Load, class Visit>
  __device__ __forceinline__ void ForEachBlock(Load load, Visit visit) const {
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      if (block > 0 && block % 8 == 0 && !InOwnBranch(8 * block < columns_)) return;
      const auto pair = load(block);
#pragma unroll
      for (int i = 0; i < 4 * kTiles; ++i)
        visit(i / 4 * kTileValues + 4 * block + i % 4, i % 2 == 0 ? pair.x : pair.y);
    }
  }

  template <class T, class Scales>
  __device__ __forceinline__ void ScaleAndShift(Scales scales) {
    struct Columns {
      float2 x, y;
    };
    const auto biases = PairsOf<PairOf<T>>(e.bias);
    const auto load = [&](int block) {
      const float2 scale = scales(block);
      const float2 bias = WidenPair<T>(biases(block));
      return Columns{{scale.x, bias.x}, {scale.y, bias.y}};
    };
    ForEachBlock(load, [&](int i, float2 own) { values_[i] = fmaf(values_[i], own.x, own.y); });
  }

  template <class T>
  __device__ __forceinline__ ResidualRows<T> FindResidual(int tile) const {
    const int first = threadIdx.x % 4 * ResidualRows<T>::kWidth;
    const FragmentRows located = locate_(tile);
    ResidualRows<T> rows;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto [offset, valid] = located.result[half];
      rows.from[half] =
          HiddenPointer(static_cast<const T*>(e.pointers.residual) + offset + (channel_ + first));
      rows.columns[half] = e.fusion.residual && valid ? columns_ - first : 0;
      HideFromOptimizer(rows.columns[half]);
    }
    return rows;
  }

  template <class T>
  __device__ __forceinline__ void AddResidualPiece(int unit, ResidualPiece<T>& piece) {
    const int first = unit % kPieces * 4;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      auto& words = piece.words[half];
      if constexpr (sizeof(T) == 2) TransposeInQuad(words, threadIdx.x % 4);
#pragma unroll
      for (int i = 0; i < 4 && first + i < kBlocks; ++i) {
        AddResidual(e.fusion, WidenPair<T>(reinterpret_cast<const PairOf<T>*>(words)[i]),
                    values_ + unit / kPieces * kTileValues + 4 * (first + i) + 2 * half);
      }
    }
  }

  template <class T>
  __device__ __forceinline__ void StoreTile(const float* values, const ResultRow (&rows)[2]) const {
    T* const result = static_cast<T*>(e.result) + channel_;
    if constexpr (sizeof(T) == 1) {
#pragma unroll
      for (int first = 0; first < kBlocks; first += 4) {
        uint32_t words[4] = {};
#pragma unroll
        for (int i = 0; i < 4 && first + i < kBlocks; ++i)
          words[i] = ToBytes(e, values + 4 * (first + i));
        StoreByteVectors(words, reinterpret_cast<uint8_t*>(result) + 8 * first, rows,
                         (columns_ >> 3) - first);
      }
    } else if constexpr (sizeof(T) == 2) {
      const auto pair = [&](int block, int half) {
        return RoundPair<T>(values[4 * block + 2 * half], values[4 * block + 2 * half + 1]);
      };
      StoreVectors<kBlocks>(pair, result, rows, columns_ >> 3);
    } else if (e.vectors) {
      StoreWordPairs<kBlocks>(values, result, rows, columns_);
    } else {
      StoreAlongRows<kBlocks>(values, static_cast<T*>(e.result) + channel_ * e.channel_stride,
                              e.channel_stride, rows, columns_);
    }
  }

  const Epilogue& e;
  const int channel_;
  int columns_;
  Locate locate_;
  float values_[kValues];
};

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_USUAL_EPILOGUE_CUH_
