// Products and sums round separately, so that a piecewise linear epilogue gives the same integers
// on every instruction set.
#include "ops/conv/cpu/epilogue.h"

#include <numbers>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/conv/cpu/epilogue.cc"
// clang-format off
#include "ops/conv/cpu/targets.h"
#include "hwy/foreach_target.h"
#include "ops/conv/cpu/vectors-inl.h"
#include "hwy/contrib/math/math-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace haloconv::cpu::HWY_NAMESPACE {
namespace {

using IntegerTag = hn::RebindToSigned<Tag>;

HWY_INLINE Vector Constant(float value) { return hn::Set(Tag(), value); }

// exp(-x) for x >= 0. It is zero from where it would be subnormal, which is slow.
HWY_INLINE Vector Decay(Vector x) {
  const Vector limit = Constant(80);
  return hn::IfThenElseZero(hn::Lt(x, limit), hn::Exp(Tag(), hn::Neg(hn::Min(x, limit))));
}

// The normal distribution, by Abramowitz and Stegun's formula 7.1.26: within 1e-7.
HWY_INLINE Vector NormalBelow(Vector x) {
  const Vector z = hn::Mul(hn::Abs(x), Constant(1 / std::numbers::sqrt2_v<float>));
  const Vector t = hn::Div(Constant(1), hn::MulAdd(z, Constant(0.3275911F), Constant(1)));
  Vector series = Constant(1.061405429F / 2);
  HWY_UNROLL(4)
  for (float coefficient : {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F}) {
    series = hn::MulAdd(series, t, Constant(coefficient / 2));
  }
  const Vector tail = hn::Mul(hn::Mul(series, t), Decay(hn::Mul(z, z)));
  return hn::IfNegativeThenElse(x, tail, hn::Sub(Constant(1), tail));
}

// Unlike hn::Clamp, it keeps a NaN.
HWY_INLINE Vector Bound(Vector x, Vector low, Vector high) {
  return hn::IfThenElse(hn::Lt(x, low), low, hn::IfThenElse(hn::Gt(x, high), high, x));
}

template <Activation kActivation>
HWY_INLINE Vector Activate(Vector x, Vector low, Vector high, Vector slope) {
  const Vector zero = hn::Zero(Tag());
  switch (kActivation) {
    case Activation::kRelu:
      return hn::IfThenZeroElse(hn::Lt(x, zero), x);
    case Activation::kClamp:
      return Bound(x, low, high);
    case Activation::kLeakyRelu:
      return hn::IfNegativeThenElse(x, hn::Mul(x, slope), x);
    case Activation::kSilu: {
      const Vector decay = Decay(hn::Abs(x));
      return hn::Div(hn::IfNegativeThenElse(x, hn::Mul(x, decay), x), hn::Add(Constant(1), decay));
    }
    case Activation::kGelu:
      return hn::Mul(x, NormalBelow(x));
    case Activation::kHardSwish:
      return hn::Mul(
          x, hn::Mul(Bound(hn::Add(x, Constant(3)), zero, Constant(6)), Constant(1.0F / 6)));
    default:
      return x;
  }
}

HWY_INLINE hn::Vec<IntegerTag> OffsetSums(Vector sums, Sums kind, const int32_t* offsets) {
  const IntegerTag integers;
  return hn::Add(
      kind == Sums::kIntegers ? hn::BitCast(integers, sums) : hn::ConvertInRangeTo(integers, sums),
      hn::LoadU(integers, offsets));
}

// Calls finish(sums, their residual, column) for each vector, and stores what it returns.
template <class T, class Finish>
HWY_INLINE void ForEachVector(const EpilogueBlock& block, Finish finish) {
  for (int64_t row = 0; row < block.rows; ++row) {
    const float* const sums = block.sums + row * block.sums_pitch;
    const T* const residual = block.residual.Row<T>(row);
    T* const results = block.results.Row<T>(row);
    for (int64_t column = 0; column < block.columns; column += kLanes) {
      const Vector values = finish(hn::LoadU(Tag(), sums + column), residual + column, column);
      if constexpr (std::is_same_v<T, float>) {
        StoreOrStream(values, results + column, block.stream);
      } else {
        StoreFromFloat(values, Tag(), results + column);
      }
    }
  }
}

template <class T, Activation kActivation>
HWY_FLATTEN void Finish(const EpilogueBlock& given) {
  // A copy, which no store can change.
  const EpilogueBlock block = given;
  const Fusion& fusion = block.fusion;
  const Tag d;
  const bool has_residual = static_cast<bool>(fusion.residual);
  const bool rounds = std::is_integral_v<T> || (std::is_same_v<T, float> && block.integer_result);
  const bool divides = fusion.result_scale != 1;
  const Vector residual_scale = Constant(fusion.residual_scale);
  const Vector residual_zero_point = Constant(static_cast<float>(block.residual.zero_point));
  const Vector low = Constant(fusion.low);
  const Vector high = Constant(fusion.high);
  const Vector slope = Constant(fusion.slope);
  const Vector result_scale = Constant(fusion.result_scale);
  const Vector zero_point = Constant(static_cast<float>(fusion.result_zero_point));
  ForEachVector<T>(block, [&](Vector x, const T* residual, int64_t column) HWY_ATTR {
    if (block.kind != Sums::kFloats) {
      x = hn::ConvertTo(d, OffsetSums(x, block.kind, block.offsets + column));
    }
    x = hn::Add(hn::Mul(x, hn::LoadU(d, block.scales + column)),
                hn::LoadU(d, block.biases + column));
    if (has_residual) {
      Vector more = LoadAsFloat(d, residual);
      if constexpr (std::is_integral_v<T>) more = hn::Sub(more, residual_zero_point);
      x = hn::Add(x, hn::Mul(residual_scale, more));
    }
    x = Activate<kActivation>(x, low, high, slope);
    if (!rounds) return x;
    if (divides) x = hn::Div(x, result_scale);
    return hn::Add(hn::Round(hn::IfThenZeroElse(hn::IsNaN(x), x)), zero_point);
  });
}

void Run(const EpilogueBlock& block) {
  if (block.fusion.exact) {
    return ForEachVector<float>(block, [&](Vector sums, const float*, int64_t column) HWY_ATTR {
      const auto biases = hn::BitCast(IntegerTag(), hn::LoadU(Tag(), block.biases + column));
      return hn::BitCast(
          Tag(), hn::SaturatedAdd(OffsetSums(sums, block.kind, block.offsets + column), biases));
    });
  }
  WithElement(block.results.dtype, [&]<class T>() HWY_ATTR {
    using enum Activation;
    static constexpr EpilogueLoop kLoops[] = {
        Finish<T, kNone>, Finish<T, kRelu>, Finish<T, kClamp>,    Finish<T, kLeakyRelu>,
        Finish<T, kSilu>, Finish<T, kGelu>, Finish<T, kHardSwish>};
    kLoops[static_cast<int>(block.fusion.activation)](block);
  });
}

constexpr EpilogueLoop kTable = Run;

}  // namespace
}  // namespace haloconv::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace haloconv::cpu {

EpilogueLoop EpilogueFor(int64_t target) { HALOCONV_RETURN_TABLE_OF_TARGET(); }

}  // namespace haloconv::cpu
#endif
