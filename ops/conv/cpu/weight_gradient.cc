// Weight and bias gradients, for any strides and dtype.
//
// It is the direct kernel's product with the roles turned: the terms are pixels, the panel is the
// output gradient, and the rows are input channels.
#include "ops/conv/cpu/kernels.h"
#include "ops/conv/cpu/weight_gradient_worker.h"

namespace haloconv::cpu {
namespace {

class DirectGradientWorker final : public WeightGradientWorker {
 public:
  using WeightGradientWorker::WeightGradientWorker;

 private:
  void AddTile(const Slab& slab, const PixelTile& tile, bool with_bias, bool /*last*/) override {
    const bool span = feed_ == Feed::kSpan;
    if (span) {
      StageSpan(phase_, tile);
    } else {
      StageSlab(job_, slabs_, slab, box_, tile, SourceChannel(), channels_, staged_);
    }
    // In a span, the channels of a whole row of taps are neighbours.
    Slab runs = slab;
    if (span) runs.taps[2] = 1;
    Product product{.offsets = offsets_,
                    .panel = panel_,
                    .panel_pitch = pitch_,
                    .addend_pitch = pitch_,
                    .sums = sums_,
                    .sums_pitch = pitch_};
    tile.ForEachRow([&](int64_t sample, int64_t depth, int64_t height) {
      const int64_t row = sample * sample_stride_ + Dot({depth, height, 0}, strides_);
      for (int64_t w = 0; w < tile.size[2]; ++w) {
        offsets_[product.terms++] = static_cast<int32_t>(row + w * strides_[2]);
      }
    });
    PrefetchNextTile(CeilDiv(columns_, pitch_) * Volume(runs.taps));
    for (int64_t column = 0; column < columns_; column += pitch_) {
      product.PrefetchWithinPanel(BeginBlock(column));
      FetchGradients(tile, column);
      if (with_bias) AddToBias(product.terms, bias_ + column);
      ForEachTap(cuts_, runs, span ? tap_strides_ : strides_,
                 [&](int64_t shift, const Extent& /*tap*/) {
                   if (span) return AddRows(staged_ + shift, slab.taps[2] * channels_, product);
                   AddChannels(staged_ + shift, box_.block_stride, product);
                 });
    }
  }
};

}  // namespace

void RunWeightGradient(Job& job, float* scratch) {
  DirectGradientWorker worker(job, scratch);
  job.ForEachItem(worker.items(), [&](int64_t item, int64_t /*next*/) { worker.Run(item); });
}

// Adds up the parts of a split reduction, in order. An item is one tap of one group, or the bias.
void MergeWeightGradient(Job& job, float* /*scratch*/) {
  const LoweredConv& conv = job.call.conv;
  const auto merge = [&](float* first, int64_t count) {
    return AddParts(first, count, PartialWords(conv), job.tiling.work.reduction_splits);
  };
  const int64_t words = conv.in_channels * conv.out_channels;
  const int64_t taps = conv.groups * Volume(conv.Kernel());
  const int64_t channels = conv.groups * conv.out_channels;
  job.ForEachItem(taps + (conv.has_bias ? 1 : 0), [&](int64_t item, int64_t /*next*/) {
    if (item < taps) {
      return job.Deliver(merge(job.shared + item * words, words), conv.out_channels,
                         PlainBlock(job.call, item), conv.in_channels, conv.out_channels);
    }
    job.Deliver(merge(job.shared + taps * words, channels), 0,
                {conv.weight_dtype, job.call.bias, 0, 0, conv.bias_stride}, 1, channels);
  });
}

}  // namespace haloconv::cpu
