#include "ops/conv/cpu/strips.h"

#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/conv/cpu/strips.cc"
// clang-format off
#include "ops/conv/cpu/targets.h"
#include "hwy/foreach_target.h"
#include "ops/conv/cpu/vectors-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace haloconv::cpu::HWY_NAMESPACE {
namespace {

constexpr int kLength = LongestStrip(HWY_REGISTERS);

// Calls visit.operator()<taps>(load, input, mask, column, weights in it) for each repeat of each
// row of taps.
template <class T, bool kShuffles, class Visit>
HWY_INLINE void ForEachRow(const Strip& strip, Visit visit) {
  const Tag d;
  const hn::RebindToSigned<Tag> integers;
  const int64_t repeats = strip.repeats;
  const auto first_of_group =
      hn::And(hn::Iota(integers, 0), hn::Set(integers, static_cast<int32_t>(-repeats)));
  for (const TapRow* row = strip.rows; row != strip.rows + strip.row_count; ++row) {
    const auto run = [&]<int kTaps>() HWY_ATTR __attribute__((always_inline)) {
      const T* input = static_cast<const T*>(strip.input) + row->offset;
      float* column = strip.weights;
      int32_t repeat = 0;
      do {
        const auto lanes = hn::IndicesFromVec(
            d, hn::Add(first_of_group, hn::Set(integers, kShuffles ? repeat : 0)));
        const auto load = [&](const T* from) HWY_ATTR {
          const Vector values = LoadAsFloat(d, from);
          return kShuffles ? hn::TableLookupLanes(values, lanes) : values;
        };
        visit.template operator()<kTaps>(load, input, strip.masks[row->mask], column, row->weights);
        if constexpr (!kShuffles) input += kLanes;
        column += kTaps * kLanes;
      } while (++repeat < repeats);
    };
    static_assert(kMaxStripTaps == 7);
    switch (row->taps) {
      case 1:
        run.template operator()<1>();
        break;
      case 2:
        run.template operator()<2>();
        break;
      case 3:
        run.template operator()<3>();
        break;
      case 4:
        run.template operator()<4>();
        break;
      case 5:
        run.template operator()<5>();
        break;
      case 6:
        run.template operator()<6>();
        break;
      default:
        run.template operator()<7>();
    }
  }
}

// Adds a row of the source to kRows rows of sums, each with its own row of taps.
template <int kTaps, int kRows, int kWidth, class Load, class T>
HWY_INLINE void Slide(Load load, const T* input, int64_t step, uint32_t present,
                      const float* column, const int32_t* weights, Vector (*sums)[kWidth]) {
  Vector factors[kRows][kTaps];
  HWY_UNROLL(14)
  for (int i = 0; i < kRows * kTaps; ++i) {
    factors[i / kTaps][i % kTaps] =
        hn::LoadU(Tag(), column + weights[i / kTaps] + i % kTaps * kLanes);
  }
  HWY_UNROLL(22)
  for (int i = 0; i < kWidth + kTaps - 1; ++i, input += step) {
    Opaque(input);
    if (HWY_UNLIKELY((present & 1U << i) == 0)) {
      Opaque(present);
      if (present >> i == 0) break;
      continue;
    }
    const Vector value = load(input);
    HWY_UNROLL(14)
    for (int j = 0; j < kRows * kTaps; ++j) {
      const int result = i - j % kTaps;
      if (result < 0 || result >= kWidth) continue;
      Vector& sum = sums[j / kTaps][result];
      sum = hn::MulAdd(value, factors[j / kTaps][j % kTaps], sum);
    }
  }
}

template <int kWidth, class T, class Store>
HWY_INLINE void StoreRow(const Vector (&sums)[kWidth], T* result, int64_t step, int64_t length,
                         Store store) {
  HWY_UNROLL(16)
  for (int i = 0; i < kWidth; ++i, result += step) {
    Opaque(result);
    if (HWY_UNLIKELY(i == length)) break;
    store(sums[i], result);
  }
}

template <class T, bool kShuffles, int kRows>
HWY_FLATTEN void Forward(const Strip& strip) {
  constexpr int kWidth = kLength / kRows;
  const Tag d;
  const int64_t step = strip.input_step;
  Vector sums[kRows][kWidth];
  HWY_UNROLL(16)
  for (int i = 0; i < kLength; ++i) sums[i / kWidth][i % kWidth] = hn::Zero(d);
  ForEachRow<T, kShuffles>(
      strip, [&]<int kTaps>(auto load, const T* input, uint32_t present, const float* column,
                            const int32_t* weights) HWY_ATTR __attribute__((always_inline)) {
        if (kRows == 1 || weights[1] == TapRow::kUnused) {
          Slide<kTaps, 1>(load, input, step, present, column, weights, sums);
        } else if (weights[0] == TapRow::kUnused) {
          Slide<kTaps, 1>(load, input, step, present, column, weights + 1, sums + kRows - 1);
        } else {
          Slide<kTaps, kRows>(load, input, step, present, column, weights, sums);
        }
      });

  const auto store_rows = [&, pitch = strip.result_step, length = strip.length,
                           second = static_cast<T*>(strip.second_results)](auto store) HWY_ATTR {
    StoreRow(sums[0], static_cast<T*>(strip.results), pitch, length, store);
    if (kRows == 2 && second != nullptr) StoreRow(sums[kRows - 1], second, pitch, length, store);
  };
  if (!kShuffles && strip.across_lanes) {
    const float bias = *strip.bias;
    const hn::CappedTag<float, 1> one;
    return store_rows([&](Vector sum, T* to) HWY_ATTR {
      StoreFromFloat(hn::Set(one, hn::ReduceSum(d, sum) + bias), one, to);
    });
  }
  const Vector bias = hn::LoadU(d, strip.bias);
  if constexpr (kLanes == kBlock && std::is_same_v<T, float>) {
    if (strip.stream) {
      return store_rows([&](Vector sum, T* to) HWY_ATTR { hn::Stream(hn::Add(sum, bias), d, to); });
    }
  }
  store_rows([&](Vector sum, T* to) HWY_ATTR { StoreFromFloat(hn::Add(sum, bias), d, to); });
}

template <int kWidth>
void ForwardListed(const ListedStrip& given) {
  const Tag d;
  // The stores could alias the original.
  const ListedStrip strip = given;
  const float* column = strip.weights;
  for (int64_t next = 0; next < strip.channels; next += kLanes, column += strip.column_words) {
    const int64_t channel = ColumnStart(next, kLanes, strip.channels);
    Vector sums[kWidth];
    HWY_UNROLL(8)
    for (Vector& sum : sums) sum = hn::Zero(d);
    for (const ListedTap& tap : strip.taps) {
      const Vector factor = hn::LoadU(d, column + tap.weights);
      const float* input = strip.input + channel + tap.input;
      HWY_UNROLL(8)
      for (int i = 0; i < kWidth; ++i, input += strip.input_step) {
        Opaque(input);
        sums[i] = hn::MulAdd(hn::LoadU(d, input), factor, sums[i]);
      }
    }
    const Vector bias = hn::LoadU(d, strip.bias + channel);
    StoreRow(sums, strip.results + channel, strip.result_step, kWidth,
             [&](Vector sum, float* to) HWY_ATTR { hn::StoreU(hn::Add(sum, bias), d, to); });
  }
}

HWY_INLINE void AddTo(float* sums, Vector values) {
  hn::StoreU(hn::Add(values, hn::LoadU(Tag(), sums)), Tag(), sums);
}

template <bool kShuffles>
void WeightGradient(const Strip& strip) {
  const Tag d;
  const int64_t step = strip.input_step;
  const int64_t length = strip.length;
  Vector gradients[kLength];
  Vector totals[2] = {hn::Zero(d), hn::Zero(d)};
  HWY_UNROLL(16)
  for (int i = 0; i < kLength; ++i) {
    const float* from = static_cast<const float*>(strip.results) + i * strip.result_step;
    gradients[i] = i >= length          ? hn::Zero(d)
                   : strip.across_lanes ? hn::Set(d, *from)
                                        : hn::LoadU(d, from);
    totals[i % 2] = hn::Add(totals[i % 2], gradients[i]);
  }
  AddTo(strip.bias, hn::Add(totals[0], totals[1]));

  ForEachRow<float, kShuffles>(
      strip, [&]<int kTaps>(auto load, const float* input, uint32_t present, float* column,
                            const int32_t* weights) HWY_ATTR __attribute__((always_inline)) {
        // With few taps, two sets of sums hide the latency of an addition.
        constexpr int kSets = kTaps <= 4 ? 2 : 1;
        Vector sums[kSets][kTaps];
        Vector inputs[kLength + kTaps - 1];
        HWY_UNROLL(14)
        for (int i = 0; i < kSets * kTaps; ++i) sums[i / kTaps][i % kTaps] = hn::Zero(d);
        HWY_UNROLL(22)
        for (int i = 0; i < kLength + kTaps - 1; ++i, input += step) {
          const int result = i - (kTaps - 1);
          // A zero in place of a gradient past the end would carry a NaN to the wrong
          // tap.
          if (HWY_UNLIKELY(result == length)) break;
          Opaque(input);
          Opaque(present);
          inputs[i] = HWY_LIKELY((present >> i & 1) != 0) ? load(input) : hn::Zero(d);
          if (result < 0) continue;
          HWY_UNROLL(7)
          for (int tap = 0; tap < kTaps; ++tap) {
            Vector& sum = sums[result % kSets][tap];
            sum = hn::MulAdd(inputs[result + tap], gradients[result], sum);
          }
        }
        HWY_UNROLL(7)
        for (int tap = 0; tap < kTaps; ++tap) {
          AddTo(column + weights[0] + tap * kLanes,
                kSets == 1 ? sums[0][tap] : hn::Add(sums[0][tap], sums[kSets - 1][tap]));
        }
      });
}

template <class T>
constexpr Strips::Forward kForward = {{Forward<T, false, 1>, Forward<T, true, 1>},
                                      Forward<T, false, 2>};

constexpr auto kListed = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
  return std::array{ForwardListed<kIndex + 1>...};
}(std::make_integer_sequence<int, kLongestListedStrip>());

constexpr Strips kTable = {kForward<float>,
                           kForward<hwy::bfloat16_t>,
                           {WeightGradient<false>, WeightGradient<true>},
                           kListed};

}  // namespace
}  // namespace haloconv::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace haloconv::cpu {

const Strips& StripsFor(int64_t target) { HALOCONV_RETURN_TABLE_OF_TARGET(); }

}  // namespace haloconv::cpu
#endif
