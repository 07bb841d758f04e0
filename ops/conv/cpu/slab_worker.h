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
        feed_(FeedOf(conv_, tiling_)),
        slabs_(conv_, tiling_.staged.taps),
        scratch_(conv_, tiling_),
        box_{scratch_.box, scratch_.block_stride},
        tiles_(conv_, tiling_.work),
        ranges_(CeilDiv(conv_.out_channels, tiling_.work.channels)),
        staged_(memory),
        offsets_(reinterpret_cast<int32_t*>(staged_ + scratch_.staged)),
        panel_(staged_ + scratch_.staged + scratch_.offsets),
        bias_(panel_ + scratch_.panel),
        sums_(bias_ + tiling_.work.channels),
        tap_strides_(conv_.source.space),
        sample_stride_(conv_.source.outer) {
    if (feed_ == Feed::kSpan) {
      const Extent span = SpanOf(conv_, tiling_.work.pixels);
      tap_strides_ = DenseStrides(span, conv_.in_channels);
      sample_stride_ = span[0] * tap_strides_[0];
    }
    strides_ = Strided(conv_, tap_strides_);
    if (feed_ == Feed::kSlabs) {
      strides_ = box_.Strides();
      sample_stride_ = box_.Row(1, 0, 0);
    }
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

  void StageSpan(const Phase& phase, const PixelTile& tile) const {
    const SourceBox box(conv_, phase, tile);
    if (box.padded) std::fill_n(staged_, tile.samples * sample_stride_, 0.0F);
    float* inside = staged_ + Dot(box.first, tap_strides_) - Dot(box.start, tap_strides_);
    for (int64_t sample = 0; sample < tile.samples; ++sample) {
      StageBox(job_, box, tile.first_sample + sample, group_ * conv_.in_channels, conv_.in_channels,
               tap_strides_, inside + sample * sample_stride_);
    }
  }

  const Job& job_;
  const LoweredConv& conv_;
  const Tiling& tiling_;
  const int64_t pitch_;
  const Feed feed_;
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
  // Of the microkernel's input: between the source's pixels, between results, and between samples.
  Extent tap_strides_;
  Extent strides_;
  int64_t sample_stride_;

  // The work item.
  int64_t group_ = 0;
  int64_t first_column_ = 0;
  int64_t columns_ = 0;
};

}  // namespace haloconv::cpu

#endif  // HALOCONV_OPS_CONV_CPU_SLAB_WORKER_H_
