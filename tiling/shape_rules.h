// Checks a ConvProblem and works out its sizes.
#ifndef HALOCONV_TILING_SHAPE_RULES_H_
#define HALOCONV_TILING_SHAPE_RULES_H_

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "platform/dims.h"
#include "proto/conv_problem.pb.h"
#include "tiling/conv_shape.h"

namespace haloconv {

// Bounds an axis's padded size, a filter's span, a stride and a channel count, so that kernels can
// keep coordinates in 32 bits.
inline constexpr int64_t kMaxAxisSize = int64_t{1} << 30;
// Bounds the product of the strides in a data gradient, which has that many phases.
inline constexpr int64_t kMaxPhases = int64_t{1} << 20;

absl::Status CheckRange(std::string_view name, int64_t value, int64_t least,
                        int64_t most = kMaxAxisSize);

// The output size and leading padding along one axis. Also serves other sliding-window operators.
absl::StatusOr<AxisShape> ResolveAxis(const ConvProblem::Axis& axis,
                                      ConvProblem::Rounding rounding);

// The dtype that a tensor states, if it does.
DType DTypeOr(const TensorSpec& spec, DType otherwise);

// Whether an epilogue can read or write `dtype` beside a source of this type.
absl::Status CheckConvertible(std::string_view name, DType dtype, DType source);

absl::StatusOr<Layout> ResolveLayout(std::string_view name, const TensorSpec& spec,
                                     const Dims& shape, DType dtype);

// Kernels multiply a layout by strides and dilations, even along an axis too short for one step.
absl::Status CheckTapSteps(const ConvShape& shape, const Layout& layout);

// Refuses an invalid problem with the field and the rule. For one with steps, see
// SteppedShape::conv.
absl::StatusOr<ConvShape> Resolve(const ConvProblem& problem);

// Shapes and strides at the problem's own rank.
Dims InputShape(const ConvShape& shape);
Dims WeightShape(const ConvShape& shape);
Dims OutputShape(const ConvShape& shape);
// The output's, or for a data gradient the input's.
Dims ResultShape(const ConvShape& shape);
Dims BiasShape(const ConvShape& shape);
Dims Strides(const Layout& layout, int rank);

}  // namespace haloconv

#endif  // HALOCONV_TILING_SHAPE_RULES_H_
