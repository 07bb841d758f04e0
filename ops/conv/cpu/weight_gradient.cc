// Weight and bias gradients, for any strides and dtype.
//
// It is the direct kernel's product with the roles turned: the terms are pixels, the panel is the
// output gradient, and the rows are input channels.
// A work item sums one part of the pixel tiles for a range of input and output channels.
#include <algorithm>
#include <array>
#include <functional>

#include "ops/conv/cpu/kernels.h"
#include "ops/conv/cpu/pack.h"
#include "ops/conv/cpu/slab_worker.h"

namespace haloconv::cpu {
namespace {

class WeightGradientWorker : SlabWorker {
 public:
  WeightGradientWorker(const Job& job, float* memory)
      : SlabWorker(job, memory),
        phase_(conv_.PhaseAt(0)),
        chunks_(CeilDiv(conv_.in_channels, tiling_.staged.channels)),
        microkernels_(MicrokernelsOf(Rows::kStagedChannels)) {}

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
    slabs_.ForEach(phase_, [&](const Slab& slab) {
      std::fill_n(bias_, scratch_.sums, 0.0F);
      const int64_t end = tiles_.size() * (split + 1) / splits;
      for (int64_t tile = tiles_.size() * split / splits; tile < end; ++tile) {
        AddTile(slab, tiles_.At(tile, phase_), with_bias);
      }
      Store(target, slab, with_bias);
      with_bias = false;
    });
  }

 private:
  void AddTile(const Slab& slab, const PixelTile& tile, bool with_bias) {
    StageSlab(job_, slabs_, slab, box_, tile, group_ * conv_.in_channels + first_channel_,
              channels_, staged_);
    Product product{.offsets = offsets_,
                    .panel = panel_,
                    .addend_pitch = pitch_,
                    .sums = sums_,
                    .sums_pitch = pitch_};
    product.PrefetchWithinPanel(pitch_);
    tile.ForEachRow([&](int64_t sample, int64_t depth, int64_t height) {
      const int64_t row = box_.Row(sample, depth, height);
      for (int64_t w = 0; w < tile.size[2]; ++w) {
        offsets_[product.terms++] = static_cast<int32_t>(row + w * kBlock);
      }
    });
    for (int64_t column = 0; column < columns_; column += pitch_) {
      FetchGradients(tile, column);
      if (with_bias) AddToBias(product.terms, bias_ + column);
      ForEachTap(slabs_, slab, box_.Strides(), [&](int64_t shift, const Extent& /*tap*/) {
        for (int64_t channel = 0; channel < channels_; channel += kBlock) {
          AddRows(staged_ + channel / kBlock * box_.block_stride + shift,
                  std::min(kBlock, channels_ - channel), product);
        }
      });
    }
  }

  void FetchGradients(const PixelTile& tile, int64_t column) {
    const int64_t columns = std::min(pitch_, columns_ - column);
    if (columns < pitch_) std::fill_n(panel_, scratch_.panel, 0.0F);
    float* row = panel_;
    tile.ForEachRow([&](int64_t sample, int64_t depth, int64_t height) {
      job_.Fetch(
          ResultRow(job_.call, phase_, tile, sample, {depth, height, 0}, ResultChannel(column)),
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

  void AddRows(const float* input, int64_t count, Product& product) const {
    const int64_t rows = EvenPart(count, tiling_.registers.rows);
    for (int64_t done = 0; done < count; done += rows) {
      const int64_t taken = std::min(rows, count - done);
      product.input = input + done;
      product.addend = product.sums;
      microkernels_[taken - 1](product);
      product.sums += taken * pitch_;
    }
  }

  void Store(const LoweredCall& target, const Slab& slab, bool with_bias) const {
    const float* sums = sums_;
    for (int64_t column = 0; column < columns_; column += pitch_) {
      ForEachTap(slabs_, slab, {}, [&](int64_t /*shift*/, const Extent& tap) {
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
  const int64_t chunks_;
  const Microkernel* const microkernels_;

  int64_t first_channel_ = 0;
  int64_t channels_ = 0;
};

}  // namespace

void RunWeightGradient(Job& job, float* scratch) {
  WeightGradientWorker worker(job, scratch);
  for (int64_t item = job.TakeItem(); item < worker.items(); item = job.TakeItem())
    worker.Run(item);
}

// Adds up the parts of a split reduction, in order. An item is one tap of one group, or the bias.
void MergeWeightGradient(Job& job, float* /*scratch*/) {
  const LoweredConv& conv = job.call.conv;
  const auto merge = [&](float* first, int64_t count) {
    return AddParts(first, count, PartialWords(conv), job.tiling.work.reduction_splits);
  };
  const int64_t words = conv.in_channels * conv.out_channels;
  const int64_t taps = conv.groups * Volume(conv.Kernel());
  int64_t item = job.TakeItem();
  for (; item < taps; item = job.TakeItem()) {
    job.Deliver(merge(job.shared + item * words, words), conv.out_channels,
                PlainBlock(job.call, item), conv.in_channels, conv.out_channels);
  }
  if (item != taps || !conv.has_bias) return;
  const int64_t channels = conv.groups * conv.out_channels;
  job.Deliver(merge(job.shared + taps * words, channels), 0,
              {conv.weight_dtype, job.call.bias, 0, 0, conv.bias_stride}, 1, channels);
}

}  // namespace haloconv::cpu
