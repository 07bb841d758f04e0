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

// Calls visit.operator()<taps>(load, input, mask, weights) for each repeat of each row of taps.
template <bool kShuffles, class Visit>
HWY_INLINE void ForEachRow(const Strip& strip, Visit visit) {
  const Tag d;
  const hn::RebindToSigned<Tag> integers;
  const int64_t repeats = strip.repeats;
  const auto first_of_group =
      hn::And(hn::Iota(integers, 0), hn::Set(integers, static_cast<int32_t>(-repeats)));
  for (const TapRow* row = strip.rows; row != strip.rows + strip.row_count; ++row) {
    const auto run = [&]<int kTaps>() HWY_ATTR __attribute__((always_inline)) {
      const float* input = strip.input + row->offset;
      float* weights = strip.weights + row->weights;
      int32_t repeat = 0;
      do {
        const auto lanes = hn::IndicesFromVec(
            d, hn::Add(first_of_group, hn::Set(integers, kShuffles ? repeat : 0)));
        const auto load = [&](const float* from) HWY_ATTR {
          return kShuffles ? hn::TableLookupLanes(hn::LoadU(d, from), lanes) : hn::LoadU(d, from);
        };
        visit.template operator()<kTaps>(load, input, strip.masks[row->mask], weights);
        if constexpr (!kShuffles) input += kLanes;
        weights += kTaps * kLanes;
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

template <bool kShuffles>
void Forward(const Strip& strip) {
  const Tag d;
  const int64_t step = strip.input_step;
  Vector sums[kLength];
  HWY_UNROLL(16)
  for (Vector& sum : sums) sum = hn::Zero(d);
  ForEachRow<kShuffles>(
      strip, [&]<int kTaps>(auto load, const float* input, uint32_t present, const float* weights)
                 HWY_ATTR __attribute__((always_inline)) {
                   Vector factors[kTaps];
                   HWY_UNROLL(7)
                   for (int tap = 0; tap < kTaps; ++tap)
                     factors[tap] = hn::LoadU(d, weights + tap * kLanes);
                   HWY_UNROLL(22)
                   for (int i = 0; i < kLength + kTaps - 1; ++i, input += step) {
                     Opaque(input);
                     Opaque(present);
                     if (HWY_UNLIKELY((present >> i & 1) == 0)) {
                       if (present >> i == 0) break;
                       continue;
                     }
                     const Vector value = load(input);
                     HWY_UNROLL(7)
                     for (int tap = 0; tap < kTaps; ++tap) {
                       if (i - tap >= 0 && i - tap < kLength) {
                         sums[i - tap] = hn::MulAdd(value, factors[tap], sums[i - tap]);
                       }
                     }
                   }
                 });

  float* result = strip.results;
  const int64_t result_step = strip.result_step;
  const int64_t length = strip.length;
  if (!kShuffles && strip.across_lanes) {
    const float bias = *strip.bias;
    HWY_UNROLL(16)
    for (int i = 0; i < kLength; ++i, result += result_step) {
      if (i < length) *result = hn::ReduceSum(d, sums[i]) + bias;
    }
    return;
  }
  const Vector bias = hn::LoadU(d, strip.bias);
  const bool stream = kLanes == kBlock && strip.stream;
  HWY_UNROLL(16)
  for (int i = 0; i < kLength; ++i, result += result_step) {
    Opaque(result);
    if (HWY_UNLIKELY(i == length)) break;
    StoreOrStream(hn::Add(sums[i], bias), result, stream);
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
    const float* from = strip.results + i * strip.result_step;
    gradients[i] = i >= length          ? hn::Zero(d)
                   : strip.across_lanes ? hn::Set(d, *from)
                                        : hn::LoadU(d, from);
    totals[i % 2] = hn::Add(totals[i % 2], gradients[i]);
  }
  AddTo(strip.bias, hn::Add(totals[0], totals[1]));

  ForEachRow<kShuffles>(
      strip, [&]<int kTaps>(auto load, const float* input, uint32_t present, float* weights)
                 HWY_ATTR __attribute__((always_inline)) {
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
                     AddTo(weights + tap * kLanes,
                           kSets == 1 ? sums[0][tap] : hn::Add(sums[0][tap], sums[kSets - 1][tap]));
                   }
                 });
}

constexpr Strips kTable = {{Forward<false>, Forward<true>},
                           {WeightGradient<false>, WeightGradient<true>}};

}  // namespace
}  // namespace haloconv::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace haloconv::cpu {

const Strips& StripsFor(int64_t target) { HALOCONV_RETURN_TABLE_OF_TARGET(); }

}  // namespace haloconv::cpu
#endif
