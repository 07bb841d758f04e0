// Packs weights into the panels that the microkernel reads. See PanelWords for the layout.
#if defined(HALOCONV_OPS_CONV_CPU_PACK_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef HALOCONV_OPS_CONV_CPU_PACK_INL_H_
#undef HALOCONV_OPS_CONV_CPU_PACK_INL_H_
#else
#define HALOCONV_OPS_CONV_CPU_PACK_INL_H_
#endif

#include "hwy/highway.h"
#include "ops/conv/cpu/kernels.h"
#include "ops/conv/cpu/staging-inl.h"

HWY_BEFORE_NAMESPACE();
namespace haloconv::cpu::HWY_NAMESPACE {

// Where a block of columns finds its weights, as input channels by columns.
HWY_INLINE TensorMatrix WeightBlock(const LoweredCall& call, const Tiling& tiling, int64_t group,
                                    int64_t column, int64_t channel, const Extent& tap) {
  const WeightMap& map = call.conv.weights;
  const int64_t column_stride = tiling.merged_groups > 1 ? map.group : map.out_channel;
  return {call.conv.weight_dtype, call.weights,
          group * map.group + column * column_stride + channel * map.in_channel + Dot(tap, map.tap),
          map.in_channel, column_stride};
}

// Writes a slab's terms for one block of columns, and returns their end.
inline float* PackSlab(const Job& job, const Slabs& slabs, const Slab& slab, const Scratch& scratch,
                       int64_t group, int64_t column, int64_t channel, float* panel) {
  const LoweredConv& conv = job.call.conv;
  const int64_t pitch = job.tiling.registers.columns;
  const int64_t columns = std::min(pitch, Columns(conv, job.tiling) - column);
  const int64_t channels = std::min(job.tiling.staged.channels, conv.in_channels - channel);
  if (columns < pitch) std::fill_n(panel, Volume(slab.taps) * channels * pitch, 0.0F);
  ForEachTap(slabs, slab, scratch, [&](int64_t /*shift*/, const Extent& tap) HWY_ATTR {
    Fetch(WeightBlock(job.call, job.tiling, group, column, channel, tap), panel, pitch, channels,
          columns);
    panel += channels * pitch;
  });
  return panel;
}

inline void PackPanels(Job& job, float* /*scratch*/) {
  const LoweredConv& conv = job.call.conv;
  const Tiling& tiling = job.tiling;
  const Slabs slabs(conv, tiling.staged.taps);
  const Scratch scratch(conv, tiling);
  const int64_t per_group = CeilDiv(Columns(conv, tiling), tiling.registers.columns);
  for (int64_t item = job.TakeItem(); item < Panels(conv, tiling); item = job.TakeItem()) {
    float* panel = job.shared + item * PanelWords(conv, tiling);
    for (int64_t index = 0; index < conv.Phases(); ++index) {
      const Phase phase = conv.PhaseAt(index);
      for (int64_t channel = 0; channel < conv.in_channels; channel += tiling.staged.channels) {
        slabs.ForEach(phase, [&](const Slab& slab) HWY_ATTR {
          panel = PackSlab(job, slabs, slab, scratch, item / per_group,
                           item % per_group * tiling.registers.columns, channel, panel);
        });
      }
    }
  }
}

}  // namespace haloconv::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
