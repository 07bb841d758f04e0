// Winograd convolution, forward or transposed, along any of the axes.
//
// A work item is a few dozen tiles by a range of output channels. It transforms the tiles of all
// input channels into its scratch memory. Then, for each block of output channels, it runs one
// small matrix product for each point of a tile, and transforms the sums back into the result. So
// no transformed activation leaves the caches, and the weights stream past once for each item.
//
// Each slab of taps counts as more input channels. That covers strides, long filters and the axes
// that are summed directly. Dilation makes each of its lattices an image of its own.
#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "ops/conv/cpu/cancellation.h"
#include "ops/conv/cpu/finisher.h"
#include "ops/conv/cpu/kernels.h"
#include "ops/conv/cpu/pack.h"
#include "ops/conv/cpu/repair.h"
#include "ops/conv/cpu/staging.h"
#include "ops/conv/cpu/tile_transform.h"

namespace haloconv::cpu {
namespace {

// Writes one phase's [point][slab][channel][column] for a block of columns.
void TransformPanel(const Job& job, const Phase& phase, int64_t group, int64_t column,
                    TileTransform::Buffers& buffers, float* panel) {
  const LoweredConv& conv = job.call.conv;
  const Tiling& tiling = job.tiling;
  const Slabs slabs(conv, tiling.staged.taps);
  const int64_t pitch = tiling.registers.columns;
  const Extent points = PointsOf(tiling);
  const Extent strides = DenseStrides(points, slabs.Count(phase) * conv.in_channels * pitch);
  TileTransform filter(job.set, TileTransform::Kind::kFilter, tiling.transform_tile,
                       tiling.staged.taps, buffers);
  alignas(64) std::array<float, 1 << 14> taps;
  const int64_t most = std::min(kBlock, std::ssize(taps) / (Volume(tiling.staged.taps) * pitch));
  slabs.ForEach(phase, [&](const Slab& slab) {
    filter.SetPresence(Leading(slab.taps));
    for (int64_t channel = 0; channel < conv.in_channels; channel += most) {
      const int64_t channels = std::min(most, conv.in_channels - channel);
      PackSlab(job, slabs, slab, group, column, channel, channels, taps.data());
      filter.SetStrides(DenseStrides(slab.taps, channels * pitch), strides);
      for (int64_t i = 0; i < channels * pitch; i += job.set.lanes) filter.Run(&taps[i], panel + i);
      panel += channels * pitch;
    }
  });
}

// Part of one lattice of one sample.
struct Image {
  Phase phase;
  PixelTile tile;
};

class WinogradWorker {
 public:
  WinogradWorker(Job& job, float* memory)
      : job_(job),
        tiling_(job.tiling),
        size_(tiling_.transform_tile),
        pitch_(tiling_.registers.columns),
        lattices_(LatticesOf(job.call.conv, tiling_)),
        call_(WithinLattices(job.call)),
        conv_(call_.conv),
        lattice_job_{job.set, call_, tiling_},
        slabs_(conv_, tiling_.staged.taps),
        scratch_(job.call.conv, tiling_),
        tiles_(conv_, tiling_.work),
        ranges_(CeilDiv(conv_.out_channels, tiling_.work.channels)),
        input_(job.set, TileTransform::Kind::kInput, size_, tiling_.staged.taps, buffers_),
        inverse_(job.set, TileTransform::Kind::kInverse, size_, tiling_.staged.taps, buffers_),
        finisher_(lattice_job_, Sums::kFloats),
        staged_(memory),
        offsets_(reinterpret_cast<int32_t*>(staged_ + scratch_.staged)),
        bias_(staged_ + scratch_.staged + scratch_.offsets),
        known_zeros_(reinterpret_cast<bool*>(bias_ + scratch_.bias)),
        sums_(bias_ + scratch_.bias + scratch_.known_zeros),
        transformed_(sums_ + scratch_.sums),
        panel_(transformed_ + scratch_.transformed) {}

  int64_t items() const { return tiles_.size() * conv_.groups * ranges_; }

