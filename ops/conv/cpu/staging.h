// Tiles of the result, and the slabs of the source that they need, zero-padded and in fp32.
#ifndef HALOCONV_OPS_CONV_CPU_STAGING_H_
#define HALOCONV_OPS_CONV_CPU_STAGING_H_

#include <algorithm>
#include <cstdint>

#include "ops/conv/cpu/job.h"
#include "ops/conv/cpu/prefetcher.h"

namespace haloconv::cpu {

// Counts outputs of one phase.
struct PixelTile {
  int64_t first_sample = 0;
  int64_t samples = 0;
  Extent origin = {};
  Extent size = {};

  // Calls visit(sample, depth, height), relative to the tile, for each of its rows.
  template <class Visit>
  void ForEachRow(Visit visit) const {
    for (int64_t sample = 0; sample < samples; ++sample) {
      for (int64_t depth = 0; depth < size[0]; ++depth) {
        for (int64_t height = 0; height < size[1]; ++height) visit(sample, depth, height);
      }
    }
  }
};

class PixelTiles {
 public:
  PixelTiles(const LoweredConv& conv, const Tiling::Work& work) : batch_(conv.batch), work_(work) {
    for (int i = 0; i < kAxes; ++i)
      counts_[i] = CeilDiv(conv.axes[i].PhaseOutputs(), work.pixels[i]);
  }

  int64_t size() const { return Volume(counts_) * CeilDiv(batch_, work_.batch); }

  PixelTile At(int64_t index, const Phase& phase) const {
    PixelTile tile;
    for (int i = kAxes - 1; i >= 0; --i) {
      tile.origin[i] = index % counts_[i] * work_.pixels[i];
      tile.size[i] = std::clamp<int64_t>(phase[i].outputs - tile.origin[i], 0, work_.pixels[i]);
      index /= counts_[i];
    }
    tile.first_sample = index * work_.batch;
    tile.samples = std::min(work_.batch, batch_ - tile.first_sample);
    return tile;
  }

 private:
  int64_t batch_;
  const Tiling::Work& work_;
  Extent counts_ = {};
};

// Where the slabs of a tile are staged.
struct SlabBox {
  // Where a row begins.
  int64_t Row(int64_t sample, int64_t depth, int64_t height) const {
    return ((sample * size[0] + depth) * size[1] + height) * size[2] * kBlock;
  }
  Extent Strides() const { return {Row(0, 1, 0), Row(0, 0, 1), kBlock}; }

  Extent size;
  int64_t block_stride;
};

// The source coordinates that a slab's first tap reads for a tile's first result.
inline Extent SlabStart(const LoweredConv& conv, const Slab& slab, const PixelTile& tile) {
  Extent start;
  for (int i = 0; i < kAxes; ++i) {
    start[i] = tile.origin[i] * conv.axes[i].in_stride + slab.in_offset[i];
  }
  return start;
}

// Bits from `begin` up to `end`.
constexpr uint32_t BitRange(int64_t begin, int64_t end) { return (1U << end) - (1U << begin); }

// Results in a line, from one channel on.
struct ResultRun {
  // Along a tile's row.
  ResultRun(const LoweredConv& conv, const Phase& phase, const PixelTile& tile, int64_t in_tile,
            const Extent& first, int64_t first_channel)
      : sample(tile.first_sample + in_tile),
        channel(first_channel),
        pixel_step(conv.axes[2].out_stride) {
    for (int i = 0; i < kAxes; ++i) {
      pixel[i] = phase[i].out_offset + (tile.origin[i] + first[i]) * conv.axes[i].out_stride;
    }
  }

  // As pixels by channels, in a tensor of the result's shape.
  TensorMatrix In(DType dtype, const void* data, const Layout& layout) const {
    return {dtype, data,
            sample * layout.outer + channel * layout.channel + Dot(pixel, layout.space),
            along_batch ? layout.outer : pixel_step * layout.space[2], layout.channel};
  }
  TensorMatrix In(const LoweredCall& call) const {
    return In(call.conv.result_dtype, call.result, call.conv.result);
  }

  int64_t sample;
  int64_t channel;
  Extent pixel = {};
  int64_t pixel_step;
  bool along_batch = false;
};

inline TensorMatrix ResultRow(const Job& job, const Phase& phase, const PixelTile& tile,
                              int64_t sample, const Extent& pixel, int64_t channel) {
  return ResultRun(job.call.conv, phase, tile, sample, pixel, channel).In(job.call);
}

// Calls visit(shift in a slab with these strides, filter coordinates) for each of a slab's taps.
template <class Visit>
void ForEachTap(const Slabs& slabs, const Slab& slab, const Extent& strides, Visit visit) {
  const Extent& pitch = slabs.pitch();
  for (int64_t d = 0; d < slab.taps[0]; ++d) {
    for (int64_t h = 0; h < slab.taps[1]; ++h) {
      for (int64_t w = 0; w < slab.taps[2]; ++w) {
        visit(Dot({d * pitch[0], h * pitch[1], w * pitch[2]}, strides),
              Extent{slab.first_tap[0] + d * slabs.FilterStep(0),
                     slab.first_tap[1] + h * slabs.FilterStep(1),
                     slab.first_tap[2] + w * slabs.FilterStep(2)});
      }
    }
  }
}

// Fills `bias` with that of `count` result channels, or with zeros if there is none or an epilogue
// adds it.
void FetchBias(const Job& job, int64_t first_channel, int64_t count, float* bias);

// The box of the source around all of a tile's slabs, unless they would fill little of it.
Prefetcher PrefetchSource(const LoweredCall& call, const Phase& phase, const PixelTile& tile,
                          int64_t first_channel, int64_t channels, int64_t turns);

// The tile's results in all phases, unless they will be streamed. With a residual, that instead.
Prefetcher PrefetchResults(const Job& job, const PixelTile& tile, int64_t first_channel,
                           int64_t channels, int64_t turns);

// The part of the source that a tile of a phase reads, without its padding.
struct SourceBox {
  SourceBox(const LoweredConv& conv, const Phase& phase, const PixelTile& tile);

  // Where it would begin with its padding.
  Extent start;
  Extent first;
  Extent size;
  bool padded = false;
};

// Copies one sample's box, with its channels last.
void StageBox(const Job& job, const SourceBox& box, int64_t sample, int64_t first_channel,
              int64_t channels, const Extent& strides, float* staged);

// Lanes past `channels` in the last block keep whatever they held.
void StageSlab(const Job& job, const Slabs& slabs, const Slab& slab, const SlabBox& box,
               PixelTile tile, int64_t first_channel, int64_t channels, float* staged);

}  // namespace haloconv::cpu

#endif  // HALOCONV_OPS_CONV_CPU_STAGING_H_
