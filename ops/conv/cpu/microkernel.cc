#include "ops/conv/cpu/microkernel.h"

#include <type_traits>
#include <utility>

#define HALOCONV_WITH_DOT_PRODUCTS
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/conv/cpu/microkernel.cc"
// clang-format off
#include "ops/conv/cpu/targets.h"
#include "hwy/foreach_target.h"
#include "ops/conv/cpu/vectors-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace haloconv::cpu::HWY_NAMESPACE {
namespace {

// For these two targets, each word of the input and of the panel is a pair of bf16 values, or four
// bytes: unsigned ones in the input, and signed ones in the panel.
constexpr bool kPairs = HWY_TARGET == HWY_AVX3_ZEN4;
constexpr bool kQuads = HWY_TARGET == HWY_AVX3_DL;

using IntegerTag = hn::RebindToSigned<Tag>;
using Integers = hn::Vec<IntegerTag>;
using SumTag = std::conditional_t<kQuads, IntegerTag, Tag>;
using Sum = hn::Vec<SumTag>;

HWY_INLINE Integers AddShortProducts(Vector a, Vector b, Integers sum) {
  const hn::Repartition<int16_t, Tag> shorts;
  return hn::Add(
      sum, hn::WidenMulPairwiseAdd(IntegerTag(), hn::BitCast(shorts, a), hn::BitCast(shorts, b)));
}

HWY_INLINE Sum AddProducts(Vector a, Vector b, Sum sum) {
#if HWY_TARGET == HWY_AVX3_ZEN4
  static_assert(HWY_NATIVE_DOT_BF16);
  const hn::Repartition<hwy::bfloat16_t, Tag> halves;
  Vector unused = hn::Zero(Tag());
  return hn::ReorderWidenMulAccumulate(Tag(), hn::BitCast(halves, a), hn::BitCast(halves, b), sum,
                                       unused);
#elif HWY_TARGET == HWY_AVX3_DL
  return hn::SumOfMulQuadAccumulate(SumTag(), hn::BitCast(hn::Repartition<uint8_t, Tag>(), a),
                                    hn::BitCast(hn::Repartition<int8_t, Tag>(), b), sum);
#else
  return hn::MulAdd(a, b, sum);
#endif
}

HWY_INLINE HWY_MAYBE_UNUSED Integers AsIntegers(Integers sum) { return sum; }
HWY_INLINE HWY_MAYBE_UNUSED Integers AsIntegers(Vector sum) {
  return hn::ConvertInRangeTo(IntegerTag(), sum);
}

template <Rows kKind, int kRows, int kVectors>
void Multiply(const Product& product) {
  constexpr int kColumns = kVectors * kLanes;
  constexpr bool kShorts = kKind == Rows::kStagedShorts;
  using OwnTag = std::conditional_t<kShorts, IntegerTag, SumTag>;
  using Sum = hn::Vec<OwnTag>;
  const int64_t step = kKind == Rows::kSourcePixels     ? product.step
                       : kKind == Rows::kStagedChannels ? 1
                                                        : kBlock;
  const Tag d;
  Sum sums[kRows][kVectors];
  HWY_UNROLL(16)
  for (auto& row : sums) {
    HWY_UNROLL(4)
    for (Sum& sum : row) sum = hn::Zero(OwnTag());
  }

  const float* panel = product.panel;
  const auto* ahead = static_cast<const char*>(product.ahead);
  const int32_t* const end = product.offsets + product.terms;
  for (const int32_t* offset = product.offsets; offset != end;
       ++offset, panel += product.panel_pitch) {
    const float* input = product.input + *offset;
    HWY_UNROLL(4)
    for (int line = 0; line < kColumns; line += kBlock, ahead += product.ahead_bytes) {
      __builtin_prefetch(ahead);
    }
    Vector factors[kVectors];
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v) factors[v] = hn::LoadU(d, panel + v * kLanes);
    HWY_UNROLL(16)
    for (int row = 0; row < kRows; ++row) {
      const Vector value = hn::Set(d, input[row * step]);
      HWY_UNROLL(4)
      for (int v = 0; v < kVectors; ++v) {
        if constexpr (kShorts) {
          sums[row][v] = AddShortProducts(value, factors[v], sums[row][v]);
        } else {
          sums[row][v] = AddProducts(value, factors[v], sums[row][v]);
        }
      }
    }
  }

#if HWY_ARCH_X86 && HWY_TARGET != HWY_EMU128
  // Otherwise GCC carries each integer sum through the loop under two types, and spills one.
  if constexpr (kQuads || kShorts) {
    HWY_UNROLL(16)
    for (auto& row : sums) {
      HWY_UNROLL(4)
      for (Sum& sum : row) asm("" : "+v"(sum.raw));
    }
  }
#endif

