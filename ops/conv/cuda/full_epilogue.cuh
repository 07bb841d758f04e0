// The full epilogue: activation(scale * sum + bias + residual_scale * residual), in any dtype and
// into any view. Its settings are run-time branches that a whole warp takes, so it is one loop over
// pieces of 32 columns, and its code exists once in a kernel.
//
// With integer sums, products and additions round separately, as they do on a CPU.
#ifndef HALOCONV_OPS_CONV_CUDA_FULL_EPILOGUE_CUH_
#define HALOCONV_OPS_CONV_CUDA_FULL_EPILOGUE_CUH_

#include <cstdint>
#include <type_traits>

#include "ops/conv/cuda/activation.cuh"
#include "ops/conv/cuda/residual.cuh"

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

// A fragment of up to 32 columns. Sum is float, or uint32_t for int32 sums that wrap around.
template <class Sum, int kBlocks>
class Piece {
 public:
  static constexpr int kValues = 4 * kBlocks;

  __device__ Piece(const Epilogue& epilogue, const FragmentRows& rows, int channel, int columns)
      : e(epilogue), rows_(rows), channel_(channel), columns_(columns) {}

  __device__ __forceinline__ void Finish(Sum (&sums)[kValues], int phase) const {
    float values[kValues];
    if constexpr (kIntegers) AddOffsets(sums, phase);
#pragma unroll
    for (int i = 0; i < kValues; ++i) values[i] = kIntegers ? __uint_as_float(sums[i]) : sums[i];
    if (!kIntegers || !e.fusion.exact) {
      if (kIntegers)
        Map(values, [](float bits) { return static_cast<float>(__float_as_int(bits)); });
      ScaleAndShift(values);
      if (e.fusion.residual)
        ResidualAdder<kBlocks, !kIntegers>(e, rows_, channel_, columns_).AddTo(values);
      Activate(e.fusion, values);

      if (e.result_dtype == DType::kBf16 || e.result_dtype == DType::kFp16)
        return StoreHalves(values);
      if (e.fusion.result_scale != 1) DivideByResultScale(values);
      if (IsByte(e.result_dtype)) return StoreBytes(values);
      if (e.result_dtype == DType::kInt32)
        Map(values, [](float x) { return __int_as_float(__float2int_rn(x)); });
    }
    StoreWords(values);
  }

 private:
  static constexpr bool kIntegers = std::is_integral_v<Sum>;
  using Values = float[kValues];

  // Each lane loads one column's numbers, and hands them to those that hold the column.
  __device__ __forceinline__ int OwnChannel() const {
    return channel_ + min(static_cast<int>(threadIdx.x % 32), columns_ - 1);
  }

  template <class Value, class Combine>
  __device__ __forceinline__ static void ByColumn(Value (&values)[kValues], Value own,
                                                  Combine combine) {
    int first = 2 * (threadIdx.x % 4);
    HideFromOptimizer(first);
#pragma unroll
    for (int i = 0; i < 2 * kBlocks; ++i) {
      const Value number = __shfl_sync(~0U, own, first + i / 2 * 8 + i % 2);
#pragma unroll
      for (int at = i / 2 * 4 + i % 2, half = 0; half < 2; ++half, at += 2)
        values[at] = combine(values[at], number);
    }
  }

  __device__ __forceinline__ void AddOffsets(Sum (&sums)[kValues], int phase) const {
    const bool biased = e.bias != nullptr && e.bias_dtype == DType::kInt32;
    if (!biased && e.weight_sums == nullptr) return;
    Sum own = biased ? static_cast<const Sum*>(e.bias)[OwnChannel() * e.bias_stride] : 0;
    if (e.weight_sums != nullptr)
      own -= static_cast<Sum>(e.weight_sums[phase * e.all_channels + OwnChannel()]) *
             e.fusion.source_zero_point;
    ByColumn(sums, own, [](Sum sum, Sum offset) { return sum + offset; });
  }

  __device__ __forceinline__ float LoadOwnBias() const {
    const int64_t offset = OwnChannel() * e.bias_stride;
    if (e.bias_dtype == DType::kFp32) return static_cast<const float*>(e.bias)[offset];
    const uint32_t bits = static_cast<const uint16_t*>(e.bias)[offset];
    return (e.bias_dtype == DType::kFp16 ? WidenPair<__half>(bits) : WidenPair<__nv_bfloat16>(bits))
        .x;
  }

  __device__ __forceinline__ void ScaleAndShift(Values& values) const {
    if (e.fusion.scales) {
      const float own = static_cast<const float*>(
          e.pointers.scales)[OwnChannel() * e.fusion.scales.layout.channel];
      ByColumn(values, own * e.fusion.scale,
               [](float x, float scale) { return __fmul_rn(x, scale); });
    } else if (e.fusion.scale != 1) {
      Map(values, [&](float x) { return __fmul_rn(x, e.fusion.scale); });
    }
    if (e.bias != nullptr && e.bias_dtype != DType::kInt32)
      ByColumn(values, LoadOwnBias(), [](float x, float bias) { return __fadd_rn(x, bias); });
  }

