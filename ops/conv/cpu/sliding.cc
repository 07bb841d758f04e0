// Sliding windows, in all three passes, for layers with too few channels in a group for a matrix
// product: depthwise layers, narrow groups, and layers that end in a few channels.
//
// A work item is a tile of pixels by a range of channels. Each of its rows goes through
// SlidingRows or, in depthwise layers with few taps, TapLists. Channels-last fp32 and bf16 are read
// and written where they lie, and padding is skipped rather than stored. Other tensors pass through
// scratch memory.
#include <algorithm>

#include "ops/conv/cpu/finisher.h"
#include "ops/conv/cpu/kernels.h"
#include "ops/conv/cpu/pack.h"
#include "ops/conv/cpu/sliding_rows.h"
#include "ops/conv/cpu/staging.h"
#include "ops/conv/cpu/tap_lists.h"

namespace haloconv::cpu {
namespace {

// Within its group.
int64_t FirstChannel(const Job& job, const SlidingGeometry& geometry, int64_t column) {
  const int64_t width = job.tiling.registers.columns;
  return ColumnStart(column * width, width, geometry.channels);
}

// Calls visit(weights, rows, columns, offset in the column) for each vector of a column.
template <class Visit>
void ForEachWeightVector(const Job& job, const SlidingGeometry& geometry, int64_t index,
                         Visit visit) {
  const LoweredConv& conv = job.call.conv;
  const Slabs slabs(conv, job.tiling.staged.taps);
  const int64_t lanes = geometry.lanes;
  const int64_t channel = FirstChannel(job, geometry, index % geometry.columns);
  const int64_t group =
      geometry.across_lanes ? index / geometry.columns : channel / conv.out_channels;
  const int64_t groups = std::min(lanes, geometry.channels) / conv.out_channels;
  int64_t offset = 0;
  for (int64_t phase = 0; phase < conv.Phases(); ++phase) {
    slabs.ForEach(conv.PhaseAt(phase), [&](const Slab& slab) {
      for (int64_t repeat = 0; repeat < geometry.repeats; ++repeat) {
        ForEachTap(slabs, slab, {}, [&](int64_t /*shift*/, const Extent& tap) {
          if (geometry.across_lanes) {
            visit(WeightBlock(job.call, group, channel, repeat * lanes, tap),
                  std::min(lanes, conv.in_channels - repeat * lanes), 1, offset);
          } else {
            TensorMatrix weights = WeightBlock(job.call, group, 0, repeat, tap);
            weights.row_stride = conv.weights.group;
            visit(weights, groups, conv.out_channels, offset);
          }
          offset += lanes;
        });
      }
    });
  }
}

class SlidingWorker {
 public:
  SlidingWorker(const Job& job, float* memory)
      : job_(job),
        conv_(job.call.conv),
        tiling_(job.tiling),
        gradient_(conv_.pass == Pass::kWeightGradient),
        geometry_(conv_, tiling_),
        scratch_(conv_, tiling_, geometry_),
        slabs_(conv_, tiling_.staged.taps),
        tiles_(conv_, tiling_.work),
        strides_(geometry_.source_in_place
                     ? conv_.source.space
                     : DenseStrides(SlidingGeometry::Box(conv_, tiling_.work.pixels),
                                    geometry_.source_pitch)),
        in_steps_(SumsInSteps(conv_)),
        finisher_(job, in_steps_             ? Sums::kIntegers
                       : IsByte(conv_.dtype) ? Sums::kWholeFloats
                                             : Sums::kFloats),
        bias_(memory + 2 * scratch_.tap_rows + scratch_.masks),
        results_(bias_ + scratch_.bias),
        totals_(results_ + scratch_.rows),
        staged_(totals_ + scratch_.totals),
        sliding_(job, geometry_, scratch_, slabs_, strides_, memory, totals_) {
    // Lanes past the last channel join the sum.
    if (geometry_.across_lanes && conv_.in_channels % geometry_.lanes != 0) {
      std::fill_n(staged_, scratch_.staged, 0.0F);
    }
  }

