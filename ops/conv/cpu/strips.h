// The inner loops of the sliding-window kernels. A strip is up to 16 results, in one row or two, by
// one vector of channels. Each vector of the source is loaded once for all the taps that it serves.
#ifndef HALOCONV_OPS_CONV_CPU_STRIPS_H_
#define HALOCONV_OPS_CONV_CPU_STRIPS_H_

#include <array>
#include <cstdint>
#include <span>

#include "tiling/cpu/sliding_geometry.h"

namespace haloconv::cpu {

// A work item's part of a row of results, or of two.
struct StripRow {
  const void* input;
  int64_t input_step;
  void* results;
  int64_t result_step;
  int64_t count;
  // From the first row's results to the second's.
  int64_t next_results;
  float* weights;
  float* bias;
  int64_t first_channel;
  int64_t channels;
};

struct TapRow {
  static constexpr int32_t kUnused = -1;

  // Of the first tap's input, and of its weights in the column for each row of the strip.
  int64_t offset;
  int32_t weights[2];
  int32_t taps;
  // Which of a strip's masks applies.
  int32_t mask;
  // Where it reads for the phase's first result.
  int32_t depth;
  int32_t height;
};
static_assert(sizeof(TapRow) == 4 * kTapRowWords);

struct Strip {
  const void* input;
  int64_t input_step;
  const TapRow* rows;
  int64_t row_count;
  // A bit for each input of a row of taps, clear where it is padding.
  const uint32_t* masks;
  // See SlidingGeometry.
  bool across_lanes;
  int64_t repeats;
  // For a weight gradient these two are sums to add to, and `results` is read.
  float* weights;
  float* bias;
  void* results;
  int64_t result_step;
  int64_t length;
  // Null to drop the second row.
  void* second_results;
  bool stream;
};

using StripLoop = void (*)(const Strip&);

// Where a tap finds its input, and its weights in a column.
struct ListedTap {
  int64_t input;
  int64_t weights;
};

// A strip that reads no padding, in all of a work item's columns.
struct ListedStrip {
  const float* input;
  int64_t input_step;
  std::span<const ListedTap> taps;
  const float* weights;
  int64_t column_words;
  const float* bias;
  float* results;
  int64_t result_step;
  int64_t channels;
};

using ListedLoop = void (*)(const ListedStrip&);

// Pairs are by whether a group has several lanes, so that each must see the others' inputs.
struct Strips {
  struct Forward {
    StripLoop one_row[2];
    StripLoop two_rows;
  };

  // By the type of the inputs and the results.
  Forward fp32;
  Forward bf16;
  StripLoop weight_gradient[2];
  // Entry n - 1 computes n results.
  std::array<ListedLoop, kLongestListedStrip> listed;
};

const Strips& StripsFor(int64_t target);

}  // namespace haloconv::cpu

#endif  // HALOCONV_OPS_CONV_CPU_STRIPS_H_
