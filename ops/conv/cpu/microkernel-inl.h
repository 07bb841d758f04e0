// The one multiply-add loop of the CPU kernels:
//
//   sums[row][column] = addend[row][column]
//                     + sum over terms of input[offsets[term] + row * step] * panel[term][column]
//
// The table of offsets makes it serve any filter, stride and dilation. The terms are summed from
// zero and the addend joins last, so long sums are kept in blocks.
#if defined(HALOCONV_OPS_CONV_CPU_MICROKERNEL_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef HALOCONV_OPS_CONV_CPU_MICROKERNEL_INL_H_
#undef HALOCONV_OPS_CONV_CPU_MICROKERNEL_INL_H_
#else
#define HALOCONV_OPS_CONV_CPU_MICROKERNEL_INL_H_
#endif

#include "hwy/highway.h"
#include "ops/conv/cpu/copy-inl.h"

HWY_BEFORE_NAMESPACE();
namespace haloconv::cpu::HWY_NAMESPACE {

enum class Rows : uint8_t {
  // A row is a staged pixel, whose value is broadcast.
  kPixels,
  // A row is a channel of a staged block, whose value is broadcast.
  kChannels,
  // A row is a staged pixel, and each column takes its own channel of it.
  kDepthwise,
};

struct Product {
  const float* input;
  const int32_t* offsets;
  const float* panel;
  int64_t terms;
  const float* addend;
  // 0 adds the same row to all.
  int64_t addend_pitch;
  float* sums;
};

template <Rows kKind, int kRows, int kVectors>
HWY_NOINLINE void Multiply(const Product& product) {
  constexpr int kStep = kKind == Rows::kChannels ? 1 : kBlock;
  constexpr int kColumns = kVectors * kLanes;
  // The panel streams from the L2 cache.
  constexpr int kPrefetchDistance = 384;
  const Tag d;
  Vector sums[kRows][kVectors];
  HWY_UNROLL(16)
  for (auto& row : sums) {
    HWY_UNROLL(4)
    for (Vector& sum : row) sum = hn::Zero(d);
  }

  const float* panel = product.panel;
  const int32_t* const end = product.offsets + product.terms;
  for (const int32_t* offset = product.offsets; offset != end; ++offset, panel += kColumns) {
    const float* input = product.input + *offset;
    HWY_UNROLL(4)
    for (int line = 0; line < kColumns; line += kBlock)
      __builtin_prefetch(panel + kPrefetchDistance + line);
    Vector factors[kVectors];
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v) factors[v] = hn::LoadU(d, panel + v * kLanes);
    HWY_UNROLL(16)
    for (int row = 0; row < kRows; ++row) {
      HWY_UNROLL(4)
      for (int v = 0; v < kVectors; ++v) {
        const Vector value = kKind == Rows::kDepthwise
                                 ? hn::LoadU(d, input + row * kStep + v * kLanes)
                                 : hn::Set(d, input[row * kStep]);
        sums[row][v] = hn::MulAdd(value, factors[v], sums[row][v]);
      }
    }
  }

  const float* addend = product.addend;
  const int64_t addend_pitch = product.addend_pitch;
  float* const out = product.sums;
  HWY_UNROLL(16)
  for (int row = 0; row < kRows; ++row, addend += addend_pitch) {
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v) {
      hn::StoreU(hn::Add(sums[row][v], hn::LoadU(d, addend + v * kLanes)), d,
                 out + row * kColumns + v * kLanes);
    }
  }
}

using Microkernel = void (*)(const Product&);

template <Rows kKind, int kRows, int kVectors>
constexpr Microkernel IfItFits() {
  if constexpr (kRows <= MostRows(kVectors, HWY_REGISTERS) &&
                (kKind != Rows::kDepthwise || kVectors * kLanes == kBlock)) {
    return Multiply<kKind, kRows, kVectors>;
  }
  return nullptr;
}

template <Rows kKind, int... kIndex>
constexpr std::array<Microkernel, sizeof...(kIndex)> ListMicrokernels(
    std::integer_sequence<int, kIndex...> /*indices*/) {
  return {IfItFits<kKind, kIndex % kMaxRows + 1, kIndex / kMaxRows + 1>()...};
}

// Entry r - 1 computes r rows.
template <Rows kKind>
const Microkernel* Microkernels(int64_t columns) {
  static constexpr auto kTable =
      ListMicrokernels<kKind>(std::make_integer_sequence<int, kMaxVectors * kMaxRows>());
  return &kTable[(columns / kLanes - 1) * kMaxRows];
}

}  // namespace haloconv::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