  int64_t items() const {
    return geometry_.groups * geometry_.ranges *
           (gradient_ ? tiling_.work.reduction_splits : tiles_.size());
  }

  void Run(int64_t item) {
    const int64_t range = item % geometry_.ranges;
    const int64_t width = tiling_.registers.columns;
    first_channel_ = range * tiling_.work.channels;
    channels_ =
        range + 1 == geometry_.ranges ? geometry_.channels - first_channel_ : tiling_.work.channels;
    group_ = item / geometry_.ranges % geometry_.groups;
    const int64_t part = item / geometry_.ranges / geometry_.groups;
    weights_ = job_.shared +
               (group_ * geometry_.columns + first_channel_ / width) * geometry_.column_words;
    if (!gradient_) {
      FetchBias(job_, ResultChannel(), channels_, bias_);
      return RunTile(part);
    }
    weights_ += part * geometry_.PackedWords();
    std::fill_n(weights_, CeilDiv(channels_, width) * geometry_.column_words, 0.0F);
    const int64_t splits = tiling_.work.reduction_splits;
    const int64_t end = tiles_.size() * (part + 1) / splits;
    for (int64_t tile = tiles_.size() * part / splits; tile < end; ++tile) RunTile(tile);
  }

 private:
  int64_t ResultChannel() const { return group_ * geometry_.channels + first_channel_; }
  int64_t SourceChannel() const {
    return geometry_.across_lanes ? group_ * conv_.in_channels : first_channel_;
  }

  int64_t SourceChannels() const { return geometry_.across_lanes ? conv_.in_channels : channels_; }

  void RunTile(int64_t index) {
    int64_t weights = 0;
    for (int64_t phase = 0; phase < conv_.Phases(); ++phase) {
      phase_ = conv_.PhaseAt(phase);
      tile_ = tiles_.At(index, phase_);
      weights = geometry_.lists_taps
                    ? lists_.Begin(conv_, slabs_, phase_, tile_, strides_, weights, geometry_.lanes)
                    : sliding_.Begin(phase_, tile_, weights);
      if (Volume(tile_.size) == 0) continue;
      if (phase == 0 && !geometry_.lists_taps) {
        sliding_.StartPrefetching(SourceChannel(), SourceChannels(), ResultChannel(), channels_);
      }
      for (int64_t sample = 0; sample < tile_.samples; ++sample) {
        const void* input = Input(tile_.first_sample + sample);
        for (int64_t depth = 0; depth < tile_.size[0]; ++depth) {
          for (int64_t height = 0; height < tile_.size[1]; height += geometry_.strip_rows)
            RunRow(input, sample, depth, height);
        }
      }
    }
  }

  // Where a sample's first pixel is, or would be if all of it were staged.
  const void* Input(int64_t sample) const {
    if (geometry_.source_in_place) {
      return geometry_.After(job_.call.source, sample * conv_.source.outer + SourceChannel());
    }
    const SourceBox box(conv_, phase_, tile_);
    StageBox(job_, box, sample, SourceChannel(), SourceChannels(), strides_, staged_);
    return staged_ - Dot(box.first, strides_);
  }

