#include "ops/conv/cuda/banded_runner.h"

#include <algorithm>

#include "ops/conv/cuda/banded_params.h"
#include "platform/status.h"

namespace haloconv::cuda {
namespace {

PlaneMoves MovesOf(const LoweredConv& conv, const Layout& layout, const Extent& size,
                   const ChannelPlanes& planes, Range rows, Range columns) {
  const int64_t row_bytes = planes.sides[2] * kSegmentBytes;
  return {.box = SegmentBox(
              {{{conv.batch, layout.outer, 0, planes.sides[0], planes.sample_pitch * kSegmentBytes},
                {size[1], layout.space[1], rows.begin, rows.end, row_bytes},
                {size[2], layout.space[2], columns.begin, columns.end, 2}}}),
          .channel_stride = layout.channel,
          .plane_stride = layout.space[0],
          .channel_vector = ChannelVector(layout, conv.groups),
          .pitch = Int(planes.pitch)};
}

}  // namespace

absl::StatusOr<BandedRunner> BandedRunner::Create(const LoweredConv& conv,
                                                  const DeviceDescription& device,
                                                  const Tiling& tiling) {
  HALOCONV_ASSIGN_OR_RETURN(const Gpu gpu, Gpu::Open(device));
  const void* kernel = (conv.dtype == DType::kBf16 ? BandedKernelBf16 : BandedKernelFp16)(
      FindBandedVariant(conv, tiling), ChannelVector(conv.source, conv.groups) > 1,
      conv.fusion.active);
  HALOCONV_RETURN_IF_ERROR(gpu.Load(kernel, /*large_shared_memory=*/true));
  return BandedRunner{{}, gpu, tiling, BandedSharedMemory(conv, tiling), kernel};
}

absl::Status BandedRunner::Run(LoweredCall call, const HaloconvCall& /*host*/) const {
  using Narrow = Divider<uint32_t>;
  if (call.packed != nullptr) UsePackedWeights(call);
  const LoweredConv& conv = call.conv;
  const Extent& pixels = tiling.work.pixels;
  const Phase phase = conv.PhaseAt(0);
  const int64_t items = CountPixelTiles(conv, tiling.work);
  BandedParams p{
      .source = static_cast<const uint16_t*>(call.source),
      .weights = static_cast<const uint16_t*>(call.weights) + FirstTapOffset(conv),
      .weight_channel_stride = conv.weights.group,
      .epilogue = Epilogue::For(call),
      .loads = MovesOf(conv, conv.source, conv.InSize(), memory.source,
                       UsefulSource(conv.axes[1], pixels[1], 0),
                       UsefulSource(conv.axes[2], pixels[2], memory.band.lead)),
      .stores = MovesOf(conv, conv.result, conv.OutSize(), memory.result,
                        {0, std::min(pixels[1], conv.axes[1].out_size)},
                        {0, std::min(pixels[2], conv.axes[2].out_size)}),

      .channel_tiles = Narrow(ChannelTiles(conv)),
      .workers = static_cast<uint32_t>(BandedWorkers(items, tiling)),
      .items = static_cast<uint32_t>(items),
      .tile_batch = Narrow(tiling.work.batch),
      .stacked = !tiling.registers.patches,
      .tile_rows = Narrow(pixels[1]),
      .row_segments = Narrow(pixels[2] / kSegment),
      .source_planes = static_cast<uint32_t>(conv.axes[0].in_size),
      .result_planes = Int(conv.axes[0].out_size),
      .band_steps = Int(memory.band.steps),
      .band_lead = Int(memory.band.lead),
      .band_words = Int(memory.band_words),
      .band_plane_words = Int(conv.axes[1].kernel * memory.band.steps * kBandStep),
      .bands_offset = Int(memory.bands_offset),
      .tap_row_bytes = Int(conv.axes[1].tap_distance * memory.source.sides[2] * kSegmentBytes),
      .second_stage = Int((tiling.stages.input - 1) * memory.source.Bytes()),
      .repair = RepairParams::For(call, 1, 1)};
  p.epilogue.channels = Int(conv.groups);
  for (int i = 0; i < kAxes; ++i) {
    const LoweredAxis& axis = conv.axes[i];
    p.axes[i] = {.tiles = Narrow(CeilDiv(axis.out_size, pixels[i])),
                 .tile = Int(pixels[i]),
                 .in_stride = Int(axis.in_stride),
                 .in_offset = Int(phase[i].in_offset - (i == 2 ? memory.band.lead : 0)),
                 .tap_distance = Int(axis.tap_distance),
                 .taps = Narrow(axis.kernel),
                 .weight_stride = axis.tap_step * conv.weights.tap[i]};
  }
  p.loads.planes_offset = BandedSharedMemory::kSourceOffset;
  p.loads.table_offset = Int(memory.source_table_offset);
  p.loads.table_entries = Int(memory.source_entries);
  p.loads.box.ChooseVector(call.source,
                           conv.source.channel | conv.source.space[0] | p.axes[2].in_offset);
  p.stores.planes_offset = Int(memory.result_offset);
  p.stores.table_offset = Int(memory.result_table_offset);
  p.stores.table_entries = Int(tiling.registers.rows / kSegment);
  p.stores.box.ChooseVector(
      call.result, conv.result.channel | conv.result.space[0] |
                       static_cast<int64_t>(reinterpret_cast<uintptr_t>(call.fusion.residual) / 2));
  return gpu.Run({kernel, int64_t{p.workers} * p.channel_tiles.divisor(), 32 * kBandedChannels, &p,
                  memory.total},
                 call.stream);
}

}  // namespace haloconv::cuda
