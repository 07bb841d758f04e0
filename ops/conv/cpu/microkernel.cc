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

// The refinements of AVX3 are compiled only for their dot products, which SSE2 emulates.
constexpr bool Multiplies(Words words) {
  if (HWY_TARGET == HWY_AVX3_ZEN4) return words == Words::kPairs;
  if (HWY_TARGET == HWY_AVX3_DL) return words == Words::kQuads;
  return words == Words::kFloats || words == Words::kShorts || HWY_TARGET == HWY_SSE2;
}

#if HWY_TARGET == HWY_AVX3_ZEN4
static_assert(HWY_NATIVE_DOT_BF16);
#endif

using IntegerTag = hn::RebindToSigned<Tag>;
using Integers = hn::Vec<IntegerTag>;

template <class T>
HWY_INLINE auto As(Vector words) {
  return hn::BitCast(hn::Repartition<T, Tag>(), words);
}

template <Words kWords, class Sum>
HWY_INLINE Sum AddProducts(Vector a, Vector b, Sum sum) {
  const hn::DFromV<Sum> d;
  if constexpr (kWords == Words::kPairs) {
    Sum odd = hn::Zero(d);
    sum =
        hn::ReorderWidenMulAccumulate(d, As<hwy::bfloat16_t>(a), As<hwy::bfloat16_t>(b), sum, odd);
    return hn::RearrangeToOddPlusEven(sum, odd);
  } else if constexpr (kWords == Words::kShorts) {
    return hn::Add(sum, hn::WidenMulPairwiseAdd(d, As<int16_t>(a), As<int16_t>(b)));
  } else if constexpr (kWords == Words::kQuads) {
    return hn::SumOfMulQuadAccumulate(d, As<uint8_t>(a), As<int8_t>(b), sum);
  } else {
    return hn::MulAdd(a, b, sum);
  }
}

HWY_INLINE HWY_MAYBE_UNUSED Integers AsIntegers(Integers sum) { return sum; }
HWY_INLINE HWY_MAYBE_UNUSED Integers AsIntegers(Vector sum) {
  return hn::ConvertInRangeTo(IntegerTag(), sum);
}

template <Words kWords, Rows kKind, int kRows, int kVectors>
void Multiply(const Product& product) {
  constexpr int kColumns = kVectors * kLanes;
  constexpr bool kIntegers = kWords == Words::kShorts || kWords == Words::kQuads;
  using SumTag = std::conditional_t<kIntegers, IntegerTag, Tag>;
  using Sum = hn::Vec<SumTag>;
  const int64_t step = kKind == Rows::kSourcePixels     ? product.step
                       : kKind == Rows::kStagedChannels ? 1
                                                        : kBlock;
  const Tag d;
  Sum sums[kRows][kVectors];
  HWY_UNROLL(16)
  for (auto& row : sums) {
    HWY_UNROLL(4)
    for (Sum& sum : row) sum = hn::Zero(SumTag());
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
        sums[row][v] = AddProducts<kWords>(value, factors[v], sums[row][v]);
      }
    }
  }

#if HWY_ARCH_X86 && HWY_TARGET != HWY_EMU128
  // Otherwise GCC carries each integer sum through the loop under two types, and spills one.
  if constexpr (kIntegers) {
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
  if (kIntegers ||
      (kWords == Words::kFloats && kKind != Rows::kStagedChannels && product.integer_sums)) {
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

// Only floats serve a weight gradient, and bytes are always staged.
constexpr bool Reads(Words words, Rows kind) {
  return words == Words::kFloats || kind == Rows::kStagedPixels ||
         (words == Words::kPairs && kind == Rows::kSourcePixels);
}

template <Words kWords, Rows kKind, int kRows, int kVectors>
constexpr Microkernel IfItFits() {
  if constexpr (Multiplies(kWords) && Reads(kWords, kKind) &&
                kRows <= MostRows(kVectors, HWY_REGISTERS) &&
                (kKind != Rows::kSourcePixels || kRows <= kMaxRowsInPlace)) {
    return Multiply<kWords, kKind, kRows, kVectors>;
  }
  return nullptr;
}

template <Words kWords, Rows kKind>
constexpr auto List() {
  return []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array{IfItFits<kWords, kKind, kIndex % kMaxRows + 1, kIndex / kMaxRows + 1>()...};
  }(std::make_integer_sequence<int, kMaxVectors * kMaxRows>());
}

template <Words kWords>
constexpr Microkernels Lists() {
  return {{List<kWords, Rows::kStagedPixels>(), List<kWords, Rows::kStagedChannels>(),
           List<kWords, Rows::kSourcePixels>()}};
}

constexpr std::array kTable = {Lists<Words::kFloats>(), Lists<Words::kPairs>(),
                               Lists<Words::kShorts>(), Lists<Words::kQuads>()};

}  // namespace
}  // namespace haloconv::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace haloconv::cpu {

const std::array<Microkernels, 4>& MicrokernelsFor(int64_t target) {
  HALOCONV_RETURN_TABLE_OF_TARGET();
}

}  // namespace haloconv::cpu
#endif
