// Weight and bias gradients, for any strides and dtype.
//
// It is the direct kernel's product with the roles turned: the terms are pixels, the panel is the
// output gradient, and the rows are input channels (or, for a depthwise layer, neighbouring taps).
// A work item sums one part of the pixel tiles for a range of input and output channels.
#if defined(HALOCONV_OPS_CONV_CPU_WEIGHT_GRADIENT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef HALOCONV_OPS_CONV_CPU_WEIGHT_GRADIENT_INL_H_
#undef HALOCONV_OPS_CONV_CPU_WEIGHT_GRADIENT_INL_H_
#else
#define HALOCONV_OPS_CONV_CPU_WEIGHT_GRADIENT_INL_H_
#endif

#include "hwy/highway.h"
#include "ops/conv/cpu/microkernel-inl.h"
#include "ops/conv/cpu/pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace haloconv::cpu::HWY_NAMESPACE {

// Makes a call write one part of a split reduction in place of the gradients.
inline LoweredCall RedirectToPartial(LoweredCall call, float* partial) {
  LoweredConv& conv = call.conv;
  const Extent kernel = conv.Kernel();
  const int64_t tap = conv.in_channels * conv.out_channels;
  conv.weight_dtype = DType::kFp32;
  conv.weights = {.group = Volume(kernel) * tap,
                  .out_channel = 1,
                  .in_channel = conv.out_channels,
                  .tap = {kernel[1] * kernel[2] * tap, kernel[2] * tap, tap}};
  conv.bias_stride = 1;
  call.weights = partial;
  call.bias = partial + conv.groups * conv.weights.group;
  return call;
}

class WeightGradientWorker {
 public:
  WeightGradientWorker(const Job& job, float* memory)
      : job_(job),
        conv_(job.call.conv),
        tiling_(job.tiling),
        merged_(tiling_.merged_groups > 1),
        pitch_(tiling_.registers.columns),
        phase_(conv_.PhaseAt(0)),
        slabs_(conv_, tiling_.staged.taps),
        scratch_(conv_, tiling_),
        tiles_(conv_, tiling_.work),
        ranges_(CeilDiv(Columns(conv_, tiling_), tiling_.work.channels)),
        chunks_(CeilDiv(conv_.in_channels, tiling_.staged.channels)),
        microkernels_(merged_ ? Microkernels<Rows::kDepthwise>(kBlock)
                              : Microkernels<Rows::kChannels>(pitch_)),
        staged_(memory),
        offsets_(reinterpret_cast<int32_t*>(staged_ + scratch_.staged)),
        panel_(staged_ + scratch_.staged + scratch_.offsets),
        bias_(panel_ + scratch_.panel),
        sums_(bias_ + tiling_.work.channels) {}

  int64_t items() const {
    return ranges_ * chunks_ * OuterGroups(conv_, tiling_) * tiling_.work.reduction_splits;
  }