  void Run(int64_t item, int64_t next) {
    const LoweredConv& whole = job_.call.conv;
    const int64_t first_column = item % ranges_ * tiling_.work.channels;
    const int64_t columns = std::min(tiling_.work.channels, conv_.out_channels - first_column);
    group_ = item / ranges_ % conv_.groups;
    box_index_ = item / ranges_ / conv_.groups;
    FetchBias(job_, group_ * conv_.out_channels + first_column, columns, bias_);
    for (int64_t index = 0; index < whole.Phases(); ++index) {
      phase_ = whole.PhaseAt(index);
      if (!GroupTiles()) continue;
      TransformInputs();
      std::fill_n(known_zeros_, tile_count_ * Volume(size_), false);
      source_ = index + 1 == whole.Phases() ? PrefetchItem(next, columns) : Prefetcher();
      for (int64_t done = 0; done < columns; done += pitch_) {
        const int64_t column = first_column + done;
        const int64_t block = std::min(pitch_, columns - done);
        result_ = PrefetchOwnResults(column, block);
        Multiply(Weights(index, column), block);
        TransformSums(group_ * conv_.out_channels + column, block, bias_ + done);
      }
    }
  }

 private:
  // Its batch counts images.
  LoweredCall WithinLattices(LoweredCall call) const {
    call.conv.batch *= Volume(lattices_);
    for (int i = 0; i < kAxes; ++i) {
      call.conv.axes[i].in_stride *= lattices_[i];
      call.conv.axes[i].out_stride *= lattices_[i];
    }
    return call;
  }

  // Calls visit(const Image&) for each of the item's that is not empty.
  template <class Visit>
  void ForEachImage(Visit visit) const {
    const PixelTile box = tiles_.At(box_index_, phase_);
    for (int64_t index = box.first_sample; index < box.first_sample + box.samples; ++index) {
      Image image{.phase = phase_, .tile = {index, 1, box.origin}};
      for (int i = kAxes - 1; i >= 0; --i) {
        const LoweredAxis& axis = job_.call.conv.axes[i];
        const int64_t lattice = image.tile.first_sample % lattices_[i];
        image.tile.first_sample /= lattices_[i];
        image.phase[i].out_offset += lattice * axis.out_stride;
        image.phase[i].in_offset += lattice * axis.in_stride;
        image.tile.size[i] =
            std::clamp<int64_t>(CeilDiv(phase_[i].outputs - lattice, lattices_[i]) - box.origin[i],
                                0, tiling_.work.pixels[i]);
      }
      if (Volume(image.tile.size) > 0) visit(image);
    }
  }

  // Shares the tiles out among microkernels, and returns whether there are any.
  bool GroupTiles() {
    tile_count_ = 0;
    ForEachImage([&](const Image& image) { tile_count_ += CountTiles(image.tile.size, size_); });
    const int64_t rows = EvenPart(tile_count_, tiling_.registers.rows);
    if (std::exchange(rows_, rows) != rows) {
      for (int64_t channel = 0; channel < tiling_.staged.channels; ++channel) {
        offsets_[channel] =
            static_cast<int32_t>(channel / kBlock * rows * kBlock + channel % kBlock);
      }
    }
    return tile_count_ > 0;
  }

  int64_t GroupStride() const { return rows_ * RoundUp(tiling_.staged.channels, kBlock); }

  void TransformInputs() {
    const int64_t group_stride = GroupStride();
    int64_t first_tile = 0;
    ForEachImage([&](const Image& image) {
      float* chunk = transformed_ + first_tile / rows_ * group_stride;
      slabs_.ForEach(image.phase, [&](const Slab& slab) {
        for (int64_t channel = 0; channel < conv_.in_channels; channel += tiling_.staged.channels) {
          auto next_tile = [&, group = chunk, row = first_tile % rows_]() mutable {
            if (row == rows_) {
              group += group_stride;
              row = 0;
            }
            return group + row++ * kBlock;
          };
          TransformSlab(lattice_job_, slabs_, slab, image.tile,
                        group_ * conv_.in_channels + channel,
                        std::min(tiling_.staged.channels, conv_.in_channels - channel),
                        {scratch_.box, scratch_.block_stride}, staged_, input_,
                        {scratch_.input_stride, rows_ * kBlock}, next_tile);
          chunk += scratch_.chunk_stride;
        }
      });
      first_tile += CountTiles(image.tile.size, size_);
    });
  }

  int64_t CallsPerBlock() const {
    return scratch_.points * slabs_.Count(phase_) *
           CeilDiv(conv_.in_channels, tiling_.staged.channels) * CeilDiv(tile_count_, rows_);
  }

  Prefetcher PrefetchOwnResults(int64_t column, int64_t columns) const {
    if (conv_.Phases() > 1) return {};
    return PrefetchResults(job_, tiles_.At(box_index_, phase_),
                           group_ * conv_.out_channels + column, columns, CallsPerBlock());
  }

