// What a thread of the direct kernel and one of the weight-gradient kernel have in common.
#ifndef HALOCONV_OPS_CONV_CPU_SLAB_WORKER_H_
#define HALOCONV_OPS_CONV_CPU_SLAB_WORKER_H_

#include <algorithm>
#include <cstdint>

#include "ops/conv/cpu/staging.h"

namespace haloconv::cpu {

struct SlabWorker {
  SlabWorker(const Job& job, float* memory)
      : job_(job),
        conv_(job.call.conv),
        tiling_(job.tiling),
        pitch_(tiling_.registers.columns),
        slabs_(conv_, tiling_.staged.taps),
        scratch_(conv_, tiling_),
        box_{scratch_.box, scratch_.block_stride},
        tiles_(conv_, tiling_.work),
        ranges_(CeilDiv(conv_.out_channels, tiling_.work.channels)),
        staged_(memory),
        offsets_(reinterpret_cast<int32_t*>(staged_ + scratch_.staged)),
        panel_(staged_ + scratch_.staged + scratch_.offsets),
        bias_(panel_ + scratch_.panel),
        sums_(bias_ + tiling_.work.channels) {}

  const Microkernel* MicrokernelsOf(Rows kind) const {
    return job_.set.microkernels->For(kind, pitch_ / job_.set.lanes);
  }

  // Takes the group and the range of columns from an item's number, and returns the rest of it.
  int64_t TakeColumns(int64_t item) {
    first_column_ = item % ranges_ * tiling_.work.channels;
    columns_ = std::min(tiling_.work.channels, conv_.out_channels - first_column_);
    group_ = item / ranges_ % conv_.groups;
    return item / ranges_ / conv_.groups;
  }

  int64_t ResultChannel(int64_t column) const {
    return group_ * conv_.out_channels + first_column_ + column;
  }

  const Job& job_;
  const LoweredConv& conv_;
  const Tiling& tiling_;
  const int64_t pitch_;
  const Slabs slabs_;
  const Scratch scratch_;
  const SlabBox box_;
  const PixelTiles tiles_;
  const int64_t ranges_;
  float* const staged_;
  int32_t* const offsets_;
  float* const panel_;
  float* const bias_;
  float* const sums_;

  // The work item.
  int64_t group_ = 0;
  int64_t first_column_ = 0;
  int64_t columns_ = 0;
};

}  // namespace haloconv::cpu

#endif  // HALOCONV_OPS_CONV_CPU_SLAB_WORKER_H_
