// Direct convolution, forward or transposed, for any strides and dtype.
//
// A work item is a tile of pixels by a range of output channels. It goes through its sum in steps:
// each stages a few slabs of a few input channels, small enough for the L2 cache, and runs the
// microkernel over them along every row of the tile. Staging absorbs layout, dtype, stride and
// padding, so the microkernel has no borders and no branches. See Feed for the inputs that need no
// slabs. The last step's sums go straight to the result, unless they have an epilogue.
//
// Bytes are multiplied four at a time where the processor can. Other x86 ones take pairs of int16.
// Elsewhere they are staged as fp32, in steps short enough to be exact, which are added up as
// int32.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <tuple>
#include <utility>

#include "ops/conv/cpu/finisher.h"
#include "ops/conv/cpu/kernels.h"
#include "ops/conv/cpu/pack.h"
#include "ops/conv/cpu/slab_worker.h"

namespace haloconv::cpu {
namespace {

class DirectWorker : SlabWorker {
 public:
  DirectWorker(const Job& job, float* memory, bool repairing)
      : SlabWorker(job, memory),
        repairing_(repairing),
        along_batch_(feed_ != Feed::kSlabs && tiling_.work.pixels[2] == 1),
        pointwise_(!along_batch_ && IsPointwise(conv_)),
        padding_(std::bit_cast<float>(job.PaddingBits())),
        finisher_(job, IsByte(job.unpacked->dtype) ? Sums::kIntegers : Sums::kFloats) {}

  int64_t items() const { return tiles_.size() * conv_.groups * ranges_; }

  // `next` is the item that this worker will take after it, if it is below items().
  void Run(int64_t item, int64_t next) {
    next_item_ = next;
    const int64_t tile = TakeColumns(item);
    FetchBias(job_, ResultChannel(0), columns_, bias_);
    phase_end_ = 0;
    for (int64_t index = 0; index < conv_.Phases(); ++index) {
      phase_ = conv_.PhaseAt(index);
      tile_ = tiles_.At(tile, phase_);
      step_begin_ = phase_begin_ = phase_end_;
      phase_end_ += phase_[0].taps * phase_[1].taps * phase_[2].taps * conv_.in_channels;
      if (Volume(tile_.size) > 0 && (!repairing_ || !TileIsFinite())) RunPhase();
    }
  }

 private:
  bool TileIsFinite() {
    bool finite = true;
    tile_.ForEachRow([&](int64_t sample, int64_t depth, int64_t height) {
      job_.Fetch(ResultRow(job_, phase_, tile_, sample, {depth, height, 0}, ResultChannel(0)),
                 sums_, columns_, tile_.size[2], columns_);
      finite = finite && std::all_of(sums_, sums_ + tile_.size[2] * columns_,
                                     [](float value) { return std::isfinite(value); });
    });
    return finite;
  }

  void KeepFiniteResults(TensorMatrix results, int64_t rows, int64_t columns, float* sums) const {
    std::array<float, kMaxVectors * kBlock> kept;
    for (int64_t row = 0; row < rows; ++row, sums += pitch_, results.offset += results.row_stride) {
      job_.Fetch(results, kept.data(), 0, 1, columns);
      for (int64_t i = 0; i < columns; ++i) sums[i] = std::isfinite(kept[i]) ? kept[i] : sums[i];
    }
  }

  int64_t ChunkChannels() const {
    return std::min(tiling_.staged.channels, conv_.in_channels - channel_);
  }

  void RunPhase() {
    if (phase_begin_ == phase_end_) return RunStep();
    if (feed_ == Feed::kSpan) StageSpan(phase_, tile_);
    for (channel_ = 0; channel_ < conv_.in_channels; channel_ += tiling_.staged.channels) {
      slabs_left_ = slabs_.Count(phase_);
      slabs_.ForEach(phase_, [&](const Slab& slab) {
        --slabs_left_;
        AddToStep(slab);
        if (slab_count_ == tiling_.staged.slabs) RunStep();
      });
      if (slab_count_ > 0) RunStep();
    }
  }

  void AddToStep(const Slab& slab) {
    const int64_t channels = ChunkChannels();
    step_slabs_[slab_count_++] = slab;
    if (feed_ != Feed::kSlabs) {
      const int64_t base = Dot(slab.in_offset, tap_strides_) - PhaseOffset() + channel_;
      ForEachTap(slabs_, slab, strides_, [&](int64_t shift, const Extent& /*tap*/) {
        std::iota(offsets_ + terms_, offsets_ + terms_ + channels,
                  static_cast<int32_t>(base + shift));
        terms_ += channels;
      });
      return;
    }
    const int64_t base = (slab_count_ - 1) * scratch_.slab_stride;
    StageSlab(job_, slabs_, slab, box_, tile_, group_ * conv_.in_channels + channel_, channels,
              staged_ + base);
    for (int64_t row = 0; row < slab.taps[0] * slab.taps[1]; ++row, ++tap_row_count_) {
      if (tap_row_count_ >= std::ssize(tap_rows_)) continue;
      const auto reach = [&](int i, int64_t tap) {
        return slab.in_offset[i] + tap * slabs_.pitch()[i] * conv_.axes[i].in_stride;
      };
      tap_rows_[tap_row_count_] = {terms_ + row * slab.taps[2] * channels,
                                   reach(0, row / slab.taps[1]), reach(1, row % slab.taps[1])};
    }
    ForEachTap(slabs_, slab, strides_, [&](int64_t shift, const Extent& /*tap*/) {
      for (int64_t first = 0; first < channels; first += kBlock) {
        const int64_t count = std::min(kBlock, channels - first);
        std::iota(offsets_ + terms_, offsets_ + terms_ + count,
                  static_cast<int32_t>(base + shift + first / kBlock * scratch_.block_stride));
        terms_ += count;
      }
    });
  }

