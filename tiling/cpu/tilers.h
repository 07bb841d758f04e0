// The tilers of the CPU kernels.
#ifndef HALOCONV_TILING_CPU_TILERS_H_
#define HALOCONV_TILING_CPU_TILERS_H_

#include "tiling/tiler.h"

namespace haloconv::cpu {

extern const Tiler kDirectTiler;
extern const Tiler kDirectPairsTiler;
extern const Tiler kDirectQuadsTiler;
extern const Tiler kDirectShortsTiler;
extern const Tiler kWinogradTiler;
extern const Tiler kWinogradWeightGradientTiler;
extern const Tiler kSlidingTiler;
extern const Tiler kSlidingWeightGradientTiler;
extern const Tiler kWeightGradientTiler;

}  // namespace haloconv::cpu

#endif  // HALOCONV_TILING_CPU_TILERS_H_
