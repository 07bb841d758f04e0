// Direct convolution, forward or transposed, for any strides and dtype.
//
// A work item is a tile of pixels by a range of output channels. It goes through its sum in steps:
// each stages a few slabs of a few input channels, small enough for the L2 cache, and runs the
// microkernel over them along every row of the tile. Staging absorbs layout, dtype, stride and
// padding, so the microkernel has no borders and no branches. The last step's sums go to the result
// while they are still in the L1 cache.
#if defined(HALOCONV_OPS_CONV_CPU_DIRECT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef HALOCONV_OPS_CONV_CPU_DIRECT_INL_H_
#undef HALOCONV_OPS_CONV_CPU_DIRECT_INL_H_
#else
#define HALOCONV_OPS_CONV_CPU_DIRECT_INL_H_
#endif

#include "hwy/highway.h"
#include "ops/conv/cpu/microkernel-inl.h"
#include "ops/conv/cpu/pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace haloconv::cpu::HWY_NAMESPACE {

class DirectWorker {
 public:
  DirectWorker(const Job& job, float* memory)
      : job_(job),
        conv_(job.call.conv),
        tiling_(job.tiling),
        merged_(tiling_.merged_groups > 1),
        slabs_(conv_, tiling_.staged.taps),
        scratch_(conv_, tiling_),
        tiles_(conv_, tiling_.work),
        ranges_(CeilDiv(Columns(conv_, tiling_), tiling_.work.channels)),
        microkernels_(merged_ ? Microkernels<Rows::kDepthwise>(kBlock)
                              : Microkernels<Rows::kPixels>(tiling_.registers.columns)),
        staged_(memory),
        offsets_(reinterpret_cast<int32_t*>(staged_ + scratch_.staged)),
        panel_(staged_ + scratch_.staged + scratch_.offsets),
        bias_(panel_ + scratch_.panel),
        sums_(bias_ + tiling_.work.channels) {}

  int64_t items() const { return tiles_.size() * OuterGroups(conv_, tiling_) * ranges_; }

  void Run(int64_t item) {
    first_column_ = item % ranges_ * tiling_.work.channels;
    columns_ = std::min(tiling_.work.channels, Columns(conv_, tiling_) - first_column_);
    group_ = item / ranges_ % OuterGroups(conv_, tiling_);
    std::fill_n(bias_, tiling_.work.channels, 0.0F);
    if (conv_.has_bias) {
      Fetch(
          {conv_.dtype, job_.call.bias, ResultChannel(0) * conv_.bias_stride, 0, conv_.bias_stride},
          bias_, 0, 1, columns_);
    }

    phase_end_ = 0;
    for (int64_t index = 0; index < conv_.Phases(); ++index) {
      phase_ = conv_.PhaseAt(index);
      tile_ = tiles_.At(item / ranges_ / OuterGroups(conv_, tiling_), phase_);
      step_begin_ = phase_begin_ = phase_end_;
      phase_end_ += phase_[0].taps * phase_[1].taps * phase_[2].taps * conv_.in_channels;
      if (Volume(tile_.size) > 0) RunPhase();
    }
  }

 private:
  int64_t ResultChannel(int64_t column) const {
    return group_ * conv_.out_channels + first_column_ + column;
  }

  void RunPhase() {
    if (phase_begin_ == phase_end_) return RunStep();
    for (channel_ = 0; channel_ < conv_.in_channels; channel_ += tiling_.staged.channels) {
      slabs_.ForEach(phase_, [&](const Slab& slab) HWY_ATTR {
        AddToStep(slab);
        if (slab_count_ == tiling_.staged.slabs) RunStep();
      });
      if (slab_count_ > 0) RunStep();
    }
  }

