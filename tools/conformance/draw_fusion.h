// Draws number formats, epilogues and steps.
#ifndef HALOCONV_TOOLS_CONFORMANCE_DRAW_FUSION_H_
#define HALOCONV_TOOLS_CONFORMANCE_DRAW_FUSION_H_

#include "tools/conformance/draw.h"

namespace haloconv {

// Gives a forward or transposed problem 8-bit tensors, an epilogue, or both.
void DrawFusion(Random& random, ConvProblem& problem);

// Gives such a problem of floats some of a prologue, and perhaps statistics. All lie channels-last.
void DrawSteps(Random& random, ConvProblem& problem);

}  // namespace haloconv

#endif  // HALOCONV_TOOLS_CONFORMANCE_DRAW_FUSION_H_
