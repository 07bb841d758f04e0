// A thread of a weight-gradient kernel. A work item sums one part of the pixel tiles for a range of
// input and output channels, slab by slab, into [column block][tap][channel][column].
#ifndef HALOCONV_OPS_CONV_CPU_WEIGHT_GRADIENT_WORKER_H_
#define HALOCONV_OPS_CONV_CPU_WEIGHT_GRADIENT_WORKER_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>

#include "ops/conv/cpu/pack.h"
#include "ops/conv/cpu/slab_worker.h"

namespace haloconv::cpu {

class WeightGradientWorker : protected SlabWorker {
 public:
  WeightGradientWorker(const Job& job, float* memory)
      : SlabWorker(job, memory),
        phase_(conv_.PhaseAt(0)),
        cuts_(feed_ == Feed::kSpan ? Unstrided(conv_) : conv_, tiling_.staged.taps),
        chunks_(CeilDiv(conv_.in_channels, tiling_.staged.channels)) {}

  virtual ~WeightGradientWorker() = default;

  int64_t items() const { return ranges_ * conv_.groups * chunks_ * tiling_.work.reduction_splits; }

  void Run(int64_t item) {
    item = TakeColumns(item);
    first_channel_ = item % chunks_ * tiling_.staged.channels;
    channels_ = std::min(tiling_.staged.channels, conv_.in_channels - first_channel_);
    const int64_t split = item / chunks_;
    const int64_t splits = tiling_.work.reduction_splits;
    const LoweredCall target =
        splits > 1 ? WithPlainWeights(job_.call, job_.shared + split * PartialWords(conv_))
                   : job_.call;

    bool with_bias = conv_.has_bias && first_channel_ == 0;
    cuts_.ForEach(phase_, [&](const Slab& slab) {
      std::fill_n(bias_, scratch_.sums, 0.0F);
      const int64_t end = tiles_.size() * (split + 1) / splits;
      for (int64_t tile = tiles_.size() * split / splits; tile < end; ++tile) {
        next_tile_ = tile + 1;
        AddTile(slab, tiles_.At(tile, phase_), with_bias, next_tile_ == end);
      }
      Store(target, slab, with_bias);
      with_bias = false;
    });
  }

 protected:
  // Adds a tile's products to sums_, at once or in a later call. `last` is the last of them.
  virtual void AddTile(const Slab& slab, const PixelTile& tile, bool with_bias, bool last) = 0;

  static LoweredConv Unstrided(LoweredConv conv) {
    for (LoweredAxis& axis : conv.axes) axis.in_stride = 1;
    return conv;
  }

  int64_t SourceChannel() const { return group_ * conv_.in_channels + first_channel_; }

  // Spreads the fetching of the next tile over this one's `calls` of AddChannels.
  void PrefetchNextTile(int64_t calls) {
    if (next_tile_ >= tiles_.size()) return;
    const PixelTile tile = tiles_.At(next_tile_, phase_);
    calls *= CeilDiv(channels_, kBlock);
    source_ = PrefetchSource(job_.call, phase_, tile, SourceChannel(), channels_, calls);
    gradients_ = PrefetchResults(job_, tile, ResultChannel(0), columns_, calls);
  }

  void FetchGradients(const PixelTile& tile, int64_t column) {
    const int64_t columns = std::min(pitch_, columns_ - column);
    if (columns % job_.set.lanes != 0) std::fill_n(panel_, scratch_.panel, 0.0F);
    float* row = panel_;
    tile.ForEachRow([&](int64_t sample, int64_t depth, int64_t height) {
      job_.Fetch(ResultRow(job_, phase_, tile, sample, {depth, height, 0}, ResultChannel(column)),
                 row, pitch_, tile.size[2], columns);
      row += tile.size[2] * pitch_;
    });
  }

  void AddToBias(int64_t pixels, float* bias) const {
    std::array<float, kMaxVectors * kBlock> sums = {};
    for (const float* row = panel_; row != panel_ + pixels * pitch_; row += pitch_) {
      std::transform(row, row + pitch_, sums.begin(), sums.begin(), std::plus());
    }
    std::transform(bias, bias + pitch_, sums.begin(), bias, std::plus());
  }

  // Chooses the microkernels for a block of columns, and returns how many it has.
  int64_t BeginBlock(int64_t column) {
    const int64_t columns = std::min(pitch_, columns_ - column);
    microkernels_ = job_.MicrokernelsFor(Rows::kStagedChannels, columns);
    return columns;
  }

  // Runs the microkernels over neighbouring inputs, and moves product.sums past them.
  void AddRows(const float* input, int64_t count, Product& product) {
    source_.Advance();
    gradients_.Advance();
    for (int64_t done = 0; done < count;) {
      const int64_t rows = EvenPart(count - done, tiling_.registers.rows);
      product.input = input + done;
      if (product.addend_pitch != 0) product.addend = product.sums;
      microkernels_[rows - 1](product);
      product.sums += rows * pitch_;
      product.ahead = static_cast<const char*>(product.ahead) + ahead_step_;
      done += rows;
    }
  }

  void AddChannels(const float* input, int64_t block_stride, Product& product) {
    for (int64_t first = 0; first < channels_; first += kBlock, input += block_stride) {
      AddRows(input, std::min(kBlock, channels_ - first), product);
    }
  }

  void Store(const LoweredCall& target, const Slab& slab, bool with_bias) const {
    const float* sums = sums_;
    for (int64_t column = 0; column < columns_; column += pitch_) {
      ForEachTap(cuts_, slab, {}, [&](int64_t /*shift*/, const Extent& tap) {
        job_.Deliver(sums, pitch_,
                     WeightBlock(target, group_, first_column_ + column, first_channel_, tap),
                     channels_, std::min(pitch_, columns_ - column));
        sums += channels_ * pitch_;
      });
    }
    if (!with_bias) return;
    const int64_t stride = target.conv.bias_stride;
    job_.Deliver(bias_, 0,
                 {target.conv.weight_dtype, target.bias, ResultChannel(0) * stride, 0, stride}, 1,
                 columns_);
  }

  const Phase phase_;
  // A span holds every pixel, so one slab has all of its taps.
  const Slabs cuts_;
  const int64_t chunks_;

  int64_t first_channel_ = 0;
  int64_t channels_ = 0;
  int64_t next_tile_ = 0;
  const Microkernel* microkernels_ = nullptr;
  // From one microkernel's prefetches to the next one's, in bytes.
  int64_t ahead_step_ = 0;
  Prefetcher source_;
  Prefetcher gradients_;
};

}  // namespace haloconv::cpu

#endif  // HALOCONV_OPS_CONV_CPU_WEIGHT_GRADIENT_WORKER_H_
