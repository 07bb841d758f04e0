// Walks a row of results in strips, whose sums stay in registers while the rows of taps go by.
#ifndef HALOCONV_OPS_CONV_CPU_SLIDING_ROWS_H_
#define HALOCONV_OPS_CONV_CPU_SLIDING_ROWS_H_

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <utility>

#include "ops/conv/cpu/staging.h"
#include "ops/conv/cpu/strips.h"

namespace haloconv::cpu {

class SlidingRows {
 public:
  // `strides` are the input's. Sums that go in steps end in `totals`, as the bits of int32 values.
  SlidingRows(const Job& job, const SlidingGeometry& geometry, const SlidingScratch& scratch,
              const Slabs& slabs, const Extent& strides, float* memory, float* totals)
      : job_(job),
        conv_(job.call.conv),
        tiling_(job.tiling),
        gradient_(conv_.pass == Pass::kWeightGradient),
        in_steps_(SumsInSteps(conv_)),
        geometry_(geometry),
        slabs_(slabs),
        strides_(strides),
        loop_(ChooseLoop()),
        all_rows_(reinterpret_cast<TapRow*>(memory)),
        rows_(reinterpret_cast<TapRow*>(memory + scratch.tap_rows)),
        masks_(reinterpret_cast<uint32_t*>(memory + 2 * scratch.tap_rows)),
        totals_(totals) {}

  // Lists a phase's rows of taps, whose weights begin at `weights` in a column, and each strip's
  // masks for them. Returns where the weights end.
  int64_t Begin(const Phase& phase, const PixelTile& tile, int64_t weights) {
    phase_ = phase;
    tile_ = tile;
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
      all_rows_[row_count_] = {Dot(slab.in_offset, strides_), {narrow(weights), TapRow::kUnused},
                               narrow(slab.taps[2]),          narrow(row_count_ % masks_per_strip_),
                               narrow(slab.in_offset[0]),     narrow(slab.in_offset[1])};
      ++row_count_;
      weights += slab.taps[2] * geometry_.repeats * geometry_.lanes;
    });
    if (geometry_.strip_rows == 2) AddSecondRow();
    return weights;
  }

  // Strips cross the cache lines of a row in an order that the processor does not foresee.
  void StartPrefetching(int64_t source_channel, int64_t source_channels, int64_t result_channel,
                        int64_t channels) {
    // From the last-level cache, that costs less than the prefetches would.
    if (ActivationElements(conv_) < 1 << 22) return;
    const int64_t strips = CeilDiv(tile_.size[2], tiling_.registers.rows);
    const int64_t calls = tile_.samples * tile_.size[0] *
                          CeilDiv(tile_.size[1], geometry_.strip_rows) * strips *
                          CeilDiv(channels, tiling_.registers.columns);
    // The outermost axis along which the tile is walked.
    const int i = tile_.size[0] > 1 ? 0 : tile_.size[1] > 1 ? 1 : 2;
    const int64_t step = i == 2 ? tiling_.registers.rows : i == 1 ? geometry_.strip_rows : 1;
    const auto lead = [&](int64_t halo) {
      return static_cast<double>(halo + step) /
             static_cast<double>((halo + tile_.size[i]) * tile_.samples);
    };
    if (geometry_.source_in_place) {
      source_ = PrefetchSource(job_.call, phase_, tile_, source_channel, source_channels, calls);
      source_.Lead(
          lead((phase_[i].taps - 1) * conv_.axes[i].tap_distance / conv_.axes[i].in_stride));
    }
    result_ = PrefetchResults(job_, tile_, result_channel, channels, calls);
    result_.Lead(lead(0));
  }

  // `at` is where the row's first result lies in the source.
  void Run(const StripRow& row, const Extent& at) {
    const TapRow* end =
        std::copy_if(all_rows_, all_rows_ + row_count_, rows_, [&](const TapRow& taps) {
          const int64_t z = at[0] + taps.depth;
          const int64_t y = at[1] + taps.height;
          return z >= 0 && z < conv_.axes[0].in_size && y >= 0 && y < conv_.axes[1].in_size &&
                 (row.count == 2 || taps.weights[0] != TapRow::kUnused);
        });
    const int64_t width = tiling_.registers.columns;
    Strip strip{
        .input_step = slabs_.pitch()[2] * row.input_step,
        .across_lanes = geometry_.across_lanes,
        .repeats = geometry_.repeats,
        .result_step = slabs_.pitch()[2] * row.result_step,
        .stream = geometry_.result_in_place && job_.Streams(row.first_channel | row.channels)};
    const auto run_strip = [&](int64_t first, int64_t length) {
      strip.length = length;
      strip.weights = row.weights;
      for (int64_t next = 0; next < row.channels; next += width) {
        const int64_t channel = ColumnStart(next, width, row.channels);
        strip.input = geometry_.After(
            row.input, first * row.input_step + (geometry_.across_lanes ? 0 : channel));
        strip.results = geometry_.After(row.results, first * row.result_step + channel);
        if (row.count == 2) strip.second_results = geometry_.After(strip.results, row.next_results);
        strip.bias = gradient_ ? strip.weights + geometry_.column_words - geometry_.lanes
                               : row.bias + channel;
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
    in_steps_ ? AddUpSteps(end - rows_, row, run_rows) : run_rows(rows_, end - rows_);
  }

 private:
  StripLoop ChooseLoop() const {
    const Strips& strips = *job_.set.strips;
    const Strips::Forward& forward = geometry_.in_bf16 ? strips.bf16 : strips.fp32;
    if (geometry_.strip_rows == 2) return forward.two_rows;
    const StripLoop* loops = gradient_ ? strips.weight_gradient : forward.one_row;
    return loops[!geometry_.across_lanes && geometry_.repeats > 1 ? 1 : 0];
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

  // Calls run_rows(first, count) on a few rows of taps at a time, and adds to totals_.
  template <class RunRows>
  void AddUpSteps(int64_t rows, const StripRow& row, RunRows run_rows) const {
    const auto* const sums = static_cast<const float*>(row.results);
    const int64_t pixels = row.count * tile_.size[2];
    const int64_t step = RowsInAStep(conv_, tiling_.staged.taps[2]);
    const int64_t pitch = geometry_.result_pitch;
    std::fill_n(totals_, pixels * pitch, 0.0F);
    for (int64_t first = 0; first < rows; first += step) {
      run_rows(rows_ + first, std::min(step, rows - first));
      for (int64_t at = 0; at < pixels * pitch; at += pitch) {
        std::transform(sums + at, sums + at + row.channels, totals_ + at, totals_ + at,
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
  const bool in_steps_;
  const SlidingGeometry geometry_;
  const Slabs slabs_;
  const Extent strides_;
  const StripLoop loop_;
  TapRow* const all_rows_;
  TapRow* const rows_;
  uint32_t* const masks_;
  float* const totals_;

  Phase phase_;
  PixelTile tile_;
  int64_t row_count_ = 0;
  int64_t masks_per_strip_ = 0;
  Prefetcher source_;
  Prefetcher result_;
};

}  // namespace haloconv::cpu

#endif  // HALOCONV_OPS_CONV_CPU_SLIDING_ROWS_H_
