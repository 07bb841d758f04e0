// Checks the steps around a convolution, and works out their sizes.
#ifndef HALOCONV_TILING_STEP_RULES_H_
#define HALOCONV_TILING_STEP_RULES_H_

#include "tiling/shape_rules.h"
#include "tiling/steps.h"

namespace haloconv {

bool HasSteps(const ConvProblem& problem);

struct SteppedShape {
  // The input's own shape, and those of the other tensors that a prologue reads or writes.
  Dims InputShape() const;
  Dims PreparedShape(int64_t channels) const;
  Dims FramesShape(int64_t frames) const;

  // Its source is upsampled and joined, and has no memory. Cached frames count as its padding.
  ConvShape conv;
  Steps steps;
};

// Also takes a problem that has none.
absl::StatusOr<SteppedShape> ResolveSteps(const ConvProblem& problem);

absl::Status CheckStepDType(DType dtype);

absl::StatusOr<Normalization> ResolveNormalization(const ConvProblem::Normalization& proto,
                                                   int64_t batch, int64_t channels);

}  // namespace haloconv

#endif  // HALOCONV_TILING_STEP_RULES_H_
