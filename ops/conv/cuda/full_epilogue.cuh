// The full epilogue: activation(scale * sum + bias + residual_scale * residual), in any dtype and
// into any view. In general it is a loop over pieces of 32 columns, and its settings are branches
// that a whole warp takes. Usual settings take the shorter way of usual_epilogue.cuh.
#ifndef HALOCONV_OPS_CONV_CUDA_FULL_EPILOGUE_CUH_
#define HALOCONV_OPS_CONV_CUDA_FULL_EPILOGUE_CUH_

#include <cstdint>
#include <type_traits>

#include "ops/conv/cuda/piece.cuh"
#include "ops/conv/cuda/usual_epilogue.cuh"

namespace haloconv::cuda {

// Where a warp's fragments lie among the result's channels.
struct FragmentColumns {
  int group;
  int first;
  // Only for Epilogue::weight_sums.
  int phase = 0;
};

__device__ __forceinline__ int WeightZeroPoint(const Epilogue& epilogue, DType dtype,
                                               int64_t channel) {
  const OptionalTensor& each = epilogue.fusion.weight_zero_points;
  if (!each) return epilogue.fusion.weight_zero_point;
  const auto* bytes = static_cast<const uint8_t*>(epilogue.pointers.weight_zero_points);
  return WidenByte(bytes[channel * each.layout.channel], 0, dtype == DType::kInt8);
}

// Calls visit(number) in a branch where it is a constant, since registers have no run-time index.
template <int kFirst, int kEnd, class Visit>
__device__ __forceinline__ void WithConstant(int number, Visit visit) {
  constexpr int kMiddle = (kFirst + kEnd) / 2;
  if constexpr (kFirst + 1 == kEnd) {
    visit(std::integral_constant<int, kFirst>());
  } else if constexpr (kFirst < kEnd) {
    number < kMiddle ? WithConstant<kFirst, kMiddle>(number, visit)
                     : WithConstant<kMiddle, kEnd>(number, visit);
  }
}

// A loop over the first 8 * kBlocks columns of a warp's fragments, kPieceBlocks at a time. Calls
// finish(a copy of those sums, tile, channel, columns).
template <int kBlocks, int kPieceBlocks, class Sum, int kTiles, int kSums, class Finish>
__device__ __forceinline__ void ForEachPiece(const Epilogue& epilogue,
                                             const Sum (&sums)[kTiles][kSums],
                                             const FragmentColumns& at, Finish finish) {
  constexpr int kPieces = CeilDiv(kBlocks, kPieceBlocks);
  constexpr int kValues = 4 * kPieceBlocks;
  Sum taken[1][kValues];
  const auto take = [&]<int kNumber>(std::integral_constant<int, kNumber>) {
#pragma unroll
    for (int i = 0; i < kValues; ++i) {
      const int index = kNumber / kTiles * kValues + i;
      taken[0][i] = index < 4 * kBlocks ? InBranch<kNumber>(sums[kNumber % kTiles][index]) : 0;
    }
  };
  const int all_columns = min(epilogue.channels - at.first, 8 * kBlocks);
  if (all_columns <= 0) return;
  const auto first = [](uint32_t number) -> int { return number / kTiles * 8 * kPieceBlocks; };
  take(std::integral_constant<int, 0>());
#pragma unroll 1
  for (uint32_t number = 0;;) {
    finish(taken, number % kTiles, at.group * epilogue.channels + at.first + first(number),
           min(all_columns - first(number), 8 * kPieceBlocks));
    if (kTiles * kPieces == 1 || first(++number) >= all_columns) return;
    WithConstant<1, kTiles * kPieces>(number, take);
  }
}

// Calls visit(an element) with the one of these types that is `dtype`.
template <class T, class... Others, class Visit>
__device__ __forceinline__ void WithType(DType dtype, Visit visit) {
  if constexpr (sizeof...(Others) > 0) {
    if (dtype != kDTypeOf<T>) return WithType<Others...>(dtype, visit);
  }
  visit(T());
}

template <int kBlocks, class... Types, class Sum, int kTiles, int kSums, class Locate>
__device__ __forceinline__ void FinishUsual(const Epilogue& epilogue, Sum (&sums)[kTiles][kSums],
                                            int phase, int channel, int columns, Locate locate) {
  UsualEpilogue<kBlocks, kTiles, Locate> usual(epilogue, channel, columns, locate);
  WithType<Types...>(epilogue.result_dtype,
                     [&]<class T>(T) { usual.template Combine<T>(sums, phase); });
  usual.Activate();
  WithType<Types...>(epilogue.result_dtype, [&]<class T>(T) { usual.template Store<T>(); });
}

// Under Epilogue::usual, in any of a warp's columns.
template <int kBlocks>
__device__ __forceinline__ bool HasVastBias(const Epilogue& epilogue, const FragmentColumns& at) {
  if (epilogue.bias == nullptr || epilogue.bias_dtype != DType::kInt32) return false;
  const int32_t* const bias =
      static_cast<const int32_t*>(epilogue.bias) + at.group * epilogue.channels;
  int column = at.first + 2 * (threadIdx.x % 32);
  HideFromOptimizer(column);
  bool found = false;
#pragma unroll
  for (int block = 0; block < kBlocks; block += 8, column += 64) {
    const int2 pair = *reinterpret_cast<const int2*>(bias + min(column, epilogue.channels - 2));
    found |= epilogue.fusion.IsVast(pair.x) | epilogue.fusion.IsVast(pair.y);
  }
  return __any_sync(~0U, found);
}

struct NoMending {
  template <class Sums>
  __device__ void operator()(Sums& /*sums*/, int /*tile*/, int /*channel*/, int /*columns*/) const {
  }
};

// Finishes and stores the first 8 * kBlocks columns of each of a warp's fragments. Usual lists the
// result's types that are worth code of their own. locate(tile) gives its FragmentRows. If `mends`,
// mend(sums, tile, channel, columns) may change a piece's sums first.
template <int kBlocks, class... Usual, class Sum, int kTiles, int kSums, class Locate,
          class Mend = NoMending>
__device__ __forceinline__ void FinishFragments(const Epilogue& epilogue,
                                                const Sum (&sums)[kTiles][kSums],
                                                const FragmentColumns& at, Locate locate,
                                                bool mends = false, Mend mend = {}) {
  if constexpr (sizeof...(Usual) > 0 && kBlocks % 2 == 0) {
    if (!mends && epilogue.usual &&
        !(std::is_integral_v<Sum> && HasVastBias<kBlocks>(epilogue, at))) {
      // Integers cannot become floats where they are, so they go a piece at a time.
      if constexpr (std::is_integral_v<Sum>) {
        constexpr int kWidth = kBlocks % 8 == 0 ? 8 : kBlocks == 2 ? 2 : 4;
        return ForEachPiece<kBlocks, kWidth>(
            epilogue, sums, at, [&](auto& piece, int tile, int channel, int columns) {
              FinishUsual<kWidth, Usual...>(epilogue, piece, at.phase, channel, columns,
                                            [&](int) { return locate(tile); });
            });
      } else {
        return FinishUsual<kBlocks, Usual...>(
            epilogue, sums, at.phase, at.group * epilogue.channels + at.first,
            min(epilogue.channels - at.first, 8 * kBlocks), locate);
      }
    }
  }
  constexpr int kWidth = kBlocks <= 2 ? 2 : 4;
  ForEachPiece<kBlocks, kWidth>(
      epilogue, sums, at, [&](auto& piece, int tile, int channel, int columns) {
        mend(piece[0], tile, channel, columns);
        const Piece<Sum, kWidth> own(epilogue, locate(tile), channel, columns);
        float values[4 * kWidth];
        own.Combine(piece[0], at.phase, values);
        own.Store(values);
      });
}

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_FULL_EPILOGUE_CUH_
