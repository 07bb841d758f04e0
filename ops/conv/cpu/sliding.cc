// Sliding windows, in all three passes, for layers with too few channels in a group for a matrix
// product: depthwise layers, narrow groups, and layers that end in a few channels.
//
// A work item is a tile of pixels by a range of channels. It walks each row in strips, whose sums
// stay in registers while the rows of taps go by. Channels-last fp32 and bf16 are read and written
// where they lie, and padding is skipped rather than stored. Other tensors pass through scratch
// memory. Depthwise layers with few taps go through TapLists instead of sliding.
#include <algorithm>
#include <bit>
#include <span>
#include <utility>

#include "ops/conv/cpu/finisher.h"
#include "ops/conv/cpu/kernels.h"
#include "ops/conv/cpu/pack.h"
#include "ops/conv/cpu/staging.h"
#include "ops/conv/cpu/tap_lists.h"

namespace haloconv::cpu {
namespace {

// Within its group.
int64_t FirstChannel(const Job& job, const SlidingGeometry& geometry, int64_t column) {
  const int64_t width = job.tiling.registers.columns;
  return std::clamp<int64_t>(geometry.channels - width, 0, column * width);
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
        loop_(ChooseLoop()),
        in_steps_(SumsInSteps(conv_)),
        finisher_(job, in_steps_             ? Sums::kIntegers
                       : IsByte(conv_.dtype) ? Sums::kWholeFloats
                                             : Sums::kFloats),
        all_rows_(reinterpret_cast<TapRow*>(memory)),
        rows_(reinterpret_cast<TapRow*>(memory + scratch_.tap_rows)),
        masks_(reinterpret_cast<uint32_t*>(memory + 2 * scratch_.tap_rows)),
        bias_(memory + 2 * scratch_.tap_rows + scratch_.masks),
        results_(bias_ + scratch_.bias),
        totals_(results_ + scratch_.rows),
        staged_(totals_ + scratch_.totals) {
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
  StripLoop ChooseLoop() const {
    const Strips& strips = *job_.set.strips;
    const Strips::Forward& forward = geometry_.in_bf16 ? strips.bf16 : strips.fp32;
    if (geometry_.strip_rows == 2) return forward.two_rows;
    const StripLoop* loops = gradient_ ? strips.weight_gradient : forward.one_row;
    return loops[!geometry_.across_lanes && geometry_.repeats > 1 ? 1 : 0];
  }

  // A strip's input or result, so many elements further on.
  void* After(const void* data, int64_t elements) const {
    return static_cast<char*>(const_cast<void*>(data)) + elements * (geometry_.in_bf16 ? 2 : 4);
  }

  int64_t ResultChannel() const { return group_ * geometry_.channels + first_channel_; }
  int64_t SourceChannel() const {
    return geometry_.across_lanes ? group_ * conv_.in_channels : first_channel_;
  }

  int64_t SourceChannels() const { return geometry_.across_lanes ? conv_.in_channels : channels_; }

  void RunTile(int64_t index) {
    weight_count_ = 0;
    for (int64_t phase = 0; phase < conv_.Phases(); ++phase) {
      phase_ = conv_.PhaseAt(phase);
      tile_ = tiles_.At(index, phase_);
      if (geometry_.lists_taps) {
        weight_count_ =
            lists_.Begin(conv_, slabs_, phase_, tile_, strides_, weight_count_, geometry_.lanes);
      } else {
        ListRows();
      }
      if (Volume(tile_.size) == 0) continue;
      if (phase == 0) StartPrefetching();
      for (int64_t sample = 0; sample < tile_.samples; ++sample) {
        const void* input = Input(tile_.first_sample + sample);
        for (int64_t depth = 0; depth < tile_.size[0]; ++depth) {
          for (int64_t height = 0; height < tile_.size[1]; height += geometry_.strip_rows)
            RunRow(input, sample, depth, height);
        }
      }
    }
  }

  // Strips cross the cache lines of a row in an order that the processor does not foresee.
  void StartPrefetching() {
    // From the last-level cache, that costs less than the prefetches would.
    if (geometry_.lists_taps || ActivationElements(conv_) < 1 << 22) return;
    const int64_t strips = CeilDiv(tile_.size[2], tiling_.registers.rows);
    const int64_t calls = tile_.samples * tile_.size[0] *
                          CeilDiv(tile_.size[1], geometry_.strip_rows) * strips *
                          CeilDiv(channels_, tiling_.registers.columns);
    // The outermost axis along which the tile is walked.
    const int i = tile_.size[0] > 1 ? 0 : tile_.size[1] > 1 ? 1 : 2;
    const int64_t step = i == 2 ? tiling_.registers.rows : i == 1 ? geometry_.strip_rows : 1;
    const auto lead = [&](int64_t halo) {
      return static_cast<double>(halo + step) /
             static_cast<double>((halo + tile_.size[i]) * tile_.samples);
    };
    if (geometry_.source_in_place) {
      source_ = PrefetchSource(job_.call, phase_, tile_, SourceChannel(), SourceChannels(), calls);
      source_.Lead(
          lead((phase_[i].taps - 1) * conv_.axes[i].tap_distance / conv_.axes[i].in_stride));
    }
    result_ = PrefetchResults(job_, tile_, ResultChannel(), channels_, calls);
    result_.Lead(lead(0));
  }

  // Calls visit(first result, length) for each strip of a row. Dilation interleaves them.
  template <class Visit>
  void ForEachStrip(Visit visit) const {
    const int64_t pitch = slabs_.pitch()[2];
    const int64_t width = tile_.size[2];
    const int64_t length = tiling_.registers.rows;
    for (int64_t start = 0; start < width; start += length * pitch) {
      for (int64_t first = start; first < std::min(width, start + pitch); ++first) {
        visit(first, first + (length - 1) * pitch < width ? length : CeilDiv(width - first, pitch));
      }
    }
  }

  // The phase's rows of taps, and each strip's masks for them.
  void ListRows() {
    const LoweredAxis& axis = conv_.axes[2];
    Phase one_row = phase_;
    one_row[0].taps = one_row[1].taps = 1;
    masks_per_strip_ = slabs_.Count(one_row);
    uint32_t* mask = masks_;
    ForEachStrip([&](int64_t first, int64_t length) {
      slabs_.ForEach(one_row, [&](const Slab& slab) {
        const auto [begin, end] =
            Inside(axis, (tile_.origin[2] + first) * axis.in_stride + slab.in_offset[2],
                   slabs_.pitch()[2] * axis.in_stride, length + slab.taps[2] - 1);
        *mask++ = BitRange(begin, end);
      });
    });
    row_count_ = 0;
    slabs_.ForEach(phase_, [&](const Slab& slab) {
      const auto narrow = [](int64_t value) { return static_cast<int32_t>(value); };
      all_rows_[row_count_] = {
          Dot(slab.in_offset, strides_), {narrow(weight_count_), TapRow::kUnused},
          narrow(slab.taps[2]),          narrow(row_count_ % masks_per_strip_),
          narrow(slab.in_offset[0]),     narrow(slab.in_offset[1])};
      ++row_count_;
      weight_count_ += slab.taps[2] * geometry_.repeats * geometry_.lanes;
    });
    if (geometry_.strip_rows == 2) AddSecondRow();
  }

  // Merges in the rows of taps of a strip's second row. Each result keeps the order of its sum.
  void AddSecondRow() {
    const std::span<const TapRow> own(rows_, std::copy_n(all_rows_, row_count_, rows_));
    const int64_t stride = conv_.axes[1].in_stride;
    TapRow* merged = all_rows_;
    const TapRow* first = rows_;
    for (const TapRow& row : own) {
      TapRow second = row;
      second.offset += stride * strides_[1];
      second.height += static_cast<int32_t>(stride);
      std::swap(second.weights[0], second.weights[1]);
      if (&row - rows_ + masks_per_strip_ < row_count_) {
        const TapRow* below = &row + masks_per_strip_;
        if (below->depth == second.depth && below->height == second.height) {
          merged = std::copy(std::exchange(first, below + 1), below, merged);
          second.weights[0] = below->weights[0];
        }
      }
      *merged++ = second;
    }
    row_count_ = std::copy(first, own.data() + own.size(), merged) - all_rows_;
  }

  // Where a sample's first pixel is, or would be if all of it were staged.
  const void* Input(int64_t sample) const {
    if (geometry_.source_in_place) {
      return After(job_.call.source, sample * conv_.source.outer + SourceChannel());
    }
    const SourceBox box(conv_, phase_, tile_);
    StageBox(job_, box, sample, SourceChannel(), SourceChannels(), strides_, staged_);
    return staged_ - Dot(box.first, strides_);
  }

  // The memory of a row of results, or of two.
  struct Row {
    const void* input;
    int64_t input_step;
    void* results;
    int64_t result_step;
    int64_t count;
    // From the first row's results to the second's.
    int64_t next_results;
  };

  void RunRow(const void* input, int64_t sample, int64_t depth, int64_t height) {
    const Extent at =
        Strided(conv_, {tile_.origin[0] + depth, tile_.origin[1] + height, tile_.origin[2]});
    ResultRun run(conv_, phase_, tile_, sample, {depth, height, 0}, ResultChannel());
    const TensorMatrix tensor = run.In(job_.call);
    const bool in_place = geometry_.result_in_place;
    if (gradient_ && !in_place)
      job_.Fetch(tensor, results_, geometry_.result_pitch, tile_.size[2], channels_);
    const Row row{.input = After(input, Dot(at, strides_)),
                  .input_step = conv_.axes[2].in_stride * strides_[2],
                  .results = in_place ? After(tensor.data, tensor.offset) : results_,
                  .result_step = in_place ? tensor.row_stride : geometry_.result_pitch,
                  .count = std::min(geometry_.strip_rows, tile_.size[1] - height),
                  .next_results = in_place ? conv_.axes[1].out_stride * conv_.result.space[1]
                                           : tile_.size[2] * geometry_.result_pitch};
    geometry_.lists_taps ? RunLists(row, depth, height) : Slide(row, at);
    if (gradient_ || in_place) return;
    const float* const sums = in_steps_ ? totals_ : results_;
    for (int64_t i = 0; i < row.count; ++i, run.pixel[1] += conv_.axes[1].out_stride) {
      finisher_.Run(sums + i * row.next_results, row.result_step, run, tile_.size[2], channels_);
    }
  }

  void RunLists(const Row& row, int64_t depth, int64_t height) {
    ListedStrip strip{.input_step = row.input_step,
                      .weights = weights_,
                      .column_words = geometry_.column_words,
                      .bias = bias_,
                      .result_step = row.result_step,
                      .channels = channels_};
    const int64_t longest = std::min<int64_t>(tiling_.registers.rows, kLongestListedStrip);
    lists_.ForEachPart(depth, height, [&](int64_t first, int64_t end, auto taps) {
      strip.taps = taps;
      for (const int64_t length = EvenPart(end - first, longest); first < end; first += length) {
        strip.input = static_cast<const float*>(row.input) + first * row.input_step;
        strip.results = static_cast<float*>(row.results) + first * row.result_step;
        job_.set.strips->listed[std::min(length, end - first) - 1](strip);
      }
    });
  }

  // `at` is where the row's first result lies in the source.
  void Slide(const Row& row, const Extent& at) {
    const TapRow* end =
        std::copy_if(all_rows_, all_rows_ + row_count_, rows_, [&](const TapRow& taps) {
          const int64_t z = at[0] + taps.depth;
          const int64_t y = at[1] + taps.height;
          return z >= 0 && z < conv_.axes[0].in_size && y >= 0 && y < conv_.axes[1].in_size &&
                 (row.count == 2 || taps.weights[0] != TapRow::kUnused);
        });
    const int64_t width = tiling_.registers.columns;
    const int64_t last_channel = std::max<int64_t>(channels_ - width, 0);
    Strip strip{.input_step = slabs_.pitch()[2] * row.input_step,
                .across_lanes = geometry_.across_lanes,
                .repeats = geometry_.repeats,
                .result_step = slabs_.pitch()[2] * row.result_step,
                .stream = geometry_.result_in_place && job_.Streams(ResultChannel() | channels_)};
    const auto run_strip = [&](int64_t first, int64_t length) {
      strip.length = length;
      strip.weights = weights_;
      for (int64_t next = 0; next < channels_; next += width) {
        const int64_t channel = std::min(next, last_channel);
        strip.input =
            After(row.input, first * row.input_step + (geometry_.across_lanes ? 0 : channel));
        strip.results = After(row.results, first * row.result_step + channel);
        if (row.count == 2) strip.second_results = After(strip.results, row.next_results);
        strip.bias =
            gradient_ ? strip.weights + geometry_.column_words - geometry_.lanes : bias_ + channel;
        source_.Advance();
        result_.Advance();
        loop_(strip);
        strip.weights += geometry_.column_words;
      }
      strip.masks += masks_per_strip_;
    };
    const auto run_rows = [&](const TapRow* first, int64_t count) {
      strip.rows = first;
      strip.row_count = count;
      strip.masks = masks_;
      ForEachStrip(run_strip);
    };
    in_steps_ ? AddUpSteps(end - rows_, row.count * tile_.size[2], run_rows)
              : run_rows(rows_, end - rows_);
  }

  // Calls run_rows(first, count) on a few rows of taps at a time, and adds to totals_.
  template <class RunRows>
  void AddUpSteps(int64_t rows, int64_t pixels, RunRows run_rows) const {
    const int64_t step = RowsInAStep(conv_, tiling_.staged.taps[2]);
    const int64_t pitch = geometry_.result_pitch;
    std::fill_n(totals_, pixels * pitch, 0.0F);
    for (int64_t first = 0; first < rows; first += step) {
      run_rows(rows_ + first, std::min(step, rows - first));
      for (int64_t at = 0; at < pixels * pitch; at += pitch) {
        std::transform(results_ + at, results_ + at + channels_, totals_ + at, totals_ + at,
                       [](float sum, float total) {
                         return std::bit_cast<float>(std::bit_cast<int32_t>(total) +
                                                     static_cast<int32_t>(sum));
                       });
      }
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
  const StripLoop loop_;
  const bool in_steps_;
  Finisher finisher_;
  TapRow* const all_rows_;
  TapRow* const rows_;
  uint32_t* const masks_;
  float* const bias_;
  float* const results_;
  // The bits of int32 values.
  float* const totals_;
  float* const staged_;

  // The work item.
  int64_t group_ = 0;
  int64_t first_channel_ = 0;
  int64_t channels_ = 0;
  float* weights_ = nullptr;
  // The phase.
  Phase phase_;
  PixelTile tile_;
  TapLists lists_;
  int64_t row_count_ = 0;
  int64_t masks_per_strip_ = 0;
  // Up to its end.
  int64_t weight_count_ = 0;
  Prefetcher source_;
  Prefetcher result_;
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
