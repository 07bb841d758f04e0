#include "ops/conv/cpu/staging.h"

#include <bit>

namespace haloconv::cpu {
namespace {

// Such tensors are likely to be in the L2 cache already.
bool IsSmall(const LoweredConv& conv) { return ActivationElements(conv) < 1 << 18; }

}  // namespace

void FetchBias(const Job& job, int64_t first_channel, int64_t count, float* bias) {
  const LoweredConv& conv = job.call.conv;
  if (!conv.has_bias || conv.fusion.active) {
    std::fill_n(bias, count, 0.0F);
    return;
  }
  job.Fetch({conv.bias_dtype, job.call.bias, first_channel * conv.bias_stride, 0, conv.bias_stride},
            bias, 0, 1, count);
}

Prefetcher PrefetchSource(const LoweredCall& call, const Phase& phase, const PixelTile& tile,
                          int64_t first_channel, int64_t channels, int64_t turns) {
  const LoweredConv& conv = call.conv;
  const Layout& layout = conv.source;
  if (IsSmall(conv)) return {};
  int64_t offset = tile.first_sample * layout.outer + first_channel * layout.channel;
  Prefetcher::Dimensions dimensions = {
      {{channels, layout.channel}, {}, {}, {}, {tile.samples, layout.outer}}};
  const SourceBox box(conv, phase, tile);
  for (int i = 0; i < kAxes; ++i) {
    if (tile.size[i] * phase[i].taps < box.size[i]) return {};
    dimensions[kAxes - i] = {box.size[i], layout.space[i]};
    offset += box.first[i] * layout.space[i];
  }
  return {call.source, offset, SizeOf(conv.dtype), dimensions, turns};
}

Prefetcher PrefetchResults(const Job& job, const PixelTile& tile, int64_t first_channel,
                           int64_t channels, int64_t turns) {
  const LoweredConv& conv = job.call.conv;
  const OptionalTensor& residual = conv.fusion.residual;
  const Layout& layout = residual ? residual.layout : conv.result;
  if (IsSmall(conv) || (!residual && job.Streams(first_channel | channels))) return {};
  int64_t offset = tile.first_sample * layout.outer + first_channel * layout.channel;
  Prefetcher::Dimensions dimensions = {
      {{channels, layout.channel}, {}, {}, {}, {tile.samples, layout.outer}}};
  for (int i = 0; i < kAxes; ++i) {
    dimensions[kAxes - i] = {tile.size[i] * conv.axes[i].out_stride, layout.space[i]};
    offset += tile.origin[i] * conv.axes[i].out_stride * layout.space[i];
  }
  return {residual ? job.call.fusion.residual : job.call.result, offset,
          SizeOf(residual ? residual.dtype : conv.result_dtype), dimensions, turns};
}

SourceBox::SourceBox(const LoweredConv& conv, const Phase& phase, const PixelTile& tile) {
  for (int i = 0; i < kAxes; ++i) {
    const LoweredAxis& axis = conv.axes[i];
    start[i] = tile.origin[i] * axis.in_stride + phase[i].in_offset;
    const int64_t span =
        phase[i].taps == 0 || tile.size[i] == 0
            ? 0
            : (tile.size[i] - 1) * axis.in_stride + (phase[i].taps - 1) * axis.tap_distance + 1;
    const auto [begin, end] = Inside(axis, start[i], 1, span);
    first[i] = start[i] + begin;
    size[i] = end - begin;
    padded = padded || size[i] < span;
  }
}

void StageBox(const Job& job, const SourceBox& box, int64_t sample, int64_t first_channel,
              int64_t channels, const Extent& strides, float* staged) {
  const LoweredConv& conv = job.call.conv;
  const Layout& layout = conv.source;
  const int64_t offset =
      sample * layout.outer + first_channel * layout.channel + Dot(box.first, layout.space);
  // Longer runs copy faster, above all when they are transposed.
  Extent size = box.size;
  if (strides[1] == size[2] * strides[2] && layout.space[1] == size[2] * layout.space[2]) {
    size[2] *= std::exchange(size[1], 1);
  }
  int64_t columns = channels;
  if (strides[2] == channels && layout.space[2] == channels * layout.channel) {
    columns *= std::exchange(size[2], 1);
  }
  for (int64_t d = 0; d < size[0]; ++d) {
    for (int64_t h = 0; h < size[1]; ++h) {
      job.Fetch({conv.dtype, job.call.source, offset + Dot({d, h, 0}, layout.space),
                 layout.space[2], layout.channel, conv.fusion.source_zero_point},
                staged + Dot({d, h, 0}, strides), strides[2], size[2], columns);
    }
  }
}

void StageSlab(const Job& job, const Slabs& slabs, const Slab& slab, const SlabBox& box,
               PixelTile tile, int64_t first_channel, int64_t channels, float* staged) {
  const LoweredConv& conv = job.call.conv;
  const Layout& layout = conv.source;
  const Extent start = SlabStart(conv, slab, tile);
  for (int i = 0; i < kAxes; ++i) tile.size[i] += (slab.taps[i] - 1) * slabs.pitch()[i];
  const int64_t width = tile.size[2];
  const int64_t stride = conv.axes[2].in_stride;
  const auto [begin, end] = Inside(conv.axes[2], start[2], stride, width);
  const bool bytes = job.GathersBytes();
  const Copies& copies = *job.set.copies;
  const auto fetch = !bytes             ? copies.fetch_blocks
                     : job.packing == 4 ? copies.fetch_quads
                                        : copies.fetch_shorts;
  const auto [first, count] =
      bytes ? job.WordChannels(first_channel, channels) : std::pair(first_channel, channels);
  const auto padding = std::bit_cast<float>(job.PaddingBits());

  tile.ForEachRow([&](int64_t sample, int64_t depth, int64_t height) {
    const Extent at = {start[0] + depth * conv.axes[0].in_stride,
                       start[1] + height * conv.axes[1].in_stride, start[2] + begin * stride};
    const bool inside = at[0] >= 0 && at[0] < conv.axes[0].in_size && at[1] >= 0 &&
                        at[1] < conv.axes[1].in_size && begin < end;
    const int64_t offset = (tile.first_sample + sample) * layout.outer + Dot(at, layout.space);
    float* row = staged + box.Row(sample, depth, height);
    if (inside) {
      fetch({bytes ? job.unpacked->dtype : conv.dtype, job.call.source,
             offset + first * layout.channel, stride * layout.space[2], layout.channel,
             conv.fusion.source_zero_point},
            row + begin * kBlock, box.block_stride, end - begin, count);
    }
    for (int64_t channel = 0; channel < channels; channel += kBlock, row += box.block_stride) {
      std::fill(row, row + (inside ? begin : width) * kBlock, padding);
      if (inside) std::fill(row + end * kBlock, row + width * kBlock, padding);
    }
  });
}

}  // namespace haloconv::cpu
