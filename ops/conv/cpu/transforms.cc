// Four points are 0, 1, -1 and infinity. Six are 0, +-kNear, +-kFar and infinity, which err half as
// much as 0, +-1 and +-2 do.
#include "ops/conv/cpu/transforms.h"

#include <array>
#include <bit>
#include <cmath>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/conv/cpu/transforms.cc"
// clang-format off
#include "ops/conv/cpu/targets.h"
#include "hwy/foreach_target.h"
#include "ops/conv/cpu/vectors-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace haloconv::cpu::HWY_NAMESPACE {
namespace {

constexpr double kNear = 21.0 / 32;
constexpr double kFar = 1.5;

// Each pair of points is +-Root(pair).
constexpr double Root(int points, int pair) { return points == 4 ? 1 : pair == 0 ? kNear : kFar; }

constexpr double Power(double base, int exponent) {
  return exponent == 0 ? 1 : base * Power(base, exponent - 1);
}

HWY_INLINE Vector Constant(double value) { return hn::Set(Tag(), static_cast<float>(value)); }

// sum + factor * x
HWY_INLINE Vector AddScaled(Vector sum, double factor, Vector x) {
  if (factor == 1) return hn::Add(sum, x);
  return factor == -1 ? hn::Sub(sum, x) : hn::MulAdd(Constant(factor), x, sum);
}

// The input's transform, which depends only on the number of points.
template <int kPoints>
struct Spread {
  static constexpr int kIn = kPoints;
  static constexpr int kOut = kPoints;

  static HWY_INLINE void Apply(const Vector* in, Vector* out) {
    if constexpr (kPoints == 4) {
      out[0] = hn::Sub(in[0], in[2]);
      out[1] = hn::Add(in[2], in[1]);
      out[2] = hn::Sub(in[2], in[1]);
      out[3] = hn::Sub(in[3], in[1]);
    } else {
      constexpr double kSum = kNear * kNear + kFar * kFar;
      constexpr double kProduct = kNear * kNear * kFar * kFar;
      out[0] = AddScaled(AddScaled(in[4], kProduct, in[0]), -kSum, in[2]);
      out[5] = AddScaled(AddScaled(in[5], kProduct, in[1]), -kSum, in[3]);
      HWY_UNROLL(2)
      for (int pair = 0; pair < 2; ++pair) {
        const double other = Root(6, 1 - pair) * Root(6, 1 - pair);
        const Vector even = hn::NegMulAdd(Constant(other), in[2], in[4]);
        const Vector odd = hn::NegMulAdd(Constant(other), in[1], in[3]);
        out[1 + 2 * pair] = hn::MulAdd(Constant(Root(6, pair)), odd, even);
        out[2 + 2 * pair] = hn::NegMulAdd(Constant(Root(6, pair)), odd, even);
      }
    }
  }
};

// Of the Lagrange polynomial of a pair of points.
constexpr double Scale(int points, int pair) {
  if (points == 4) return 0.5;
  const double own = Power(Root(6, pair), 2);
  return 1 / (2 * own * (own - Power(Root(6, 1 - pair), 2)));
}

// The filter's transform: its polynomial at each point, scaled.
template <int kPoints, int kTaps>
struct Evaluate {
  static constexpr int kIn = kTaps;
  static constexpr int kOut = kPoints;

  static HWY_INLINE void Apply(const Vector* in, Vector* out) {
    out[0] = kPoints == 4 ? in[0] : hn::Mul(Constant(1 / Power(kNear * kFar, 2)), in[0]);
    out[kPoints - 1] = in[kTaps - 1];
    HWY_UNROLL(2)
    for (int pair = 0; pair < kPoints / 2 - 1; ++pair) {
      Vector halves[2];
      double factor = Scale(kPoints, pair);
      HWY_UNROLL(5)
      for (int tap = 0; tap < kTaps; ++tap, factor *= Root(kPoints, pair)) {
        halves[tap % 2] = tap < 2 ? hn::Mul(Constant(factor), in[tap])
                                  : hn::MulAdd(Constant(factor), in[tap], halves[tap % 2]);
      }
      out[1 + 2 * pair] = hn::Add(halves[0], halves[1]);
      out[2 + 2 * pair] = hn::Sub(halves[0], halves[1]);
    }
  }
};

// The inverse transform.
template <int kPoints, int kOutputs>
struct Gather {
  static constexpr int kIn = kPoints;
  static constexpr int kOut = kOutputs;

