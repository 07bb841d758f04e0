#include "ops/conv/cuda/thin_runner.h"

#include <algorithm>

#include "ops/conv/cuda/thin_params.h"
#include "platform/status.h"

namespace haloconv::cuda {

absl::StatusOr<ThinRunner> ThinRunner::Create(const LoweredConv& conv,
                                              const DeviceDescription& device,
                                              const Tiling& tiling) {
  HALOCONV_ASSIGN_OR_RETURN(const Gpu gpu, Gpu::Open(device));
  const auto variant =
      std::ranges::find(kThinColumns, tiling.registers.columns) - kThinColumns.begin();
  const void* kernel = ThinKernel(conv.dtype, conv.fusion.active, Int(variant));
  HALOCONV_RETURN_IF_ERROR(gpu.Load(kernel, /*large_shared_memory=*/true));
  return ThinRunner{{}, gpu, tiling, ThinSharedMemory(conv, tiling), kernel};
}

absl::Status ThinRunner::Run(LoweredCall call, const HaloconvCall& /*host*/) const {
  using Narrow = Divider<uint32_t>;
  if (call.packed != nullptr) UsePackedWeights(call);
  const LoweredConv& conv = call.conv;
  const Extent& pixels = tiling.work.pixels;
  const SourceRows rows(conv);
  const Phase phase = conv.PhaseAt(0);
  const ThinTerms& terms = memory.terms;
  int64_t lead = FloorMod(phase[2].in_offset * rows.pixel, kSegment);
  // A window keeps the whole problem's pairs, even if its loads are then unaligned.
  if (terms.paired && lead % 2 != terms.first_slot) lead = terms.first_slot;
  const int64_t items = CountPixelTiles(conv, {.batch = 1, .pixels = pixels});
  ThinParams p{.source = static_cast<const uint16_t*>(call.source),
               .weights = static_cast<const uint16_t*>(call.weights) + FirstTapOffset(conv),
               .weight_column_stride = conv.weights.out_channel,
               .epilogue = Epilogue::For(call),
               .source_batch_stride = conv.source.outer,
               .result_batch_stride = conv.result.outer,
               .column_tiles = Narrow(CeilDiv(conv.out_channels, tiling.registers.columns)),
               .workers = static_cast<uint32_t>(std::min(items, tiling.work.workers)),
               .items = static_cast<uint32_t>(items),
               .paired = terms.paired,
               .terms = Int(terms.count),
               .first_slot = static_cast<uint32_t>(terms.first_slot),
               .slots = Narrow(terms.slots),
               .lead = Int(2 * (lead - terms.first_slot)),
               .chunks = Int(terms.chunks),
               .result_entries = Int(memory.result_entries),
               .stages_offset = Int(memory.stages_offset),
               .stage_bytes = Int(memory.stage),
               .terms_offset = Int(memory.terms_offset),
               .source_table_offset = Int(memory.source_table_offset),
               .result_table_offset = Int(memory.result_table_offset)};

  // Terms go in the order in which they lie in a stage, which spreads them over its banks.

  const int64_t row_bytes = memory.source[2] * kSegmentBytes;
  const Extent pixel_bytes = {memory.source[1] * row_bytes, row_bytes, 2 * rows.pixel};
  p.term_dimensions[0] = {Narrow(rows.pixel), 2, conv.weights.in_channel};
  p.term_dimensions[1 + kAxes] = {Narrow(rows.planes), Int(memory.stage / rows.planes),
                                  conv.weights.in_channel};
  std::array<SegmentBox::Axis, kAxes> source;
  std::array<SegmentBox::Axis, kAxes> result;
  for (int i = 0; i < kAxes; ++i) {
    const LoweredAxis& axis = conv.axes[i];
    const int64_t elements = i == 2 ? rows.pixel : 1;
    p.axes[i] = {.tiles = Narrow(CeilDiv(axis.out_size, pixels[i])),
                 .tile = Int(pixels[i]),
                 .in_stride = Int(axis.in_stride * elements),
                 .in_offset = Int(phase[i].in_offset * elements - (i == 2 ? lead : 0))};
    p.term_dimensions[kAxes - i] = {Narrow(axis.kernel), Int(axis.tap_distance * pixel_bytes[i]),
                                    axis.tap_step * conv.weights.tap[i]};
    source[i] = {axis.in_size * elements, rows.strides[i], 0,
                 i == 2 ? lead + memory.width : memory.source[i], pixel_bytes[i] / elements};
    result[i] = {axis.out_size, conv.result.space[i], 0, pixels[i],
                 axis.in_stride * pixel_bytes[i]};
  }
  p.loads = SegmentBox(source, {.stride = rows.planes == 1 ? 0 : conv.source.channel,
                                .end = rows.planes,
                                .shared_step = memory.stage / rows.planes});
  p.loads.ChooseVector(call.source, conv.source.outer | p.axes[2].in_offset);
  p.stores = SegmentBox(result);
  return gpu.Run({kernel, int64_t{p.workers} * p.column_tiles.divisor(), 128 * kThinWarpgroups, &p,
                  memory.total},
                 call.stream);
}

}  // namespace haloconv::cuda
