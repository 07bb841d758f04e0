// Draws number formats and epilogues.
#ifndef HALOCONV_TOOLS_CONFORMANCE_DRAW_FUSION_H_
#define HALOCONV_TOOLS_CONFORMANCE_DRAW_FUSION_H_

#include "tools/conformance/draw.h"

namespace haloconv {

// Gives a forward or transposed problem 8-bit tensors, an epilogue, or both.
void DrawFusion(Random& random, ConvProblem& problem);

}  // namespace haloconv

#endif  // HALOCONV_TOOLS_CONFORMANCE_DRAW_FUSION_H_