  void Run(int64_t item) {
    first_column_ = item % ranges_ * tiling_.work.channels;
    columns_ = std::min(tiling_.work.channels, Columns(conv_, tiling_) - first_column_);
    item /= ranges_;
    first_channel_ = item % chunks_ * tiling_.staged.channels;
    channels_ = std::min(tiling_.staged.channels, conv_.in_channels - first_channel_);
    item /= chunks_;
    group_ = item % OuterGroups(conv_, tiling_);
    const int64_t split = item / OuterGroups(conv_, tiling_);
    const int64_t splits = tiling_.work.reduction_splits;
    const LoweredCall target =
        splits > 1 ? RedirectToPartial(job_.call, job_.shared + split * PartialWords(conv_))
                   : job_.call;

    bool with_bias = conv_.has_bias && first_channel_ == 0;
    slabs_.ForEach(phase_, [&](const Slab& slab) HWY_ATTR {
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
  int64_t ResultChannel(int64_t column) const {
    return group_ * conv_.out_channels + first_column_ + column;
  }

  void AddTile(const Slab& slab, const PixelTile& tile, bool with_bias) {
    StageSlab(job_.call, slabs_, slab, scratch_, tile,
              merged_ ? first_column_ : group_ * conv_.in_channels + first_channel_,
              merged_ ? columns_ : channels_, staged_);
    Product product{.offsets = offsets_, .panel = panel_, .addend_pitch = pitch_, .sums = sums_};
    tile.ForEachRow([&](int64_t sample, int64_t depth, int64_t height) HWY_ATTR {
      const int64_t row = StagedRow(scratch_, sample, depth, height);
      for (int64_t w = 0; w < tile.size[2]; ++w) {
        offsets_[product.terms++] = static_cast<int32_t>(row + w * kBlock);
      }
    });
    for (int64_t column = 0; column < columns_; column += pitch_) {
      FetchGradients(tile, column);
      if (with_bias) AddToBias(product.terms, bias_ + column);
      ForEachTap(slabs_, slab, scratch_, [&](int64_t shift, const Extent& tap) HWY_ATTR {
        if (!merged_) {
          for (int64_t channel = 0; channel < channels_; channel += kBlock) {
            AddRows(staged_ + channel / kBlock * scratch_.block_stride + shift, 1,
                    std::min(kBlock, channels_ - channel), product);
          }
          return;
        }
        // Taps one pixel apart are the rows of one microkernel.
        const bool together = slabs_.pitch()[2] == 1;
        if (together && tap[2] != slab.first_tap[2]) return;
        AddRows(staged_ + column / kBlock * scratch_.block_stride + shift, kBlock,
                together ? slab.taps[2] : 1, product);
      });
    }
  }

  void FetchGradients(const PixelTile& tile, int64_t column) {
    const int64_t columns = std::min(pitch_, columns_ - column);
    if (columns < pitch_) std::fill_n(panel_, scratch_.panel, 0.0F);
    float* row = panel_;
    tile.ForEachRow([&](int64_t sample, int64_t depth, int64_t height) HWY_ATTR {
      Fetch(ResultRow(job_.call, phase_, tile, sample, {depth, height, 0}, ResultChannel(column)),
            row, pitch_, tile.size[2], columns);
      row += tile.size[2] * pitch_;
    });
  }

  void AddToBias(int64_t pixels, float* bias) const {
    const Tag d;
    for (int64_t column = 0; column < pitch_; column += kLanes) {
      Vector sum = hn::Zero(d);
      for (int64_t pixel = 0; pixel < pixels; ++pixel) {
        sum = hn::Add(sum, hn::LoadU(d, panel_ + pixel * pitch_ + column));
      }
      hn::StoreU(hn::Add(sum, hn::LoadU(d, bias + column)), d, bias + column);
    }
  }

  void AddRows(const float* input, int64_t step, int64_t count, Product& product) const {
    const int64_t rows = EvenPart(count, tiling_.registers.rows);
    for (int64_t done = 0; done < count; done += rows) {
      const int64_t taken = std::min(rows, count - done);
      product.input = input + done * step;
      product.addend = product.sums;
      microkernels_[taken - 1](product);
      product.sums += taken * pitch_;
    }
  }

  void Store(const LoweredCall& target, const Slab& slab, bool with_bias) const {
    const float* sums = sums_;
    for (int64_t column = 0; column < columns_; column += pitch_) {
      ForEachTap(slabs_, slab, scratch_, [&](int64_t /*shift*/, const Extent& tap) HWY_ATTR {
        Deliver(sums, pitch_,
                WeightBlock(target, tiling_, group_, first_column_ + column, first_channel_, tap),
                channels_, std::min(pitch_, columns_ - column));
        sums += channels_ * pitch_;
      });
    }
    if (!with_bias) return;
    const int64_t stride = target.conv.bias_stride;
    Deliver(bias_, 0, {target.conv.weight_dtype, target.bias, ResultChannel(0) * stride, 0, stride},
            1, columns_);
  }

  const Job& job_;
  const LoweredConv& conv_;
  const Tiling& tiling_;
  const bool merged_;
  const int64_t pitch_;
  const Phase phase_;
  const Slabs slabs_;
  const Scratch scratch_;
  const PixelTiles tiles_;
  const int64_t ranges_;
  const int64_t chunks_;
  const Microkernel* const microkernels_;
  float* const staged_;
  int32_t* const offsets_;
  float* const panel_;
  float* const bias_;
  float* const sums_;

  // The work item.
  int64_t group_ = 0;
  int64_t first_column_ = 0;
  int64_t columns_ = 0;
  int64_t first_channel_ = 0;
  int64_t channels_ = 0;
};

inline void RunWeightGradient(Job& job, float* scratch) {
  WeightGradientWorker worker(job, scratch);
  for (int64_t item = job.TakeItem(); item < worker.items(); item = job.TakeItem())
    worker.Run(item);
}

// Adds up the parts of a split reduction, in order. An item is one tap of one group, or the bias.
inline void MergeWeightGradient(Job& job, float* /*scratch*/) {
  const LoweredConv& conv = job.call.conv;
  const Extent kernel = conv.Kernel();
  const auto merge = [&](float* first, int64_t count) HWY_ATTR {
    for (int64_t split = 1; split < job.tiling.work.reduction_splits; ++split) {
      const float* part = first + split * PartialWords(conv);
      std::transform(first, first + count, part, first, std::plus());
    }
    return first;
  };
  const int64_t words = conv.in_channels * conv.out_channels;
  const int64_t taps = conv.groups * Volume(kernel);
  int64_t item = job.TakeItem();
  for (; item < taps; item = job.TakeItem()) {
    const Extent tap = {item / (kernel[1] * kernel[2]) % kernel[0], item / kernel[2] % kernel[1],
                        item % kernel[2]};
    Deliver(merge(job.shared + item * words, words), conv.out_channels,
            WeightBlock(job.call, job.tiling, item / Volume(kernel), 0, 0, tap), conv.in_channels,
            conv.out_channels);
  }
  if (item != taps || !conv.has_bias) return;
  const int64_t channels = conv.groups * conv.out_channels;
  Deliver(merge(job.shared + taps * words, channels), 0,
          {conv.weight_dtype, job.call.bias, 0, 0, conv.bias_stride}, 1, channels);
}

}  // namespace haloconv::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
