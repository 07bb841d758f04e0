// Tiles of the result, and the slabs of the source that they need, zero-padded and in fp32.
#if defined(HALOCONV_OPS_CONV_CPU_STAGING_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef HALOCONV_OPS_CONV_CPU_STAGING_INL_H_
#undef HALOCONV_OPS_CONV_CPU_STAGING_INL_H_
#else
#define HALOCONV_OPS_CONV_CPU_STAGING_INL_H_
#endif

#include "hwy/highway.h"
#include "ops/conv/cpu/copy-inl.h"
#include "ops/conv/cpu/prefetcher.h"
#include "ops/conv/lowered_call.h"

HWY_BEFORE_NAMESPACE();
namespace haloconv::cpu::HWY_NAMESPACE {

// Counts outputs of one phase.
struct PixelTile {
  int64_t first_sample = 0;
  int64_t samples = 0;
  Extent origin = {};
  Extent size = {};

  // Calls visit(sample, depth, height), relative to the tile, for each of its rows.
  template <class Visit>
  HWY_INLINE void ForEachRow(Visit visit) const {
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

// Where a row of a staged slab begins.
HWY_INLINE int64_t StagedRow(const Scratch& scratch, int64_t sample, int64_t depth,
                             int64_t height) {
  return ((sample * scratch.box[0] + depth) * scratch.box[1] + height) * scratch.box[2] * kBlock;
}

// A tile's row in the result, as pixels by channels.
HWY_INLINE TensorMatrix ResultRow(const LoweredCall& call, const Phase& phase,
                                  const PixelTile& tile, int64_t sample, const Extent& pixel,
                                  int64_t channel) {
  const LoweredConv& conv = call.conv;
  int64_t offset = (tile.first_sample + sample) * conv.result.outer + channel * conv.result.channel;
  for (int i = 0; i < kAxes; ++i) {
    offset += (phase[i].out_offset + (tile.origin[i] + pixel[i]) * conv.axes[i].out_stride) *
              conv.result.space[i];
  }
  return {conv.dtype, call.result, offset, conv.axes[2].out_stride * conv.result.space[2],
          conv.result.channel};
}

// Calls visit(shift in the staged slab, filter coordinates) for each of a slab's taps.
template <class Visit>
HWY_INLINE void ForEachTap(const Slabs& slabs, const Slab& slab, const Scratch& scratch,
                           Visit visit) {
  const Extent& pitch = slabs.pitch();
  for (int64_t d = 0; d < slab.taps[0]; ++d) {
    for (int64_t h = 0; h < slab.taps[1]; ++h) {
      for (int64_t w = 0; w < slab.taps[2]; ++w) {
        visit(StagedRow(scratch, 0, d * pitch[0], h * pitch[1]) + w * pitch[2] * kBlock,
              Extent{slab.first_tap[0] + d * slabs.FilterStep(0),
                     slab.first_tap[1] + h * slabs.FilterStep(1),
                     slab.first_tap[2] + w * slabs.FilterStep(2)});
      }
    }
  }
}

// The box of the source around all of a tile's slabs, unless they would fill little of it.
inline Prefetcher PrefetchSource(const LoweredCall& call, const Phase& phase, const PixelTile& tile,
                                 int64_t first_channel, int64_t channels, int64_t turns) {
  const LoweredConv& conv = call.conv;
  const Layout& layout = conv.source;
  int64_t offset = tile.first_sample * layout.outer + first_channel * layout.channel;
  Prefetcher::Dimensions dimensions = {
      {{channels, layout.channel}, {}, {}, {}, {tile.samples, layout.outer}}};
  for (int i = 0; i < kAxes; ++i) {
    const LoweredAxis& axis = conv.axes[i];
    const int64_t begin = tile.origin[i] * axis.in_stride + phase[i].in_offset;
    const int64_t span =
        (tile.size[i] - 1) * axis.in_stride + (phase[i].taps - 1) * axis.tap_distance + 1;
    if (tile.size[i] * phase[i].taps < span || span <= 0) return {};
    const int64_t first = std::clamp<int64_t>(begin, 0, axis.in_size);
    dimensions[kAxes - i] = {std::clamp(begin + span, first, axis.in_size) - first,
                             layout.space[i]};
    offset += first * layout.space[i];
  }
  return {call.source, offset, SizeOf(conv.dtype), dimensions, turns};
}

// Lanes past `channels` in the last block keep whatever they held.
inline void StageSlab(const LoweredCall& call, const Slabs& slabs, const Slab& slab,
                      const Scratch& scratch, PixelTile tile, int64_t first_channel,
                      int64_t channels, float* staged) {
  const LoweredConv& conv = call.conv;
  const Layout& layout = conv.source;
  Extent start;
  for (int i = 0; i < kAxes; ++i) {
    start[i] = tile.origin[i] * conv.axes[i].in_stride + slab.in_offset[i];
    tile.size[i] += (slab.taps[i] - 1) * slabs.pitch()[i];
  }
  const int64_t width = tile.size[2];
  const int64_t stride = conv.axes[2].in_stride;
  const int64_t begin = std::clamp<int64_t>(-FloorDiv(start[2], stride), 0, width);
  const int64_t end = std::clamp(-FloorDiv(start[2] - conv.axes[2].in_size, stride), begin, width);

  tile.ForEachRow([&](int64_t sample, int64_t depth, int64_t height) HWY_ATTR {
    const Extent at = {start[0] + depth * conv.axes[0].in_stride,
                       start[1] + height * conv.axes[1].in_stride, start[2] + begin * stride};
    const bool inside = at[0] >= 0 && at[0] < conv.axes[0].in_size && at[1] >= 0 &&
                        at[1] < conv.axes[1].in_size && begin < end;
    const int64_t offset = (tile.first_sample + sample) * layout.outer + Dot(at, layout.space);
    float* row = staged + StagedRow(scratch, sample, depth, height);
    for (int64_t channel = 0; channel < channels; channel += kBlock, row += scratch.block_stride) {
      std::fill(row, row + (inside ? begin : width) * kBlock, 0.0F);
      if (!inside) continue;
      Fetch({conv.dtype, call.source, offset + (first_channel + channel) * layout.channel,
             stride * layout.space[2], layout.channel},
            row + begin * kBlock, kBlock, end - begin, std::min(kBlock, channels - channel));
      std::fill(row + end * kBlock, row + width * kBlock, 0.0F);
    }
  });
}

}  // namespace haloconv::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