  static HWY_INLINE void Apply(const Vector* in, Vector* out) {
    HWY_UNROLL(2)
    for (int pair = 0; pair < kPoints / 2 - 1; ++pair) {
      const Vector halves[2] = {hn::Add(in[1 + 2 * pair], in[2 + 2 * pair]),
                                hn::Sub(in[1 + 2 * pair], in[2 + 2 * pair])};
      double factor = 1;
      HWY_UNROLL(5)
      for (int i = 0; i < kOutputs; ++i, factor *= Root(kPoints, pair)) {
        if (pair > 0) {
          out[i] = AddScaled(out[i], factor, halves[i % 2]);
        } else if (i == 0 || i == kOutputs - 1) {
          out[i] = AddScaled(in[i == 0 ? 0 : kPoints - 1], factor, halves[i % 2]);
        } else {
          out[i] = hn::Mul(Constant(factor), halves[i % 2]);
        }
      }
    }
  }
};

// Calls visit(from, to, which elements of the line count) for each line.
template <class Visit>
HWY_INLINE void ForEachLine(const Lines& lines, Visit visit) {
  const Extent from = lines.from_strides;
  const Extent to = lines.to_strides;
  const Presence present = lines.present;
  const int64_t inner = lines.counts[1];
  for (int64_t i = 0; i < lines.counts[0]; ++i) {
    const uint32_t row = (present[0] >> i & 1) != 0 ? present[1] : 0;
    const float* source = lines.from + i * from[0];
    float* target = lines.to + i * to[0];
    for (int64_t j = 0; j < inner; ++j, source += from[1], target += to[1]) {
      visit(source, target, (row >> j & 1) != 0 ? present[2] : 0);
    }
  }
}

template <class Rule>
HWY_FLATTEN Verdict Map(const Lines& lines) {
  const Tag d;
  const int64_t from_step = lines.from_strides[2];
  const int64_t to_step = lines.to_strides[2];
  ForEachLine(lines, [&](const float* from, float* to, uint32_t present) HWY_ATTR {
    Vector in[Rule::kIn];
    Vector out[Rule::kOut];
    HWY_UNROLL(6)
    for (int i = 0; i < Rule::kIn; ++i, from += from_step) {
      Opaque(from);
      in[i] = HWY_LIKELY((present >> i & 1) != 0) ? hn::LoadU(d, from) : hn::Zero(d);
    }
    Rule::Apply(in, out);
    HWY_UNROLL(6)
    for (int i = 0; i < Rule::kOut; ++i, to += to_step) {
      Opaque(to);
      hn::StoreU(out[i], d, to);
    }
  });
  return Verdict::kSound;
}

template <class Rule>
HWY_FLATTEN Verdict Finish(const Lines& lines) {
  const Tag d;
  const int64_t from_step = lines.from_strides[2];
  const int64_t to_step = lines.to_strides[2];
  const Vector bias = hn::LoadU(d, lines.bias);
  const bool stream = kLanes == kBlock && lines.stream;
  // As integers, magnitudes keep their order, and NaN is above all of them.
  const hn::RebindToSigned<Tag> bits;
  auto least = hn::Set(bits, std::numeric_limits<int32_t>::max());
  auto most = hn::Zero(bits);
  ForEachLine(lines, [&](const float* from, float* to, uint32_t present) HWY_ATTR {
    Vector in[Rule::kIn];
    Vector out[Rule::kOut];
    HWY_UNROLL(6)
    for (int i = 0; i < Rule::kIn; ++i, from += from_step) {
      Opaque(from);
      in[i] = hn::LoadU(d, from);
    }
    Rule::Apply(in, out);
    HWY_UNROLL(6)
    for (int i = 0; i < Rule::kOut; ++i, to += to_step) {
      Opaque(to);
      if (HWY_UNLIKELY((present >> i & 1) == 0)) continue;
      const auto magnitude = hn::BitCast(bits, hn::Abs(out[i]));
      least = hn::Min(least, magnitude);
      most = hn::Max(most, magnitude);
      StoreOrStream(hn::Add(out[i], bias), to, stream);
    }
  });
  const auto largest = std::bit_cast<float>(hn::ReduceMax(bits, most));
  if (!std::isfinite(largest)) return Verdict::kNonFinite;
  const auto small = hn::Lt(hn::BitCast(d, least), hn::Set(d, kCancelledFraction * largest));
  return hn::AllTrue(d, small) ? Verdict::kMayCancel : Verdict::kSound;
}

template <int kOutputs, int kTaps>
constexpr AxisTransforms Make() {
  constexpr int kPoints = kOutputs + kTaps - 1;
  return {kOutputs,
          kTaps,
          Map<Spread<kPoints>>,
          Map<Evaluate<kPoints, kTaps>>,
          Map<Gather<kPoints, kOutputs>>,
          Finish<Gather<kPoints, kOutputs>>};
}

constexpr Transforms kTable = []<size_t... kIndex>(std::index_sequence<kIndex...>) {
  return Transforms{Make<kAxisMethods[kIndex].outputs, kAxisMethods[kIndex].taps>()...};
}(std::make_index_sequence<kAxisMethods.size()>());

}  // namespace
}  // namespace haloconv::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace haloconv::cpu {

const Transforms& TransformsFor(int64_t target) { HALOCONV_RETURN_TABLE_OF_TARGET(); }

}  // namespace haloconv::cpu
#endif
