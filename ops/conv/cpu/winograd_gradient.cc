// Weight and bias gradients by Winograd's method.
//
// A weight gradient is a convolution whose filter is the output gradient and whose results are the
// taps, so it takes F(taps, tile). Inputs and gradients are transformed box by box. Their products
// are summed over many boxes, point by point, and only then transformed back.
#include <algorithm>
#include <array>
#include <functional>

#include "ops/conv/cpu/kernels.h"
#include "ops/conv/cpu/tile_transform.h"
#include "ops/conv/cpu/weight_gradient_worker.h"

namespace haloconv::cpu {
namespace {

class WinogradGradientWorker final : public WeightGradientWorker {
 public:
  WinogradGradientWorker(Job& job, float* memory)
      : WeightGradientWorker(job, memory),
        needs_repair_(job.needs_repair),
        layout_(conv_, tiling_),
        size_(tiling_.transform_tile),
        points_(PointsOf(tiling_)),
        input_(job.set, TileTransform::Kind::kInput, tiling_.staged.taps, size_, buffers_),
        gradient_(job.set, TileTransform::Kind::kFilter, tiling_.staged.taps, size_, buffers_),
        inverse_(job.set, TileTransform::Kind::kInverse, tiling_.staged.taps, size_, buffers_),
        inputs_(memory + layout_.direct),
        transformed_gradients_(inputs_ + layout_.inputs),
        point_sums_(transformed_gradients_ + layout_.gradients) {
    for (int64_t tile = 0; tile < TilesOf(tiling_); ++tile) {
      offsets_[tile] = static_cast<int32_t>(tile * kBlock);
    }
  }

 private:
  void AddTile(const Slab& slab, const PixelTile& box, bool with_bias, bool last) override {
    const int64_t tiles = box.samples * CountTiles(box.size, size_);
    float* next = inputs_;
    for (int64_t sample = 0; sample < box.samples; ++sample) {
      TransformSlab(job_, slabs_, slab, {box.first_sample + sample, 1, box.origin, box.size},
                    SourceChannel(), channels_, box_, staged_, input_,
                    {layout_.input_stride, tiles * kBlock},
                    [&] { return std::exchange(next, next + kBlock); });
    }
    PrefetchNextTile(CeilDiv(columns_, pitch_) * layout_.points);
    const bool folds = last || boxes_ + 1 == kBoxesPerFold;
    for (int64_t column = 0; column < columns_; column += pitch_) {
      float* sums = point_sums_ + column / pitch_ * layout_.points * layout_.sum_stride;
      const int64_t columns = BeginBlock(column);
      TransformGradients(box, column, columns, with_bias);
      Multiply(tiles, columns, sums);
      if (folds) Fold(slab, columns, sums, sums_ + column * Volume(slab.taps) * channels_);
    }
    boxes_ = folds ? 0 : boxes_ + 1;
  }

  void TransformGradients(const PixelTile& box, int64_t column, int64_t columns, bool with_bias) {
    const bool in_place = job_.ResultHoldsVectors() && columns % job_.set.lanes == 0;
    if (with_bias || !in_place) FetchGradients(box, column);
    if (with_bias) AddToBias(box.samples * Volume(box.size), bias_ + column);
    const Extent strides = in_place ? conv_.result.space : DenseStrides(box.size, pitch_);
    gradient_.SetStrides(strides, DenseStrides(points_, layout_.gradient_stride));
    float* to = transformed_gradients_;
    for (int64_t sample = 0; sample < box.samples; ++sample) {
      const float* from =
          in_place ? ResultRow(job_, phase_, box, sample, {}, ResultChannel(column)).Floats()
                   : panel_ + sample * Volume(box.size) * pitch_;
      ForEachTile(box.size, size_, [&](const Extent& first, const Extent& count) {
        gradient_.SetPresence(Leading(count));
        for (int64_t c = 0; c < columns; c += job_.set.lanes) {
          gradient_.Run(from + Dot(first, strides) + c, to + c);
        }
        to += pitch_;
      });
    }
  }

  void Multiply(int64_t tiles, int64_t columns, float* sums) {
    // The microkernels of a point share the prefetching of the next point's gradients.
    const int64_t lines = CeilDiv(columns, kBlock);
    Product product{
        .offsets = offsets_,
        .panel_pitch = pitch_,
        .terms = tiles,
        .addend = kZeros.data(),
        .addend_pitch = boxes_ == 0 ? 0 : pitch_,
        .sums_pitch = pitch_,
        .ahead_bytes = CeilDiv(4 * pitch_, lines * CeilDiv(channels_, tiling_.registers.rows))};
    ahead_step_ = tiles * lines * product.ahead_bytes;
    for (int64_t point = 0; point < layout_.points; ++point) {
      product.panel = transformed_gradients_ + point * layout_.gradient_stride;
      product.ahead = product.panel + layout_.gradient_stride;
      product.sums = sums + point * layout_.sum_stride;
      AddChannels(inputs_ + point * layout_.input_stride, tiles * kBlock, product);
    }
  }

  // Transforms one block of columns back, and adds it to `totals`.
  void Fold(const Slab& slab, int64_t columns, const float* sums, float* totals) {
    alignas(64) std::array<float, kMaxTileTaps * kMaxVectors * kBlock> taps;
    inverse_.SetStrides(DenseStrides(points_, layout_.sum_stride), DenseStrides(slab.taps, pitch_));
    inverse_.SetPresence(Leading(slab.taps));
    bool finite = true;
    for (int64_t channel = 0; channel < channels_; ++channel) {
      for (int64_t c = 0; c < columns; c += job_.set.lanes) {
        finite &= inverse_.Run(sums + channel * pitch_ + c, &taps[c]) != Verdict::kNonFinite;
      }
      for (int64_t tap = 0; tap < Volume(slab.taps); ++tap) {
        float* total = totals + (tap * channels_ + channel) * pitch_;
        std::transform(total, total + columns, &taps[tap * pitch_], total, std::plus());
      }
    }
    if (!finite) needs_repair_.store(true, std::memory_order_relaxed);
  }

  std::atomic<bool>& needs_repair_;
  const WinogradGradientScratch layout_;
  const Extent size_;
  const Extent points_;
  TileTransform::Buffers buffers_;
  TileTransform input_;
  TileTransform gradient_;
  TileTransform inverse_;
  float* const inputs_;
  float* const transformed_gradients_;
  float* const point_sums_;
  // Since the last fold.
  int64_t boxes_ = 0;
};

}  // namespace

void RunWinogradGradient(Job& job, float* scratch) {
  WinogradGradientWorker worker(job, scratch);
  job.ForEachItem(worker.items(), [&](int64_t item, int64_t /*next*/) { worker.Run(item); });
}

}  // namespace haloconv::cpu
