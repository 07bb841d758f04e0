// The halo weight-gradient kernel's cost model.
#ifndef HALOCONV_TILING_CUDA_GRADIENT_COST_H_
#define HALOCONV_TILING_CUDA_GRADIENT_COST_H_

#include <cstdint>

#include "tiling/cuda/gradient/copies.h"
#include "tiling/cuda/gradient/geometry.h"
#include "tiling/cuda/gradient/schedule.h"
#include "tiling/tiler.h"

namespace haloconv::cuda::gradient {

// What one stage takes of each part of a multiprocessor, in cycles.
struct StageCost {
  StageCost(const ItemShape& item, const Stage& stage);

  // While `busy` is the fraction of multiprocessors that have a block.
  double Cycles(int64_t stages, double busy) const;

  double multiplying;
  double loading;
  double bytes;
};

class CostModel {
 public:
  // `window` is the largest of `windows`.
  CostModel(const DeviceDescription& device, const Copies& copies, const LoweredConv& window,
            int64_t windows);

  // In microseconds, for `tiles` tiles of pixels in each window.
  double Estimate(const ItemShape& item, const Stage& stage, int64_t stages, int64_t tiles,
                  const Schedule& schedule) const;

  // Whatever the tile and the schedule.
  double LowerBound(const ItemShape& item) const;

 private:
  const DeviceDescription& device_;
  LoweredConv conv_;
  int64_t processors_;
  double windows_;
  double steps_;
  // For one window.
  double fixed_microseconds_;
  double operand_bytes_;
};

}  // namespace haloconv::cuda::gradient

#endif  // HALOCONV_TILING_CUDA_GRADIENT_COST_H_