  int64_t PhaseOffset() const {
    return Dot({phase_[0].in_offset, phase_[1].in_offset, phase_[2].in_offset}, tap_strides_);
  }

  // Where the tile's first result finds the input that the offsets count from.
  const float* TileInput() const {
    if (feed_ != Feed::kInPlace) return staged_;
    return static_cast<const float*>(job_.call.source) + tile_.first_sample * sample_stride_ +
           Dot(tile_.origin, strides_) + PhaseOffset() + group_ * conv_.in_channels;
  }

  const float* StepWeights(int64_t column) const {
    if (job_.shared != nullptr) {
      const int64_t panel =
          group_ * CeilDiv(conv_.out_channels, pitch_) + (first_column_ + column) / pitch_;
      return job_.shared + panel * PanelWords(conv_, tiling_) + step_begin_ * pitch_;
    }
    float* next = panel_;
    for (int64_t i = 0; i < slab_count_; ++i) {
      next = PackSlab(job_, slabs_, step_slabs_[i], group_, first_column_ + column, channel_,
                      ChunkChannels(), next);
    }
    return panel_;
  }

  // What the next chunk of channels will stage, or else the next item.
  Prefetcher PrefetchNextSource(int64_t turns) const {
    const int64_t chunk = tiling_.staged.channels;
    const auto prefetch = [&](const PixelTile& tile, int64_t first, int64_t count) {
      if (!job_.GathersBytes()) return PrefetchSource(job_.call, phase_, tile, first, count, turns);
      LoweredCall bytes = job_.call;
      bytes.conv.dtype = job_.unpacked->dtype;
      std::tie(first, count) = job_.WordChannels(first, count);
      return PrefetchSource(bytes, phase_, tile, first, count, turns);
    };
    if (const int64_t channel = channel_ + chunk; channel < conv_.in_channels) {
      return prefetch(tile_, group_ * conv_.in_channels + channel,
                      std::min(chunk, conv_.in_channels - channel));
    }
    if (next_item_ >= items()) return {};
    return prefetch(tiles_.At(next_item_ / ranges_ / conv_.groups, phase_),
                    next_item_ / ranges_ % conv_.groups * conv_.in_channels, chunk);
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
    if (feed_ != Feed::kSlabs || HasExcess() || tap_row_count_ > std::ssize(tap_rows_))
      return {0, terms_};
    int64_t first = 0;
    int64_t end = tap_row_count_;
    while (first < end && !useful(first)) ++first;
    while (first < end && !useful(end - 1)) --end;
    const auto term = [&](int64_t index) {
      return index < tap_row_count_ ? tap_rows_[index].first_term : terms_;
    };
    return {term(first), term(end)};
  }

  // Quads keep their zero point, so each sum is too large by what padding alone would give.
  bool HasExcess() const { return std::bit_cast<uint32_t>(padding_) != 0; }

  void AddExcess(const float* panel, Microkernel one_row, bool first, float* excess) const {
    static constexpr std::array<int32_t, kMostQuadTerms> kSameInput = {};
    one_row({.input = &padding_,
             .offsets = kSameInput.data(),
             .panel = panel,
             .panel_pitch = pitch_,
             .terms = terms_,
             .addend = first ? kZeros.data() : excess,
             .sums = excess,
             .ahead = panel});
  }

  // The tile with rows as long as its layouts allow.
  PixelTile JoinRows() const {
    PixelTile rows = tile_;
    // An image one result wide has its samples for a row.
    if (along_batch_) std::swap(rows.samples, rows.size[2]);
    if (!pointwise_) return rows;
    const auto join = [&](int64_t& count, int64_t input_stride, auto stride_in) {
      const auto continues = [&](const Layout& layout) {
        return stride_in(layout) == rows.size[2] * layout.space[2];
      };
      const bool follows = input_stride == rows.size[2] * strides_[2] && continues(conv_.result) &&
                           continues(conv_.fusion.residual.layout);
      if (follows) rows.size[2] *= std::exchange(count, 1);
      return count == 1;
    };
    if (join(rows.size[1], strides_[1], [](const Layout& layout) { return layout.space[1]; }) &&
        join(rows.size[0], strides_[0], [](const Layout& layout) { return layout.space[0]; })) {
      join(rows.samples, sample_stride_, [](const Layout& layout) { return layout.outer; });
    }
    return rows;
  }