  // One step of Markstein's method rounds a quotient correctly. Larger ones saturate anyway.
  __device__ __forceinline__ void DivideByResultScale(Values& values) const {
    Map(values, [&](float x) {
      const float guess = x * e.inverse_result_scale;
      const float better =
          fmaf(fmaf(-guess, e.fusion.result_scale, x), e.inverse_result_scale, guess);
      return fabsf(guess) < 0x1p40F ? better : guess;
    });
  }

  template <class Bits>
  __device__ __forceinline__ Bits* Result() const {
    return static_cast<Bits*>(e.result) + channel_ * e.channel_stride;
  }

  __device__ __forceinline__ void StoreHalves(const Values& values) const {
    uint32_t words[2 * kBlocks];
    const auto round = [&]<class T>(T) {
#pragma unroll
      for (int i = 0; i < 2 * kBlocks; ++i)
        words[i] = InBranch(RoundPair<T>(values[2 * i], values[2 * i + 1]));
    };
    e.result_dtype == DType::kBf16 ? round(__nv_bfloat16()) : round(__half());
    const auto pair = [&](int block, int half) { return words[2 * block + half]; };
    uint16_t* const result = Result<uint16_t>();
    if (e.vectors) return StoreVectors<kBlocks>(pair, result, rows_.result, columns_ >> 3);
    if (ResultRow run; e.pixel_vectors && FindPixelRuns(result, rows_.result, run))
      return StorePixelRuns<kBlocks>(pair, result, e.channel_stride, run, columns_ >> 3);
    if (e.along_channels) return StoreAlongChannels<kBlocks>(pair, result, rows_.result, columns_);
    uint32_t elements[kValues];
#pragma unroll
    for (int i = 0; i < kValues; ++i) elements[i] = words[i / 2] >> 16 * (i % 2);
    StoreAlongRows<kBlocks>(elements, result, e.channel_stride, rows_.result, columns_);
  }

  // Signed bytes saturate as unsigned ones that are 128 larger.
  __device__ __forceinline__ void StoreBytes(const Values& values) const {
    const uint32_t flip = e.result_dtype == DType::kInt8 ? 0x80808080 : 0;
    const int zero_point = e.fusion.result_zero_point + (flip & 0x80);
    const auto at = [&](int i) { return RoundToShort(values[i]) + zero_point; };
    uint32_t words[4] = {};
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      words[block] = flip ^ PackBytes(at(4 * block), at(4 * block + 1),
                                      PackBytes(at(4 * block + 2), at(4 * block + 3), 0));
    }
    if (e.vectors) return StoreByteVectors(words, Result<uint8_t>(), rows_.result, columns_ >> 3);
    uint32_t elements[kValues];
#pragma unroll
    for (int i = 0; i < kValues; ++i) elements[i] = words[i / 4] >> 8 * (i % 4);
    StoreAlongRows<kBlocks>(elements, Result<uint8_t>(), e.channel_stride, rows_.result, columns_);
  }

  __device__ __forceinline__ void StoreWords(const Values& values) const {
    if (e.vectors) return StoreWordPairs<kBlocks>(values, Result<float>(), rows_.result, columns_);
    StoreAlongRows<kBlocks>(values, Result<float>(), e.channel_stride, rows_.result, columns_);
  }

  const Epilogue& e;
  const FragmentRows& rows_;
  int channel_;
  int columns_;
};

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
__device__ __forceinline__ void FinishFragments(const Epilogue& epilogue,
                                                const Sum (&sums)[kTiles][kSums],
                                                const FragmentColumns& at, Locate locate,
                                                Mend mend) {
  constexpr int kPieceBlocks = kBlocks <= 2 ? 2 : 4;
  constexpr int kValues = 4 * kPieceBlocks;
  constexpr int kPieces = CeilDiv(kBlocks, kPieceBlocks);
  Sum piece[kValues];
  const auto take = [&]<int kNumber>(std::integral_constant<int, kNumber>) {
#pragma unroll
    for (int i = 0; i < kValues; ++i) {
      const int index = kNumber / kTiles * kValues + i;
      piece[i] = index < 4 * kBlocks ? InBranch<kNumber>(sums[kNumber % kTiles][index]) : 0;
    }
  };
  int left = min(epilogue.channels - at.first, 8 * kBlocks);
  if (left <= 0) return;
  int channel = at.group * epilogue.channels + at.first;
  take(std::integral_constant<int, 0>());
#pragma unroll 1
  for (uint32_t number = 0;;) {
    const int columns = min(left, 8 * kPieceBlocks);
    mend(piece, number % kTiles, channel, columns);
    const FragmentRows rows = locate(number % kTiles);
    Piece<Sum, kPieceBlocks>(epilogue, rows, channel, columns).Finish(piece, at.phase);
    if (++number % kTiles == 0) {
      channel += columns;
      if ((left -= columns) == 0 || kPieces == 1) return;
    }
    WithConstant<1, kTiles * kPieces>(number, take);
  }
}

template <int kBlocks, class Sums, class Locate>
__device__ __forceinline__ void FinishFragments(const Epilogue& epilogue, const Sums& sums,
                                                const FragmentColumns& at, Locate locate) {
  FinishFragments<kBlocks>(epilogue, sums, at, locate, [](auto&, int, int, int) {});
}

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_FULL_EPILOGUE_CUH_
