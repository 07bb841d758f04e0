// Checks a ConvProblem's zero points and epilogue. Part of Resolve.
#ifndef HALOCONV_TILING_FUSION_RULES_H_
#define HALOCONV_TILING_FUSION_RULES_H_

#include "absl/status/status.h"
#include "proto/conv_problem.pb.h"
#include "tiling/conv_shape.h"

namespace haloconv {

// Sets shape.fusion, given all else.
absl::Status ResolveFusion(const ConvProblem& problem, ConvShape& shape);

}  // namespace haloconv

#endif  // HALOCONV_TILING_FUSION_RULES_H_
