// Rules, choices and costs that the two Winograd tilers share.
#ifndef HALOCONV_TILING_CPU_WINOGRAD_RULES_H_
#define HALOCONV_TILING_CPU_WINOGRAD_RULES_H_

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "tiling/cpu/blocking.h"
#include "tiling/cpu/winograd_geometry.h"

namespace haloconv::cpu {

// The rules for transform_tile and staged.taps, and for work.pixels beside them.
absl::Status ValidateTransforms(const LoweredConv& conv, const Tiling& tiling);

// How much the transforms magnify the rounding errors of the products' sums.
double ErrorGain(const LoweredConv& conv, const Tiling& tiling);

// Whether valid transforms keep the contract, if a point's sum has `blocks` blocks of `terms`
// terms.
bool IsAccurate(const LoweredConv& conv, const Tiling& tiling, double terms, double blocks);

Extent TransformGrid(const LoweredConv& conv, const Tiling& tiling);

// The problem as one choice of transforms sees it.
struct Transformed {
  Transformed(const LoweredConv& conv, const Tiling& transforms);

  // Sets work.batch and work.pixels to about `most` tiles, in whole rows if those are short.
  void ChooseTiles(int64_t most, Tiling& chosen) const;
  int64_t CountBoxes(const Tiling& chosen) const;

  // Of one transform of one vector of channels.
  double TransformCycles() const;

  Tiling tiling;
  int64_t images = 0;
  // Of an image.
  Extent tiles = {};
  double passes = 0;
  double points = 0;
  // Slabs by input channels.
  double terms = 0;
  double all_tiles = 0;
};

// Calls add(problem, candidates), which returns its fewest cycles, for each choice of transforms
// that could win.
std::vector<Candidate> EnumerateTransforms(
    const TilerQuery& query,
    absl::FunctionRef<double(const Transformed&, std::vector<Candidate>&)> add);

}  // namespace haloconv::cpu

#endif  // HALOCONV_TILING_CPU_WINOGRAD_RULES_H_
