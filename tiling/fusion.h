// What a convolution does around its sum: zero points before it, and the epilogue after it. Plain
// data, also for device code. proto/conv_problem.proto says what each number means.
#ifndef HALOCONV_TILING_FUSION_H_
#define HALOCONV_TILING_FUSION_H_

#include <algorithm>
#include <cstdint>

#include "platform/dtype.h"
#include "tiling/layout.h"

namespace haloconv {

// Numbered like ConvProblem::Epilogue::Activation.
enum class Activation : uint8_t { kNone, kRelu, kClamp, kLeakyRelu, kSilu, kGelu, kHardSwish };

struct OptionalTensor {
  constexpr explicit operator bool() const { return dtype != DType::kUnknown; }

  DType dtype = DType::kUnknown;
  Layout layout;
};

struct Fusion {
  // Whether an int32 bias could make a sum wrap. It is then scaled apart from the sum, or in an
  // exact result added with saturation.
  constexpr bool IsVast(int32_t bias) const { return bias > bias_room || bias < -bias_room; }

  // Otherwise a sum only takes its bias and is rounded to the source's dtype.
  bool active = false;
  // An int32 result that never passes through floating point.
  bool exact = false;

  int32_t source_zero_point = 0;
  int32_t weight_zero_point = 0;
  OptionalTensor weight_zero_points;

  float scale = 1;
  OptionalTensor scales;
  OptionalTensor residual;
  float residual_scale = 1;
  int32_t residual_zero_point = 0;
  Activation activation = Activation::kNone;
  float low = 0;
  float high = 0;
  float slope = 0;
  float result_scale = 1;
  int32_t result_zero_point = 0;
  // What the largest sum leaves of int32's range.
  int32_t bias_room = 0;
};

// The farthest that a value can be from its zero point.
constexpr int64_t Reach(DType dtype, int32_t zero_point) {
  return std::max(zero_point - RangeOf(dtype).least, RangeOf(dtype).most - zero_point);
}

struct FusionPointers {
  const void* weight_zero_points = nullptr;
  const void* scales = nullptr;
  const void* residual = nullptr;
};

}  // namespace haloconv

#endif  // HALOCONV_TILING_FUSION_H_
