// The full epilogue: activation(scale * sum + bias + residual_scale * residual), in any dtype and
// into any view. It is a loop over pieces of 32 columns, and its settings are branches that a whole
// warp takes. Those cost more than the arithmetic, so usual settings get a loop that has few.
#ifndef HALOCONV_OPS_CONV_CUDA_FULL_EPILOGUE_CUH_
#define HALOCONV_OPS_CONV_CUDA_FULL_EPILOGUE_CUH_

#include <cstdint>
#include <type_traits>

#include "ops/conv/cuda/piece.cuh"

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
template <int kBlocks, class Usual, class Sum, int kTiles, int kSums, class Locate, class Mend>
__device__ __forceinline__ void FinishPieces(const Epilogue& epilogue,
                                             const Sum (&sums)[kTiles][kSums],
                                             const FragmentColumns& at, Locate locate, Mend mend) {
  constexpr bool kUsual = !std::is_void_v<Usual>;
  constexpr int kPieceBlocks = kBlocks <= 2 ? 2 : 4;
  constexpr int kPieces = CeilDiv(kBlocks, kPieceBlocks);
  using Own = Piece<Sum, kPieceBlocks, Usual>;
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
  const auto piece = [&](uint32_t number) {
    FragmentRows rows = locate(number % kTiles);
    if (kUsual)
      rows = {{rows.result[0], rows.result[1]}, {rows.result[0].offset, rows.result[1].offset}};
    return Own(epilogue, rows, channel(number), columns(number));
  };
  // Integers have no residual to wait for, and few registers to spare.
  constexpr bool kAhead = kUsual && !std::is_integral_v<Sum>;
  PieceInputs inputs;
  if (kAhead) inputs = piece(0).Load(at.phase);
  take(std::integral_constant<int, 0>());
#pragma unroll 1
  for (uint32_t number = 0;;) {
    mend(taken, number % kTiles, channel(number), columns(number));
    const Own own = piece(number);
    if (!kAhead) inputs = own.Load(at.phase);
    typename Own::Values values;
    own.Combine(taken, inputs, values);
    const bool more = kTiles * kPieces > 1 && columns(++number) > 0;
    if (kAhead && more) inputs = piece(number).Load(at.phase);
    own.Store(values);
    if (!more) return;
    WithConstant<1, kTiles * kPieces>(number, take);
  }
}

struct NoMending {
  template <class Sums>
  __device__ void operator()(Sums& /*sums*/, int /*tile*/, int /*channel*/, int /*columns*/) const {
  }
};

// The same, where Usual lists the result's types that are worth a loop of their own.
template <int kBlocks, class... Usual, class Sums, class Locate, class Mend = NoMending>
__device__ __forceinline__ void FinishFragments(const Epilogue& epilogue, const Sums& sums,
                                                const FragmentColumns& at, Locate locate,
                                                bool mends = false, Mend mend = {}) {
  [[maybe_unused]] const auto finish_as = [&]<class T>(T) {
    if (mends || epilogue.usual != kDTypeOf<T>) return false;
    FinishPieces<kBlocks, T>(epilogue, sums, at, locate, NoMending());
    return true;
  };
  if (!(finish_as(Usual()) || ...)) FinishPieces<kBlocks, void>(epilogue, sums, at, locate, mend);
}

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_FULL_EPILOGUE_CUH_
