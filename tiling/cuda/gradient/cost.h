// The halo weight-gradient kernel's cost model.
#ifndef HALOCONV_TILING_CUDA_GRADIENT_COST_H_
#define HALOCONV_TILING_CUDA_GRADIENT_COST_H_

#include <cstdint>

#include "tiling/cuda/gradient/copies.h"
#include "tiling/cuda/gradient/geometry.h"
#include "tiling/cuda/gradient/schedule.h"
#include "tiling/tiler.h"

namespace haloconv::cuda::gradient {

// What one stage takes of a multiprocessor.
struct StageCost {
  // While `busy` is the fraction of multiprocessors that have a block.
  double Cycles(int64_t stages, double busy) const;

  // In cycles.
  double multiplying;
  double loading;
  double cutting;
  double bytes;
};

// Prices the stages of one item.
class StageModel {
 public:
  StageModel(const LoweredConv& conv, const ItemShape& item);

  StageCost Cost(const Stage& stage) const;

 private:
  bool cuts_;
  // For one pixel of every box.
  double source_cycles_;
  double result_cycles_;
  double source_bytes_;
  double result_bytes_;
  // For a stage of any size.
  double request_cycles_;
  // For one step: of whatever else is slowest, and of shared memory.
  double step_cycles_;
  double shared_cycles_;
  // Of cut boxes: a warpgroup's pauses in a stage, and its own instructions in a step.
  double pause_cycles_ = 0;
  double own_step_cycles_ = 0;
};

class CostModel {
 public:
  // `window` is the largest of `windows`.
  CostModel(const DeviceDescription& device, const Copies& copies, const LoweredConv& window,
            int64_t windows);

  // In microseconds, for `tiles` tiles of pixels in each window.
  double Estimate(const ItemShape& item, const Tiling& tiling, const StageCost& stage,
                  int64_t tiles, const Schedule& schedule) const;

  // Whatever the tile and the schedule.
  double LowerBound(const ItemShape& item) const;

 private:
  double EndCycles(const ItemShape& item, const Schedule& schedule) const;

  LoweredConv conv_;
  double processors_;
  int64_t shared_bytes_;
  // Of the caller's weights.
  bool taps_innermost_;
  // Of the kernel: one for each window and pair of pieces.
  double launches_;
  double microseconds_per_byte_;
  // For one launch.
  double steps_;
  double fixed_microseconds_;
  double source_bytes_;
  double result_bytes_;
};

}  // namespace haloconv::cuda::gradient

#endif  // HALOCONV_TILING_CUDA_GRADIENT_COST_H_
