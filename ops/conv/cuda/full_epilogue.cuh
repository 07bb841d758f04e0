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

// Finishes and stores the first 8 * kBlocks columns of each of a warp's fragments. locate(tile)
// gives its FragmentRows. mend(sums, tile, channel, columns) may change a piece's sums first.
template <int kBlocks, class Sum, int kTiles, int kSums, class Locate, class Mend>
__device__ __forceinline__ void FinishPieces(const Epilogue& epilogue,
                                             const Sum (&sums)[kTiles][kSums],
                                             const FragmentColumns& at, Locate locate, Mend mend) {
  constexpr int kPieceBlocks = kBlocks <= 2 ? 2 : 4;
  constexpr int kPieces = CeilDiv(kBlocks, kPieceBlocks);
  using Own = Piece<Sum, kPieceBlocks>;
  Sum taken[Own::kValues];
  const auto take = [&]<int kNumber>(std::integral_constant<int, kNumber>) {
#pragma unroll
    for (int i = 0; i < Own::kValues; ++i) {
      const int index = kNumber / kTiles * Own::kValues + i;
      taken[i] = index < 4 * kBlocks ? InBranch<kNumber>(sums[kNumber % kTiles][index]) : 0;
    }
  };
  const int all_columns = min(epilogue.channels - at.first, 8 * kBlocks);
  if (all_columns <= 0) return;
  const auto channel = [&](uint32_t number) -> int {
    return at.group * epilogue.channels + at.first + number / kTiles * 8 * kPieceBlocks;
  };
  const auto columns = [&](uint32_t number) {
    return min(all_columns - static_cast<int>(number / kTiles) * 8 * kPieceBlocks,
               8 * kPieceBlocks);
  };
  take(std::integral_constant<int, 0>());
#pragma unroll 1
  for (uint32_t number = 0;;) {
    mend(taken, number % kTiles, channel(number), columns(number));
    const Own own(epilogue, locate(number % kTiles), channel(number), columns(number));
    typename Own::Values values;
    own.Combine(taken, at.phase, values);
    own.Store(values);
    if (kTiles * kPieces == 1 || columns(++number) <= 0) return;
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

struct NoMending {
  template <class Sums>
  __device__ void operator()(Sums& /*sums*/, int /*tile*/, int /*channel*/, int /*columns*/) const {
  }
};

// The same, where Usual lists the result's types that are worth code of their own. It may change
// those sums.
template <int kBlocks, class... Usual, class Sum, int kTiles, int kSums, class Locate,
          class Mend = NoMending>
__device__ __forceinline__ void FinishFragments(const Epilogue& epilogue,
                                                Sum (&sums)[kTiles][kSums],
                                                const FragmentColumns& at, Locate locate,
                                                bool mends = false, Mend mend = {}) {
  if constexpr (sizeof...(Usual) > 0 && kBlocks % 2 == 0) {
    if (!mends && epilogue.usual) {
      UsualEpilogue<kBlocks, kTiles, Locate> usual(
          epilogue, at.group * epilogue.channels + at.first,
          min(epilogue.channels - at.first, 8 * kBlocks), locate);
      WithType<Usual...>(epilogue.result_dtype,
                         [&]<class T>(T) { usual.template Combine<T>(sums, at.phase); });
      usual.Activate();
      return WithType<Usual...>(epilogue.result_dtype,
                                [&]<class T>(T) { usual.template Store<T>(); });
    }
  }
  FinishPieces<kBlocks>(epilogue, sums, at, locate, mend);
}

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_FULL_EPILOGUE_CUH_
