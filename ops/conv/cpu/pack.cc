#include "ops/conv/cpu/pack.h"

#include <algorithm>
#include <array>
#include <bit>
#include <functional>

#include "ops/conv/cpu/kernels.h"
#include "ops/conv/cpu/staging.h"

namespace haloconv::cpu {
namespace {

bool HasTapsInnermost(const LoweredConv& conv) {
  const Extent dense = DenseStrides(conv.Kernel(), 1);
  for (int i = 0; i < kAxes; ++i) {
    if (conv.axes[i].kernel > 1 && conv.weights.tap[i] != dense[i]) return false;
  }
  return Volume(conv.Kernel()) > 1;
}

void SubtractZeroPoints(const Job& job, int64_t first_channel, int64_t columns, float* panel,
                        const float* end) {
  const OptionalTensor& tensor = job.call.conv.fusion.weight_zero_points;
  if (!tensor) return;
  std::array<float, kMaxVectors * kBlock> zero_points;
  job.Fetch({tensor.dtype, job.call.fusion.weight_zero_points,
             first_channel * tensor.layout.channel, 0, tensor.layout.channel},
            zero_points.data(), 0, 1, columns);
  for (; panel != end; panel += job.tiling.registers.columns) {
    std::transform(panel, panel + columns, zero_points.begin(), panel, std::minus());
  }
}

// Like PackSlab, for channels that count words: pairs of bf16 or int16 weights, or quads of bytes.
template <int kPacking>
void PackWords(const Job& job, const Slabs& slabs, const Slab& slab, int64_t group, int64_t column,
               int64_t channel, int64_t channels, int64_t columns, float* panel) {
  const int64_t pitch = job.tiling.registers.columns;
  alignas(64) std::array<float, kPacking * kBlock * kMaxVectors * kBlock> wide;
  const bool integers = job.GathersBytes();
  const auto narrow = [&](float value) -> uint32_t {
    return integers ? static_cast<int32_t>(value) & ((1 << 32 / kPacking) - 1)
                    : std::bit_cast<uint32_t>(value) >> 16;
  };
  ForEachTap(slabs, slab, {}, [&](int64_t /*shift*/, const Extent& tap) {
    for (int64_t first = channel; first < channel + channels; first += kBlock) {
      const int64_t words = std::min(kBlock, channel + channels - first);
      const int64_t count =
          std::min(kPacking * words, job.unpacked->in_channels - kPacking * first);
      job.Fetch(WeightBlock(job.call, group, column, kPacking * first, tap), wide.data(), pitch,
                count, columns);
      SubtractZeroPoints(job, group * job.call.conv.out_channels + column, columns, wide.data(),
                         wide.data() + count * pitch);
      std::fill(wide.data() + count * pitch, wide.data() + kPacking * words * pitch, 0.0F);
      for (int64_t word = 0; word < words; ++word, panel += pitch) {
        const float* parts = &wide[kPacking * word * pitch];
        for (int64_t i = 0; i < columns; ++i) {
          uint32_t bits = 0;
          for (int part = 0; part < kPacking; ++part)
            bits |= narrow(parts[part * pitch + i]) << (32 / kPacking * part);
          panel[i] = std::bit_cast<float>(bits);
        }
      }
    }
  });
}

void PackFloats(const Job& job, const Slabs& slabs, const Slab& slab, int64_t group, int64_t column,
                int64_t channel, int64_t channels, int64_t columns, float* panel) {
  const int64_t pitch = job.tiling.registers.columns;
  const auto fetch_taps = [&](TensorMatrix from, const Extent& tap_strides, int64_t first,
                              int64_t count) {
    const int64_t origin = from.offset;
    float* to = panel + first * pitch;
    ForEachTap(slabs, slab, {}, [&](int64_t /*shift*/, const Extent& tap) {
      from.offset = origin + Dot(tap, tap_strides);
      job.Fetch(from, to, pitch, count, columns);
      to += channels * pitch;
    });
  };
  const LoweredConv& conv = job.call.conv;
  const int64_t taps = Volume(conv.Kernel());
  alignas(64) std::array<float, 1 << 13> filters;
  if (!HasTapsInnermost(conv) || taps > 9 * Volume(slab.taps) ||
      taps * pitch > std::ssize(filters)) {
    fetch_taps(WeightBlock(job.call, group, column, channel, {}), conv.weights.tap, 0, channels);
    return;
  }
  // One tap's weights lie apart, so whole filters are first turned to [channel][tap][column].
  const int64_t most = std::ssize(filters) / (taps * pitch);
  for (int64_t first = 0; first < channels; first += most) {
    const int64_t count = std::min(most, channels - first);
    const int64_t run = conv.weights.in_channel == taps ? count : 1;
    for (int64_t i = 0; i < count; i += run) {
      TensorMatrix from = WeightBlock(job.call, group, column, channel + first + i, {});
      from.row_stride = 1;
      job.Fetch(from, &filters[i * taps * pitch], pitch, run * taps, columns);
    }
    fetch_taps({DType::kFp32, filters.data(), 0, taps * pitch, 1},
               DenseStrides(conv.Kernel(), pitch), first, count);
  }
}

}  // namespace

LoweredCall WithPlainWeights(LoweredCall call, float* plain) {
  LoweredConv& conv = call.conv;
  const Extent kernel = conv.Kernel();
  const int64_t tap = conv.in_channels * conv.out_channels;
  conv.weight_dtype = DType::kFp32;
  conv.weights = {.group = Volume(kernel) * tap,
                  .out_channel = 1,
                  .in_channel = conv.out_channels,
                  .tap = {kernel[1] * kernel[2] * tap, kernel[2] * tap, tap}};
  call.weights = plain;
  if (conv.pass == Pass::kWeightGradient) {
    conv.bias_stride = 1;
    call.bias = plain + WeightWords(conv);
  }
  return call;
}

TensorMatrix PlainBlock(const LoweredCall& call, int64_t index) {
  const Extent kernel = call.conv.Kernel();
  const Extent tap = {index / (kernel[1] * kernel[2]) % kernel[0], index / kernel[2] % kernel[1],
                      index % kernel[2]};
  return WeightBlock(call, index / Volume(kernel), 0, 0, tap);
}

void CopyToPlainWeights(const Job& job, float* plain) {
  const LoweredConv& conv = job.call.conv;
  for (int64_t item = 0; item < conv.groups * Volume(conv.Kernel()); ++item) {
    job.Fetch(PlainBlock(job.call, item), plain, conv.out_channels, conv.in_channels,
              conv.out_channels);
    plain += conv.in_channels * conv.out_channels;
  }
}

float* AddParts(float* first, int64_t words, int64_t part_stride, int64_t parts) {
  for (int64_t part = 1; part < parts; ++part) {
    std::transform(first, first + words, first + part * part_stride, first, std::plus());
  }
  return first;
}

float* PackSlab(const Job& job, const Slabs& slabs, const Slab& slab, int64_t group, int64_t column,
                int64_t channel, int64_t channels, float* panel) {
  const int64_t pitch = job.tiling.registers.columns;
  const int64_t columns = std::min(pitch, job.call.conv.out_channels - column);
  if (columns < pitch) std::fill_n(panel, Volume(slab.taps) * channels * pitch, 0.0F);
  float* const end = panel + Volume(slab.taps) * channels * pitch;
  const auto pack = job.packing == 4 ? PackWords<4> : job.packing == 2 ? PackWords<2> : PackFloats;
  pack(job, slabs, slab, group, column, channel, channels, columns, panel);
  if (job.packing == 1) {
    SubtractZeroPoints(job, group * job.call.conv.out_channels + column, columns, panel, end);
  }
  return end;
}

// See PanelWords for the layout.
void PackPanels(Job& job, float* /*scratch*/) {
  const LoweredConv& conv = job.call.conv;
  const Tiling& tiling = job.tiling;
  const Slabs slabs(conv, tiling.staged.taps);
  const int64_t per_group = CeilDiv(conv.out_channels, tiling.registers.columns);
  job.ForEachItem(Panels(conv, tiling), [&](int64_t item, int64_t /*next*/) {
    float* panel = job.shared + item * PanelWords(conv, tiling);
    for (int64_t index = 0; index < conv.Phases(); ++index) {
      const Phase phase = conv.PhaseAt(index);
      for (int64_t channel = 0; channel < conv.in_channels; channel += tiling.staged.channels) {
        slabs.ForEach(phase, [&](const Slab& slab) {
          panel = PackSlab(job, slabs, slab, item / per_group,
                           item % per_group * tiling.registers.columns, channel,
                           std::min(tiling.staged.channels, conv.in_channels - channel), panel);
        });
      }
    }
  });
}

}  // namespace haloconv::cpu
