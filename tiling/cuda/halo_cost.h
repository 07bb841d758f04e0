// The halo kernel's time on a Hopper GPU, without packing or copies.
#ifndef HALOCONV_TILING_CUDA_HALO_COST_H_
#define HALOCONV_TILING_CUDA_HALO_COST_H_

#include <cstdint>

#include "tiling/cuda/halo_geometry.h"
#include "tiling/tiler.h"

namespace haloconv::cuda {

class HaloCostModel {
 public:
  explicit HaloCostModel(const TilerQuery& query);

  // In microseconds. `box` is the staged box, and `slabs` counts those of all phases.
  double Estimate(const Tiling& tiling, const Extent& box, int64_t slabs, int64_t items) const;

  // No estimate is lower: for any tiling of a variant, or any rings of a tiling.
  double LowerBound(const HaloVariant& variant) const;
  double LowerBound(const Tiling& tiling, int64_t items, int64_t splits) const;

 private:
  // Passes over the filter that the busiest block makes.
  double Passes(const Tiling& tiling, int64_t items, int64_t workers) const;
  // wgmma instructions for one tile in one pass.
  double Instructions(int fold) const { return instructions_ / fold; }

  const LoweredConv& conv_;
  Format format_;
  int64_t processors_;
  bool vector_stores_;
  bool pixel_vectors_;
  // Of an average phase.
  double taps_;
  double instructions_;
  double memory_microseconds_;
};

}  // namespace haloconv::cuda

#endif  // HALOCONV_TILING_CUDA_HALO_COST_H_