  void RunRow(const void* input, int64_t sample, int64_t depth, int64_t height) {
    const Extent at =
        Strided(conv_, {tile_.origin[0] + depth, tile_.origin[1] + height, tile_.origin[2]});
    ResultRun run(conv_, phase_, tile_, sample, {depth, height, 0}, ResultChannel());
    const TensorMatrix tensor = run.In(job_.call);
    const bool in_place = geometry_.result_in_place;
    if (gradient_ && !in_place)
      job_.Fetch(tensor, results_, geometry_.result_pitch, tile_.size[2], channels_);
    const StripRow row{.input = geometry_.After(input, Dot(at, strides_)),
                       .input_step = conv_.axes[2].in_stride * strides_[2],
                       .results = in_place ? geometry_.After(tensor.data, tensor.offset) : results_,
                       .result_step = in_place ? tensor.row_stride : geometry_.result_pitch,
                       .count = std::min(geometry_.strip_rows, tile_.size[1] - height),
                       .next_results = in_place ? conv_.axes[1].out_stride * conv_.result.space[1]
                                                : tile_.size[2] * geometry_.result_pitch,
                       .weights = weights_,
                       .bias = bias_,
                       .first_channel = ResultChannel(),
                       .channels = channels_};
    geometry_.lists_taps ? lists_.Run(job_, geometry_, row, depth, height) : sliding_.Run(row, at);
    if (gradient_ || in_place) return;
    const float* const sums = in_steps_ ? totals_ : results_;
    for (int64_t i = 0; i < row.count; ++i, run.pixel[1] += conv_.axes[1].out_stride) {
      finisher_.Run(sums + i * row.next_results, row.result_step, run, tile_.size[2], channels_);
    }
  }

  const Job& job_;
  const LoweredConv& conv_;
  const Tiling& tiling_;
  const bool gradient_;
  const SlidingGeometry geometry_;
  const SlidingScratch scratch_;
  const Slabs slabs_;
  const PixelTiles tiles_;
  // Of the input, staged or in place.
  const Extent strides_;
  const bool in_steps_;
  Finisher finisher_;
  float* const bias_;
  float* const results_;
  // The bits of int32 values.
  float* const totals_;
  float* const staged_;
  SlidingRows sliding_;
  TapLists lists_;

  // The work item.
  int64_t group_ = 0;
  int64_t first_channel_ = 0;
  int64_t channels_ = 0;
  float* weights_ = nullptr;
  // The phase.
  Phase phase_;
  PixelTile tile_;
};

}  // namespace

void PackStrips(Job& job, float* /*scratch*/) {
  const SlidingGeometry geometry(job.call.conv, job.tiling);
  job.ForEachItem(geometry.groups * geometry.columns, [&](int64_t item, int64_t /*next*/) {
    float* column = job.shared + item * geometry.column_words;
    std::fill_n(column, geometry.column_words, 0.0F);
    ForEachWeightVector(
        job, geometry, item,
        [&](const TensorMatrix& weights, int64_t rows, int64_t columns, int64_t offset) {
          job.Fetch(weights, column + offset, columns, rows, columns);
        });
  });
}

void RunSliding(Job& job, float* scratch) {
  SlidingWorker worker(job, scratch);
  job.ForEachItem(worker.items(), [&](int64_t item, int64_t /*next*/) { worker.Run(item); });
}

// Adds up the parts of a weight gradient, in order, and unpacks it.
void MergeStrips(Job& job, float* /*scratch*/) {
  const LoweredConv& conv = job.call.conv;
  const SlidingGeometry geometry(conv, job.tiling);
  const auto merge = [&](int64_t index) {
    float* column = job.shared + index * geometry.column_words;
    AddParts(column, geometry.column_words, geometry.PackedWords(),
             job.tiling.work.reduction_splits);
    ForEachWeightVector(
        job, geometry, index,
        [&](const TensorMatrix& weights, int64_t rows, int64_t columns, int64_t offset) {
          job.Deliver(column + offset, columns, weights, rows, columns);
        });
    if (!conv.has_bias) return;
    const int64_t channel = index / geometry.columns * geometry.channels +
                            FirstChannel(job, geometry, index % geometry.columns);
    job.Deliver(column + geometry.column_words - geometry.lanes, 0,
                {conv.weight_dtype, job.call.bias, channel * conv.bias_stride, 0, conv.bias_stride},
                1, std::min(job.tiling.registers.columns, geometry.channels));
  };
  // One thread takes a last, partial column with the one that it overlaps.
  const int64_t whole = std::max<int64_t>(1, geometry.channels / job.tiling.registers.columns);
  job.ForEachItem(geometry.groups * whole, [&](int64_t item, int64_t /*next*/) {
    merge(item);
    if (item + 1 == whole && whole < geometry.columns) merge(whole);
  });
}

}  // namespace haloconv::cpu
