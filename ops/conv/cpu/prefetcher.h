// Brings a strided block of memory into the L2 cache a few lines at a time. Spread between
// microkernels, that hides the wait for memory which a later copy would have.
#ifndef HALOCONV_OPS_CONV_CPU_PREFETCHER_H_
#define HALOCONV_OPS_CONV_CPU_PREFETCHER_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <utility>

#include "platform/arithmetic.h"

namespace haloconv::cpu {

class Prefetcher {
 public:
  // The stride is in elements.
  struct Dimension {
    int64_t size = 1;
    int64_t stride = 0;
  };
  using Dimensions = std::array<Dimension, 5>;

  // Has nothing to fetch.
  Prefetcher() = default;

  // Fetches the block in `turns` calls of Advance, if one of its first two dimensions is
  // contiguous.
  Prefetcher(const void* data, int64_t offset, int64_t element_bytes, Dimensions dimensions,
             int64_t turns)
      : row_(static_cast<const char*>(data) + offset * element_bytes) {
    if (dimensions[0].stride != 1 || dimensions[0].size == 1)
      std::swap(dimensions[0], dimensions[1]);
    if (dimensions[0].stride != 1) return;
    if (dimensions[1].stride == dimensions[0].size)
      dimensions[0].size *= std::exchange(dimensions[1].size, 1);
    row_bytes_ = dimensions[0].size * element_bytes;
    left_ = CeilDiv(row_bytes_, kLine);
    for (size_t i = 0; i < outer_.size(); ++i) {
      outer_[i] = {dimensions[i + 1].size, dimensions[i + 1].stride * element_bytes};
      left_ *= outer_[i].size;
    }
    lines_per_turn_ = CeilDiv(left_, std::max<int64_t>(turns, 1));
  }

  int64_t lines_per_turn() const { return lines_per_turn_; }

  void Advance() {
    if (left_ > 0) Fetch(lines_per_turn_);
  }

  // Fetches this share of the block now, to stay that far ahead of a loop that is reading it.
  void Lead(double share) { Fetch(static_cast<int64_t>(share * static_cast<double>(left_))); }

 private:
  static constexpr int64_t kLine = 64;

  void Fetch(int64_t lines) {
    lines = std::min(lines, left_);
    left_ -= lines;
    while (lines > 0) {
      const int64_t run = std::min(lines, (row_bytes_ - position_ + kLine - 1) / kLine);
      const char* const end = row_ + position_ + run * kLine;
      for (const char* line = row_ + position_; line != end; line += kLine) {
        __builtin_prefetch(line, 0, 2);
      }
      lines -= run;
      position_ += run * kLine;
      if (position_ >= row_bytes_) NextRow();
    }
  }

  void NextRow() {
    position_ = 0;
    for (size_t i = 0; i < outer_.size(); ++i) {
      row_ += outer_[i].stride;
      if (++index_[i] < outer_[i].size) return;
      row_ -= std::exchange(index_[i], 0) * outer_[i].stride;
    }
  }

  const char* row_ = nullptr;
  int64_t row_bytes_ = 0;
  int64_t position_ = 0;
  // With strides in bytes.
  std::array<Dimension, 4> outer_;
  std::array<int64_t, 4> index_ = {};
  int64_t left_ = 0;
  int64_t lines_per_turn_ = 0;
};

}  // namespace haloconv::cpu

#endif  // HALOCONV_OPS_CONV_CPU_PREFETCHER_H_
