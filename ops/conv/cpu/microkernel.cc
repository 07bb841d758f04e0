#include "ops/conv/cpu/microkernel.h"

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

// For this target alone, each word of the input and of the panel is a pair of bf16 values.
constexpr bool kPairs = HWY_TARGET == HWY_AVX3_ZEN4;

HWY_INLINE Vector AddProducts(Vector a, Vector b, Vector sum) {
#if HWY_TARGET == HWY_AVX3_ZEN4
  static_assert(HWY_NATIVE_DOT_BF16);
  const hn::Repartition<hwy::bfloat16_t, Tag> halves;
  Vector unused = hn::Zero(Tag());
  return hn::ReorderWidenMulAccumulate(Tag(), hn::BitCast(halves, a), hn::BitCast(halves, b), sum,
                                       unused);
#else
  return hn::MulAdd(a, b, sum);
#endif
}

template <Rows kKind, int kRows, int kVectors>
void Multiply(const Product& product) {
  constexpr int kColumns = kVectors * kLanes;
  const int64_t step = kKind == Rows::kSourcePixels   ? product.step
                       : kKind == Rows::kStagedPixels ? kBlock
                                                      : 1;
  const Tag d;
  Vector sums[kRows][kVectors];
  HWY_UNROLL(16)
  for (auto& row : sums) {
    HWY_UNROLL(4)
    for (Vector& sum : row) sum = hn::Zero(d);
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
      for (int v = 0; v < kVectors; ++v)
        sums[row][v] = AddProducts(value, factors[v], sums[row][v]);
    }
  }

  const float* addend = product.addend;
  const int64_t addend_pitch = product.addend_pitch;
  float* out = product.sums;
  const int64_t pitch = product.sums_pitch;
  const auto store_rows = [&](auto store) HWY_ATTR __attribute__((always_inline)) {
    HWY_UNROLL(16)
    for (int row = 0; row < kRows; ++row, addend += addend_pitch, out += pitch) {
      HWY_UNROLL(4)
      for (int v = 0; v < kVectors; ++v) {
        store(hn::Add(sums[row][v], hn::LoadU(d, addend + v * kLanes)), out + v * kLanes, v);
      }
    }
  };
  if constexpr (kLanes == kBlock && kKind != Rows::kStagedChannels) {
    if (product.stream) {
      return store_rows([&](Vector sum, float* to, int) HWY_ATTR { hn::Stream(sum, d, to); });
    }
    const auto last = hn::FirstN(d, product.last_lanes);
    store_rows([&](Vector sum, float* to, int v) HWY_ATTR {
      v == kVectors - 1 ? hn::BlendedStore(sum, last, d, to) : hn::StoreU(sum, d, to);
    });
  } else {
    store_rows([&](Vector sum, float* to, int) HWY_ATTR { hn::StoreU(sum, d, to); });
  }
}

template <Rows kKind, int kRows, int kVectors>
constexpr Microkernel IfItFits() {
  if constexpr (kRows <= MostRows(kVectors, HWY_REGISTERS) &&
                (!kPairs || kKind != Rows::kStagedChannels) &&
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

constexpr Microkernels kTable = {
    {List<Rows::kStagedPixels>(), List<Rows::kStagedChannels>(), List<Rows::kSourcePixels>()}};

}  // namespace
}  // namespace haloconv::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace haloconv::cpu {

const Microkernels& MicrokernelsFor(int64_t target) { HALOCONV_RETURN_TABLE_OF_TARGET(); }

}  // namespace haloconv::cpu
#endif
