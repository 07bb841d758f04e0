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

  // `next` is the item that this worker will take after it, if it is below items().
  void Run(int64_t item, int64_t next) {
    next_item_ = next;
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
      slabs_left_ = slabs_.Count(phase_);
      slabs_.ForEach(phase_, [&](const Slab& slab) HWY_ATTR {
        --slabs_left_;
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
    for (int64_t row = 0; row < slab.taps[0] * slab.taps[1]; ++row, ++tap_row_count_) {
      if (tap_row_count_ >= std::ssize(tap_rows_)) continue;
      const auto reach = [&](int i, int64_t tap) {
        return slab.in_offset[i] + tap * slabs_.pitch()[i] * conv_.axes[i].in_stride;
      };
      tap_rows_[tap_row_count_] = {terms_ + row * slab.taps[2] * channels,
                                   reach(0, row / slab.taps[1]), reach(1, row % slab.taps[1])};
    }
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

  // What the next chunk of channels will stage, or else the next item.
  Prefetcher PrefetchNextSource(int64_t turns) const {
    const int64_t chunk = tiling_.staged.channels;
    if (const int64_t channel = channel_ + chunk; channel < conv_.in_channels) {
      return PrefetchSource(job_.call, phase_, tile_, group_ * conv_.in_channels + channel,
                            std::min(chunk, conv_.in_channels - channel), turns);
    }
    if (next_item_ >= items()) return {};
    const int64_t groups = OuterGroups(conv_, tiling_);
    const int64_t first = merged_ ? next_item_ % ranges_ * tiling_.work.channels
                                  : next_item_ / ranges_ % groups * conv_.in_channels;
    return PrefetchSource(
        job_.call, phase_, tiles_.At(next_item_ / ranges_ / groups, phase_), first,
        merged_ ? std::min(tiling_.work.channels, conv_.groups - first) : chunk, turns);
  }

  // The step's terms without the rows of taps at either end that read only padding for an output
  // row.
  std::pair<int64_t, int64_t> UsefulTerms(int64_t depth, int64_t height) const {
    const auto useful = [&](int64_t index) {
      const int64_t z =
          (tile_.origin[0] + depth) * conv_.axes[0].in_stride + tap_rows_[index].depth;
      const int64_t y =
          (tile_.origin[1] + height) * conv_.axes[1].in_stride + tap_rows_[index].height;
      return z >= 0 && z < conv_.axes[0].in_size && y >= 0 && y < conv_.axes[1].in_size;
    };
    if (tap_row_count_ > std::ssize(tap_rows_)) return {0, terms_};
    int64_t first = 0;
    int64_t end = tap_row_count_;
    while (first < end && !useful(first)) ++first;
    while (first < end && !useful(end - 1)) --end;
    const auto term = [&](int64_t index) {
      return index < tap_row_count_ ? tap_rows_[index].first_term : terms_;
    };
    return {term(first), term(end)};
  }

  void RunStep() {
    const int64_t pitch = tiling_.registers.columns;
    const int64_t width = tile_.size[2];
    const int64_t rows = EvenPart(width, tiling_.registers.rows);
    const bool first = step_begin_ == phase_begin_;
    const bool last = step_begin_ + terms_ == phase_end_;
    const int64_t calls = tile_.samples * tile_.size[0] * tile_.size[1] * CeilDiv(width, rows) *
                          CeilDiv(columns_, pitch);
    Prefetcher source = terms_ > 0 && slabs_left_ == 0 ? PrefetchNextSource(calls) : Prefetcher();
    // Long bursts between short microkernels would only wait for memory earlier.
    if (source.lines_per_turn() > terms_ / 2) source = {};
    Product product{.addend_pitch = first ? 0 : pitch, .sums = sums_};
    for (int64_t column = 0; column < columns_; column += pitch) {
      const float* block = staged_ + (merged_ ? column / kBlock * scratch_.block_stride : 0);
      const float* panel = StepWeights(column);
      tile_.ForEachRow([&](int64_t sample, int64_t depth, int64_t height) HWY_ATTR {
        float* const row_sums = product.sums;
        const auto [begin, end] = UsefulTerms(depth, height);
        product.input = block + StagedRow(scratch_, sample, depth, height);
        product.offsets = offsets_ + begin;
        product.panel = panel + begin * pitch;
        product.terms = end - begin;
        for (int64_t done = 0; done < width; done += rows) {
          const int64_t count = std::min(rows, width - done);
          product.addend = first ? bias_ + column : product.sums;
          source.Advance();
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
    terms_ = slab_count_ = tap_row_count_ = 0;
  }

  // Where a row of taps reads for the phase's first output.
  struct TapRow {
    int64_t first_term;
    int64_t depth;
    int64_t height;
  };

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
  int64_t next_item_ = 0;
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
  // Of this chunk of channels.
  int64_t slabs_left_ = 0;
  // A step with more rows than this holds skips none.
  int64_t tap_row_count_ = 0;
  std::array<TapRow, 64> tap_rows_;
  std::array<Slab, kMaxStagedSlabs> step_slabs_;
};

inline void RunDirect(Job& job, float* scratch) {
  DirectWorker worker(job, scratch);
  for (int64_t item = job.TakeItem(); item < worker.items();) {
    // Taking an item early lets its source be prefetched, but near the end it would unbalance the
    // threads.
    const bool early = item + 3 * job.tiling.work.workers < worker.items();
    const int64_t next = early ? job.TakeItem() : worker.items();
    worker.Run(item, next);
    item = early ? next : job.TakeItem();
  }
}

}  // namespace haloconv::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