  Prefetcher PrefetchItem(int64_t item, int64_t columns) const {
    if (item >= items() || Volume(lattices_) > 1) return {};
    const int64_t calls = CeilDiv(columns, pitch_) * CallsPerBlock();
    return PrefetchSource(call_, phase_, tiles_.At(item / ranges_ / conv_.groups, phase_),
                          item / ranges_ % conv_.groups * conv_.in_channels, conv_.in_channels,
                          calls);
  }

  const float* Weights(int64_t phase, int64_t column) {
    if (job_.shared == nullptr) {
      TransformPanel(job_, phase_, group_, column, buffers_, panel_);
      return panel_;
    }
    const LoweredConv& whole = job_.call.conv;
    const int64_t panel = group_ * CeilDiv(conv_.out_channels, pitch_) + column / pitch_;
    return job_.shared + (panel * whole.Phases() + phase) * WinogradPhaseWords(whole, tiling_);
  }

  void Multiply(const float* weights, int64_t columns) {
    const Microkernel* microkernels = job_.MicrokernelsFor(Rows::kStagedPixels, columns);
    const int64_t slabs = slabs_.Count(phase_);
    const int64_t groups = CeilDiv(tile_count_, rows_);
    const int64_t group_stride = GroupStride();
    const int64_t lines = CeilDiv(columns, kBlock);
    // The groups of rows share the prefetching of the next chunk's weights.
    Product product{.offsets = offsets_,
                    .panel = weights,
                    .panel_pitch = pitch_,
                    .sums_pitch = pitch_,
                    .ahead_bytes = CeilDiv(4 * pitch_, lines * groups)};
    for (int64_t point = 0; point < scratch_.points; ++point) {
      const float* chunk = transformed_ + point * scratch_.input_stride;
      for (int64_t slab = 0; slab < slabs; ++slab) {
        for (int64_t channel = 0; channel < conv_.in_channels; channel += tiling_.staged.channels) {
          const bool first = slab == 0 && channel == 0;
          product.terms = std::min(tiling_.staged.channels, conv_.in_channels - channel);
          product.input = chunk;
          product.sums = sums_ + point * scratch_.sum_stride;
          product.addend_pitch = first ? 0 : pitch_;
          const auto* ahead = reinterpret_cast<const char*>(product.panel + kPrefetchWords);
          for (int64_t done = 0; done < tile_count_; done += rows_) {
            product.addend = first ? kZeros.data() : product.sums;
            product.ahead = ahead;
            source_.Advance();
            result_.Advance();
            microkernels[std::min(rows_, tile_count_ - done) - 1](product);
            product.input += group_stride;
            product.sums += rows_ * pitch_;
            ahead += product.terms * lines * product.ahead_bytes;
          }
          chunk += scratch_.chunk_stride;
          product.panel += product.terms * pitch_;
        }
      }
    }
  }

  void TransformSums(int64_t channel, int64_t columns, const float* bias) {
    const bool in_place = job_.ResultHoldsVectors() && columns % job_.set.lanes == 0;
    // Otherwise a row of tiles is gathered first.
    Extent strides = DenseStrides({size_[0], size_[1], tiling_.work.pixels[2]}, pitch_);
    for (int i = 0; i < kAxes && in_place; ++i) {
      strides[i] = conv_.axes[i].out_stride * conv_.result.space[i];
    }
    inverse_.SetStrides(DenseStrides(PointsOf(tiling_), scratch_.sum_stride), strides);
    inverse_.SetStream(in_place && job_.Streams(channel));
    int64_t tile = 0;
    ForEachImage([&](const Image& image) {
      const int64_t width = image.tile.size[2];
      const auto row = [&](int64_t d, int64_t h) {
        return ResultRun(conv_, image.phase, image.tile, 0, {d, h, 0}, channel);
      };
      float* results = staged_;
      // Neighbouring tiles share one repair, which has weights to pack.
      int64_t spoiled_width = 0;
      const auto repair_before = [&](Extent end, const Extent& count) {
        if (spoiled_width == 0) return;
        end[2] -= spoiled_width;
        RepairTiles(image, end, {count[0], count[1], std::exchange(spoiled_width, 0)},
                    {.group = group_,
                     .first_column = channel % conv_.out_channels,
                     .columns = columns,
                     .sums = results + end[2] * strides[2],
                     .strides = strides});
      };
      ForEachTile(image.tile.size, size_, [&](const Extent& first, const Extent& count) {
        if (in_place && first[2] == 0) results = row(first[0], first[1]).In(call_).Floats();
        if (TransformTile(image, tile++, first, count, results + first[2] * strides[2], strides,
                          std::span(bias, columns))) {
          spoiled_width += count[2];
        } else {
          repair_before(first, count);
        }
        if (first[2] + count[2] < width) return;
        repair_before({first[0], first[1], width}, count);
        for (int64_t d = 0; d < count[0] && !in_place; ++d) {
          for (int64_t h = 0; h < count[1]; ++h) {
            finisher_.Run(staged_ + Dot({d, h, 0}, strides), pitch_,
                          row(first[0] + d, first[1] + h), width, columns);
          }
        }
      });
    });
  }

