#include "ops/conv/reference/host_reference.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace haloconv {

double Activate(const Fusion& fusion, double x) {
  switch (fusion.activation) {
    case Activation::kRelu:
      return x < 0 ? 0 : x;
    case Activation::kClamp:
      return std::clamp<double>(x, fusion.low, fusion.high);
    case Activation::kLeakyRelu:
      return x < 0 ? x * fusion.slope : x;
    case Activation::kSilu:
      return x / (1 + std::exp(-x));
    case Activation::kGelu:
      return x * std::erfc(-x / std::numbers::sqrt2) / 2;
    case Activation::kHardSwish:
      return x * std::clamp(x + 3, 0.0, 6.0) / 6;
    default:
      return x;
  }
}

HostReference::Element HostReference::Compute(int64_t number) const {
  Element element = Reference::Compute(number);
  const Fusion& fusion = shape_.fusion;
  if (!fusion.active) return element;
  const Index at = Locate(number);
  const double bias = shape_.has_bias ? load_.Bias(pointers_.bias, at[1] * shape_.bias.channel) : 0;
  const bool integer_bias = shape_.bias_dtype == DType::kInt32;
  ReferenceSum& sum = element.sum;
  if (integer_bias) sum.value += bias;
  // A sum of integers has no error until it is scaled.
  if (IsByte(shape_.dtype)) sum.squares = fusion.exact ? 0 : sum.value * sum.value;

  double scale = fusion.scale;
  if (fusion.scales) {
    scale *= LoadElement(fusion.scales.dtype, pointers_.fusion.scales,
                         at[1] * fusion.scales.layout.channel);
  }
  sum = {sum.value * scale, sum.squares * scale * scale};
  if (!integer_bias) sum.Add(bias);
  if (fusion.residual) {
    const double residual = LoadElement(fusion.residual.dtype, pointers_.fusion.residual,
                                        Offset(fusion.residual.layout, at));
    sum.Add(fusion.residual_scale * (residual - fusion.residual_zero_point));
  }
  // An activation can make a finite value of an infinite one, with no error at all.
  if (!std::isfinite(sum.squares)) sum.squares = 0;
  sum.value = Activate(fusion, sum.value);
  if (IsFloat(shape_.result_dtype)) return element;

  const auto [least, most] = RangeOf(shape_.result_dtype);
  const double steps = std::isnan(sum.value) ? 0 : sum.value / fusion.result_scale;
  sum.value = std::clamp(steps + fusion.result_zero_point, static_cast<double>(least),
                         static_cast<double>(most));
  sum.squares /= double{fusion.result_scale} * fusion.result_scale;
  return element;
}

void HostReference::Store(const Element& element) const {
  const DType dtype = ResultDType(shape_);
  const int32_t zero_point = shape_.fusion.result_zero_point;
  const double value = element.sum.value;
  StoreElement(dtype, Destination(shape_.pass, pointers_, element.in_bias), element.offset,
               IsFloat(dtype) ? value : std::nearbyint(value - zero_point) + zero_point);
}

}  // namespace haloconv
