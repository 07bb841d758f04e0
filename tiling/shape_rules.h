// Checks a ConvProblem and works out its sizes.
#ifndef HALOCONV_TILING_SHAPE_RULES_H_
#define HALOCONV_TILING_SHAPE_RULES_H_

#include <cstdint>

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

// The output size and leading padding along one axis. Also serves other sliding-window operators.
absl::StatusOr<AxisShape> ResolveAxis(const ConvProblem::Axis& axis,
                                      ConvProblem::Rounding rounding);

// Refuses an invalid problem with the field and the rule.
absl::StatusOr<ConvShape> Resolve(const ConvProblem& problem);

// Shapes and strides at the problem's own rank.
Dims InputShape(const ConvShape& shape);
Dims WeightShape(const ConvShape& shape);
Dims OutputShape(const ConvShape& shape);
Dims BiasShape(const ConvShape& shape);
Dims Strides(const Layout& layout, int rank);

}  // namespace haloconv

#endif  // HALOCONV_TILING_SHAPE_RULES_H_