  // Returns whether any of its results needs repair.
  bool TransformTile(const Image& image, int64_t tile, const Extent& first, const Extent& size,
                     float* results, const Extent& strides, std::span<const float> bias) {
    const auto reads_only_zeros = [&](Extent at) {
      bool& known = known_zeros_[tile * Volume(size_) + Dot(at, DenseStrides(size_, 1))];
      for (int i = 0; i < kAxes; ++i) at[i] += image.tile.origin[i] + first[i];
      known =
          known || ReadsOnlyZeros(lattice_job_, image.phase, image.tile.first_sample, group_, at);
      return known;
    };
    const float* const sums = sums_ + tile * pitch_;
    inverse_.SetPresence(Leading(size));
    bool spoiled = false;
    for (int64_t c = 0; c < std::ssize(bias); c += job_.set.lanes) {
      if (inverse_.Run(sums + c, results + c, &bias[c]) == Verdict::kSound) continue;
      const int64_t channels = std::min<int64_t>(job_.set.lanes, std::ssize(bias) - c);
      spoiled |=
          SettleCancelled(results + c, size, strides, bias.subspan(c, channels), reads_only_zeros);
    }
    return spoiled;
  }

  void RepairTiles(const Image& image, const Extent& first, const Extent& size, SumBox box) const {
    box.phase = image.phase;
    box.tile = image.tile;
    box.tile.size = size;
    for (int i = 0; i < kAxes; ++i) box.tile.origin[i] += first[i];
    const LoweredCall plain =
        call_.packed == nullptr
            ? call_
            : WithPlainWeights(call_, job_.shared + WinogradWords(job_.call.conv, tiling_));
    Repair({job_.set, plain, tiling_}, box, panel_ + scratch_.panel);
  }

  // How far ahead weights are fetched: far enough for memory, and near enough for the L1 cache.
  static constexpr int64_t kPrefetchWords = 4096;

  Job& job_;
  const Tiling& tiling_;
  const Extent size_;
  const int64_t pitch_;
  const Extent lattices_;
  // As seen from within a lattice.
  const LoweredCall call_;
  const LoweredConv& conv_;
  const Job lattice_job_;
  const Slabs slabs_;
  const WinogradScratch scratch_;
  const PixelTiles tiles_;
  const int64_t ranges_;
  TileTransform::Buffers buffers_;
  TileTransform input_;
  TileTransform inverse_;
  Finisher finisher_;
  float* const staged_;
  int32_t* const offsets_;
  float* const bias_;
  // The results that are known to read only zeros, for the item's other columns.
  bool* const known_zeros_;
  float* const sums_;
  float* const transformed_;
  float* const panel_;

  // The work item.
  int64_t group_ = 0;
  int64_t box_index_ = 0;
  Phase phase_;
  int64_t tile_count_ = 0;
  // Of a microkernel.
  int64_t rows_ = 0;
  Prefetcher source_;
  Prefetcher result_;
};

}  // namespace

void TransformWeights(Job& job, float* /*scratch*/) {
  const LoweredConv& conv = job.call.conv;
  const int64_t pitch = job.tiling.registers.columns;
  const int64_t per_group = CeilDiv(conv.out_channels, pitch);
  const int64_t items = Panels(conv, job.tiling) * conv.Phases();
  TileTransform::Buffers buffers;
  job.ForEachItem(items, [&](int64_t item, int64_t /*next*/) {
    const int64_t panel = item / conv.Phases();
    TransformPanel(job, conv.PhaseAt(item % conv.Phases()), panel / per_group,
                   panel % per_group * pitch, buffers,
                   job.shared + item * WinogradPhaseWords(conv, job.tiling));
  });
}

void RunWinograd(Job& job, float* scratch) {
  WinogradWorker worker(job, scratch);
  job.ForEachItem(worker.items(), [&](int64_t item, int64_t next) { worker.Run(item, next); });
}

}  // namespace haloconv::cpu