  const float* addend = product.addend;
  const int64_t addend_pitch = product.addend_pitch;
  float* out = product.sums;
  const int64_t pitch = product.sums_pitch;
  const auto store_rows = [&](auto store) HWY_ATTR __attribute__((always_inline)) {
    HWY_UNROLL(16)
    for (int row = 0; row < kRows; ++row, addend += addend_pitch, out += pitch) {
      HWY_UNROLL(4)
      for (int v = 0; v < kVectors; ++v) {
        store(sums[row][v], hn::LoadU(d, addend + v * kLanes), out + v * kLanes, v);
      }
    }
  };
  if (kQuads || kShorts || (!kPairs && kKind != Rows::kStagedChannels && product.integer_sums)) {
    return store_rows([&](Sum sum, Vector more, float* to, int) HWY_ATTR {
      hn::StoreU(hn::BitCast(d, hn::Add(AsIntegers(sum), hn::BitCast(IntegerTag(), more))), d, to);
    });
  }
  const auto add = [&](Sum sum, Vector more)
                       HWY_ATTR { return hn::Add(hn::BitCast(d, sum), more); };
  if constexpr (kLanes == kBlock && kKind != Rows::kStagedChannels) {
    if (product.stream) {
      return store_rows([&](Sum sum, Vector more, float* to, int)
                            HWY_ATTR { hn::Stream(add(sum, more), d, to); });
    }
    const auto last = hn::FirstN(d, product.last_lanes);
    store_rows([&](Sum sum, Vector more, float* to, int v) HWY_ATTR {
      v == kVectors - 1 ? hn::BlendedStore(add(sum, more), last, d, to)
                        : hn::StoreU(add(sum, more), d, to);
    });
  } else {
    store_rows([&](Sum sum, Vector more, float* to, int)
                   HWY_ATTR { hn::StoreU(add(sum, more), d, to); });
  }
}

template <Rows kKind, int kRows, int kVectors>
constexpr Microkernel IfItFits() {
  if constexpr (kRows <= MostRows(kVectors, HWY_REGISTERS) &&
                (!kPairs || kKind == Rows::kStagedPixels || kKind == Rows::kSourcePixels) &&
                (!kQuads || kKind == Rows::kStagedPixels) &&
                (kKind != Rows::kSourcePixels || kRows <= kMaxRowsInPlace)) {
    return Multiply<kKind, kRows, kVectors>;
  }
  return nullptr;
}

template <Rows kKind>
constexpr auto List() {
  return []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array{IfItFits<kKind, kIndex % kMaxRows + 1, kIndex / kMaxRows + 1>()...};
  }(std::make_integer_sequence<int, kMaxVectors * kMaxRows>());
}

constexpr Microkernels kTable = {{List<Rows::kStagedPixels>(), List<Rows::kStagedChannels>(),
                                  List<Rows::kSourcePixels>(), List<Rows::kStagedShorts>()}};

}  // namespace
}  // namespace haloconv::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace haloconv::cpu {

const Microkernels& MicrokernelsFor(int64_t target) { HALOCONV_RETURN_TABLE_OF_TARGET(); }

}  // namespace haloconv::cpu
#endif