  void RunStep() {
    const PixelTile rows_of = JoinRows();
    const int64_t width = rows_of.size[2];
    const int64_t rows = EvenPart(width, tiling_.registers.rows);
    const bool first = step_begin_ == phase_begin_;
    const bool last = step_begin_ + terms_ == phase_end_;
    const int64_t block_calls =
        rows_of.samples * rows_of.size[0] * rows_of.size[1] * CeilDiv(width, rows);
    const int64_t calls = block_calls * CeilDiv(columns_, pitch_);
    Prefetcher source = terms_ > 0 && slabs_left_ == 0 ? PrefetchNextSource(calls) : Prefetcher();
    // Long bursts between short microkernels would only wait for memory earlier.
    if (source.lines_per_turn() > terms_ / 2) source = {};
    Product product{.step = along_batch_ ? sample_stride_ : strides_[2],
                    .panel_pitch = pitch_,
                    .addend_pitch = first ? 0 : pitch_,
                    .integer_sums = IsByte(conv_.dtype)};
    const float* const input = TileInput();
    float* sums = sums_;
    for (int64_t column = 0; column < columns_; column += pitch_) {
      const float* panel = StepWeights(column);
      const int64_t columns = std::min(pitch_, columns_ - column);
      const Microkernel* microkernels = job_.MicrokernelsFor(
          feed_ == Feed::kSlabs ? Rows::kStagedPixels : Rows::kSourcePixels, columns);
      if (HasExcess()) AddExcess(panel, microkernels[0], first, bias_ + column);
      const float* const start = conv_.fusion.active ? kZeros.data() : bias_ + column;
      const auto* const excess =
          HasExcess() ? reinterpret_cast<const int32_t*>(bias_ + column) : nullptr;
      const bool stores = last && !repairing_ && job_.ResultHoldsVectors() &&
                          (columns % job_.set.lanes == 0 || job_.set.lanes == kBlock);
      product.last_lanes = stores ? (columns - 1) % job_.set.lanes + 1 : kBlock;
      Prefetcher result;
      // The processor foresees a microkernel's stores to whole rows of channels.
      if (last && conv_.Phases() == 1 && (!stores || ranges_ > 1)) {
        result = PrefetchResults(job_, tile_, ResultChannel(column), columns, block_calls);
        result.Lead(2.0 / static_cast<double>(block_calls));
      }
      product.stream = stores && job_.Streams(ResultChannel(column) | columns);
      rows_of.ForEachRow([&](int64_t sample, int64_t depth, int64_t height) {
        ResultRun run(conv_, phase_, tile_, sample, {depth, height, 0}, ResultChannel(column));
        run.along_batch = along_batch_;
        const TensorMatrix results = run.In(job_.call);
        const auto [begin, end] = UsefulTerms(depth, height);
        product.input = input + sample * sample_stride_ + Dot({depth, height, 0}, strides_);
        product.offsets = offsets_ + begin;
        product.panel = panel + begin * pitch_;
        product.terms = end - begin;
        product.PrefetchWithinPanel(columns);
        product.sums = stores ? results.Floats() : sums;
        product.sums_pitch = stores ? results.row_stride : pitch_;
        for (int64_t done = 0; done < width; done += rows) {
          product.addend = first ? start : sums + done * pitch_;
          source.Advance();
          result.Advance();
          microkernels[std::min(rows, width - done) - 1](product);
          product.input += rows * product.step;
          product.sums += rows * product.sums_pitch;
        }
        if (last && !stores) {
          if (repairing_) KeepFiniteResults(results, width, columns, sums);
          finisher_.Run(sums, pitch_, run, width, columns, excess);
        }
        // With a single step, no sums need to be kept.
        if (!first || !last) sums += width * pitch_;
      });
    }
    step_begin_ += terms_;
    terms_ = slab_count_ = tap_row_count_ = 0;
  }

  // Where a row of taps reads for the phase's first output.
  struct RowOfTaps {
    int64_t first_term;
    int64_t depth;
    int64_t height;
  };

  const bool repairing_;
  const bool along_batch_;
  const bool pointwise_;
  const float padding_;
  Finisher finisher_;

  int64_t next_item_ = 0;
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
  std::array<RowOfTaps, 64> tap_rows_;
  std::array<Slab, kMaxStagedSlabs> step_slabs_;
};

void Run(Job& job, float* scratch, bool repairing) {
  DirectWorker worker(job, scratch, repairing);
  job.ForEachItem(worker.items(), [&](int64_t item, int64_t next) { worker.Run(item, next); });
}

}  // namespace

void RunDirect(Job& job, float* scratch) { Run(job, scratch, false); }

void ReplaceNonFinite(Job& job, float* scratch) { Run(job, scratch, true); }

}  // namespace haloconv::cpu