  void AddToStep(const Slab& slab) {
    const int64_t channels = std::min(tiling_.staged.channels, conv_.in_channels - channel_);
    const int64_t base = slab_count_ * scratch_.slab_stride;
    StageSlab(job_.call, slabs_, slab, scratch_, tile_,
              merged_ ? first_column_ : group_ * conv_.in_channels + channel_,
              merged_ ? columns_ : channels, staged_ + base);
    ForEachTap(slabs_, slab, scratch_, [&](int64_t shift, const Extent& /*tap*/) HWY_ATTR {
      for (int64_t first = 0; first < channels; first += kBlock) {
        const int64_t count = std::min(kBlock, channels - first);
        std::iota(offsets_ + terms_, offsets_ + terms_ + count,
                  static_cast<int32_t>(base + shift + first / kBlock * scratch_.block_stride));
        terms_ += count;
      }
    });
    step_slabs_[slab_count_++] = slab;
  }

  const float* StepWeights(int64_t column) const {
    const int64_t pitch = tiling_.registers.columns;
    if (job_.shared != nullptr) {
      const int64_t panel =
          group_ * CeilDiv(Columns(conv_, tiling_), pitch) + (first_column_ + column) / pitch;
      return job_.shared + panel * PanelWords(conv_, tiling_) + step_begin_ * pitch;
    }
    float* next = panel_;
    for (int64_t i = 0; i < slab_count_; ++i) {
      next = PackSlab(job_, slabs_, step_slabs_[i], scratch_, group_, first_column_ + column,
                      channel_, next);
    }
    return panel_;
  }

  void RunStep() {
    const int64_t pitch = tiling_.registers.columns;
    const int64_t width = tile_.size[2];
    const int64_t rows = EvenPart(width, tiling_.registers.rows);
    const bool first = step_begin_ == phase_begin_;
    const bool last = step_begin_ + terms_ == phase_end_;
    Product product{.offsets = offsets_, .terms = terms_, .sums = sums_};
    for (int64_t column = 0; column < columns_; column += pitch) {
      const float* block = staged_ + (merged_ ? column / kBlock * scratch_.block_stride : 0);
      product.panel = StepWeights(column);
      product.addend_pitch = first ? 0 : pitch;
      tile_.ForEachRow([&](int64_t sample, int64_t depth, int64_t height) HWY_ATTR {
        float* const row_sums = product.sums;
        product.input = block + StagedRow(scratch_, sample, depth, height);
        for (int64_t done = 0; done < width; done += rows) {
          const int64_t count = std::min(rows, width - done);
          product.addend = first ? bias_ + column : product.sums;
          microkernels_[count - 1](product);
          product.input += count * kBlock;
          product.sums += count * pitch;
        }
        if (!last) return;
        Deliver(
            row_sums, pitch,
            ResultRow(job_.call, phase_, tile_, sample, {depth, height, 0}, ResultChannel(column)),
            width, std::min(pitch, columns_ - column));
        // With a single step, no sums need to be kept.
        if (first) product.sums = row_sums;
      });
    }
    step_begin_ += terms_;
    terms_ = slab_count_ = 0;
  }

  const Job& job_;
  const LoweredConv& conv_;
  const Tiling& tiling_;
  const bool merged_;
  const Slabs slabs_;
  const Scratch scratch_;
  const PixelTiles tiles_;
  const int64_t ranges_;
  const Microkernel* const microkernels_;
  float* const staged_;
  int32_t* const offsets_;
  float* const panel_;
  float* const bias_;
  float* const sums_;

  // The work item.
  int64_t group_ = 0;
  int64_t first_column_ = 0;
  int64_t columns_ = 0;
  // The phase, and its range among a panel's terms.
  Phase phase_;
  PixelTile tile_;
  int64_t phase_begin_ = 0;
  int64_t phase_end_ = 0;
  // The step.
  int64_t channel_ = 0;
  int64_t step_begin_ = 0;
  int64_t terms_ = 0;
  int64_t slab_count_ = 0;
  std::array<Slab, kMaxStagedSlabs> step_slabs_;
};

inline void RunDirect(Job& job, float* scratch) {
  DirectWorker worker(job, scratch);
  for (int64_t item = job.TakeItem(); item < worker.items(); item = job.TakeItem())
    worker.Run(item);
}

}  // namespace haloconv::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
