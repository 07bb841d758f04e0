#include "ops/conv/cuda/halo_runner.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "ops/conv/cuda/source_copy.h"
#include "platform/cuda/runtime.h"
#include "platform/cuda/tensor_map.h"
#include "tiling/cuda/source_copy.h"

namespace haloconv::cuda {
namespace {

// Of one channel's pixels in a load of a transposed source: the widest swizzle.
constexpr int kRunBytes = 128;

// From filter coordinates to the row-major number of a tap.
Extent TapStrides(const LoweredConv& conv) {
  return {conv.axes[1].kernel * conv.axes[2].kernel, conv.axes[2].kernel, 1};
}

TapMoves Moves(const Slab& slab, const Extent& steps) {
  const int64_t row_length = (slab.taps[2] - 1) * steps[2];
  return {Int(steps[2]), Int(steps[1] - row_length),
          Int(steps[0] - (slab.taps[1] - 1) * steps[1] - row_length)};
}

// The two planes of padding at the ends of a folded axis are not worth a test on every plane.
bool MayBePadding(const LoweredConv& conv, const Slab& slab, const HaloParams& params) {
  for (int i = 0; i < kAxes; ++i) {
    const HaloAxis& axis = params.axes[i];
    const int64_t last_origin = (conv.axes[i].PhaseOutputs() - 1) / axis.tile * axis.tile;
    const bool outside = slab.in_offset[i] < axis.first_useful ||
                         last_origin * axis.in_stride + slab.in_offset[i] >= axis.in_size;
    // Padding that is not zero counts like any other value.
    const bool zeros = conv.fusion.source_zero_point == 0;
    if (axis.in_size == 0 || (outside && zeros && i != params.folded_axis)) return true;
  }
  return false;
}

const void* FindKernel(const LoweredConv& conv, int variant) {
  switch (FormatOf(conv)) {
    case Format::kFused:
      return HaloKernelFused(variant);
    case Format::kTf32:
      return HaloKernelTf32(variant);
    case Format::kSplit:
      return HaloKernelSplit(variant);
    case Format::kBytes:
      return HaloKernelBytes(variant);
    default:
      return (conv.dtype == DType::kBf16 ? HaloKernelBf16 : HaloKernelFp16)(variant);
  }
}

MapElement ElementOf(const LoweredConv& conv) {
  return {SizeOf(conv.dtype), FormatOf(conv) == Format::kTf32};
}

}  // namespace

HaloRunner::HaloRunner(const Gpu& gpu, const LoweredConv& original, const HaloSetup& setup,
                       const Tiling& tiling)
    : gpu_(gpu),
      tiling_(tiling),
      flattening_(setup.flattening),
      transposed_(setup.transposed),
      packs_weights_(setup.packs_weights),
      packed_plane_bytes_(PackedPlaneBytes(Reshape(original, tiling))),
      slabs_(setup.conv, tiling.staged.taps),
      box_(slabs_.BoxFor(PlaneOutputs(tiling))),
      shared_bytes_(HaloSharedMemory(setup.conv, tiling, box_).total) {
  const LoweredConv& conv = setup.conv;
  for (const bool packed : {false, true}) {
    kernels_[packed ? 1 : 0] =
        FindKernel(conv, FindHaloVariant(FormatOf(conv), tiling, TransposedOperand(packed)));
  }
  HaloParams& p = constant_;
  const int row_bytes = Int(SizeOf(conv.dtype) * tiling.staged.channels);
  p.other_type = conv.dtype == DType::kFp16 || conv.dtype == DType::kUint8;
  p.column_tiles = Divider<uint32_t>(CeilDiv(conv.out_channels, tiling.registers.columns));
  p.groups = Divider<uint32_t>(conv.groups);
  p.phase_count = Divider<uint32_t>(conv.Phases());
  p.tile_batch = Int(tiling.work.batch);
  p.round_tiles =
      Divider<uint32_t>(CeilDiv(tiling.work.workers, ColumnTiles(conv, tiling) * conv.Phases()));
  p.splits_log2 = std::countr_zero<uint64_t>(Splits(tiling));
  p.multiplies_filler = setup.multiplies_filler;
  p.in_channels = Int(conv.in_channels);
  p.group_channels = Int(tiling.source_copy_mib > 0 ? CopiedChannels(conv) : conv.in_channels);
  p.staged_channels = Int(tiling.staged.channels);
  p.chunks = Int(CeilDiv(conv.in_channels, tiling.staged.channels));
  p.steps = row_bytes / kStepBytes;
  p.last_steps =
      Int(CeilDiv(p.in_channels - (p.chunks - 1) * p.staged_channels, StepChannels(conv.dtype)));

  const Extent box_strides = {box_[1] * box_[2], box_[2], 1};
  for (int i = 0; i < kAxes; ++i) {
    HaloAxis& axis = p.axes[i];
    axis.tile = Int(tiling.work.pixels[i]);
    axis.box = Divider<uint32_t>(box_[i]);
    axis.box_outputs = Int(PlaneOutputs(tiling)[i]);
    axis.in_stride = Int(conv.axes[i].in_stride);
    filter_steps_[i] = slabs_.FilterStep(i) * TapStrides(conv)[i];
    box_steps_[i] = slabs_.pitch()[i] * box_strides[i] * row_bytes / 16;
  }
  p.folded_axis = tiling.registers.folded_axis;
  if (p.folded_axis != kNoAxis) p.folded_tap_step = Int(filter_steps_[p.folded_axis]);

  const MmaTiles tiles(tiling, box_);
  p.mma_tiles = tiles.count;
  p.group_stride = Int(tiles.group_stride);
  std::ranges::transform(tiles.offsets, p.mma_offsets, Int);
  p.source_layout = transposed_ == Transposed::kSource && !TurnsStages(conv)
                        ? MatrixLayout(2 * kMmaRows, 8 * 2 * kMmaRows)
                        : MatrixLayout(row_bytes, p.group_stride * row_bytes);
  p.weight_layout = MatrixLayout(row_bytes, 8 * row_bytes);

  const RowPieces pieces(conv.axes[2], box_[2]);
  const bool by_runs = transposed_ == Transposed::kSource;
  const int run = kRunBytes / Int(SizeOf(conv.dtype));
  p.pieces = by_runs ? tiles.count * kMmaRows / run : Int(pieces.count);
  p.piece_step = by_runs ? run : Int(pieces.width * conv.axes[2].in_stride);
  p.piece_bytes = row_bytes * (by_runs ? run : Int(pieces.width));

  const HaloSharedMemory memory(conv, tiling, box_);
  p.box_bytes = Int(memory.box_bytes);
  p.input_stage_bytes = Int(memory.input_stage);
  p.weights_offset = Int(memory.weights_offset);
  p.tap_bytes = Int(memory.tap);
  p.barriers_offset = Int(memory.barriers_offset);
  p.input_stages = Int(tiling.stages.input);
  p.resident = tiling.resident_weights;
  p.weight_stages = Int(memory.weight_stages);
  if (PreparesStages(conv)) p.prepared_barriers = 2 * (p.input_stages + p.weight_stages + 1);
  p.weight_stage_taps =
      Int(p.resident ? Volume(conv.Kernel()) / Fold(tiling) : tiling.staged.weight_taps);
  p.weight_stage_bytes = Int(p.weight_stage_taps * memory.tap);
}

absl::StatusOr<HaloRunner> HaloRunner::Create(const LoweredConv& original,
                                              const DeviceDescription& device,
                                              const Tiling& tiling) {
  HALOCONV_ASSIGN_OR_RETURN(const Gpu gpu, Gpu::Open(device));
  const HaloRunner runner(gpu, original, HaloSetup(original, tiling), tiling);
  for (const void* kernel : runner.kernels_)
    HALOCONV_RETURN_IF_ERROR(gpu.Load(kernel, /*large_shared_memory=*/true));
  if (runner.packs_weights_) HALOCONV_RETURN_IF_ERROR(gpu.LoadPacking(original.dtype));
  HALOCONV_RETURN_IF_ERROR(LoadCopyKernels(gpu, original, tiling));
  return runner;
}

Transposed HaloRunner::TransposedOperand(bool packed) const {
  return packed && transposed_ == Transposed::kWeights ? Transposed::kNeither : transposed_;
}

void HaloRunner::SetSizes(const LoweredConv& conv, HaloParams& p) const {
  p.items = HaloItems(conv, tiling_);
  p.batch = Int(conv.batch);
  p.result_batch_stride = conv.result.outer;
  for (int i = 0; i < kAxes; ++i) {
    HaloAxis& axis = p.axes[i];
    axis.tiles = Divider<uint32_t>(CeilDiv(conv.axes[i].PhaseOutputs(), axis.tile));
    axis.in_size = Int(conv.axes[i].in_size);
    axis.first_useful = axis.in_size == 0 ? 0 : -Int(box_[i] - 1) * axis.in_stride;
    axis.result_stride = conv.axes[i].out_stride * conv.result.space[i];
    axis.residual_stride = conv.axes[i].out_stride * conv.fusion.residual.layout.space[i];
  }
  if (p.folded_axis != kNoAxis) p.folded_result_stride = p.axes[p.folded_axis].result_stride;
  int taps = 0;
  for (int64_t index = 0; index < conv.Phases(); ++index) {
    const Phase phase = UnfoldedPhase(conv, p.folded_axis, index);
    p.phases[index] = ListPhase(conv, slabs_, phase, p.slab_count, [&](const Slab& slab, int at) {
      p.slabs[at] = {
          .in_offset = {Int(slab.in_offset[0]), Int(slab.in_offset[1]), Int(slab.in_offset[2])},
          .first_tap = Int(Dot(slab.first_tap, TapStrides(conv))),
          .weights_offset = p.weights_offset + (p.resident ? taps * Int(p.tap_bytes) : 0),
          .taps = static_cast<uint16_t>(Volume(slab.taps)),
          .last_column = static_cast<uint8_t>(slab.taps[2] - 1),
          .last_row = static_cast<uint8_t>(slab.taps[1] - 1),
          .whole_rows =
              slab.taps[2] == kUnrolledWidth && (p.weight_stage_taps % kUnrolledWidth == 0 ||
                                                 p.weight_stage_taps >= Volume(slab.taps)),
          .may_be_padding = MayBePadding(conv, slab, p),
          .filter_moves = Moves(slab, filter_steps_),
          .box_moves = Moves(slab, box_steps_)};
      taps += Int(Volume(slab.taps));
    });
  }
}

absl::Status HaloRunner::MapSource(const LoweredCall& call, HaloParams& params) const {
  const LoweredConv& conv = call.conv;
  // A window that lies wholly in the padding has no source, and never uses the map.
  if (Volume(conv.InSize()) == 0) return absl::OkStatus();
  MapDimension dimensions[2 + kAxes] = {
      {conv.groups * params.group_channels, conv.source.channel, tiling_.staged.channels}};
  for (int i = 0; i < kAxes; ++i)
    dimensions[kAxes - i] = {conv.axes[i].in_size, conv.source.space[i], box_[i],
                             conv.axes[i].in_stride};
  dimensions[1].box = RowPieces(conv.axes[2], box_[2]).width;
  dimensions[1 + kAxes] = {conv.batch, conv.source.outer, tiling_.work.batch};
  if (transposed_ == Transposed::kSource) {
    // One load for each run.
    for (MapDimension& outer : absl::MakeSpan(dimensions).subspan(2))
      outer = {outer.size, outer.stride};
    dimensions[1].box = params.piece_step;
    std::swap(dimensions[0], dimensions[1]);
  }
  return EncodeTensorMap(call.source, ElementOf(conv), dimensions, params.source);
}

absl::Status HaloRunner::MapWeights(const LoweredCall& call, HaloParams& params) const {
  const LoweredConv& conv = call.conv;
  const int64_t columns = tiling_.registers.columns;
  const MapDimension inputs{conv.in_channels, conv.weights.in_channel, tiling_.staged.channels};
  const MapDimension taps{Volume(conv.Kernel()), TapStride(conv)};
  const MapDimension groups{conv.groups, conv.weights.group};
  const MapDimension planes{Planes(FormatOf(conv)), packed_plane_bytes_ / SizeOf(conv.dtype)};
  if (TransposedOperand(call.packed != nullptr) != Transposed::kWeights) {
    return EncodeTensorMap(
        call.weights, ElementOf(conv),
        {inputs, taps, {conv.out_channels, conv.weights.out_channel, columns}, groups, planes},
        params.weights);
  }
  const int row = HaloVariant{.columns = Int(columns)}.WeightRow();
  params.weight_layout = MatrixLayout(2 * row, 8 * 2 * row);
  return EncodeTensorMap(
      call.weights, ElementOf(conv),
      {{row, 1, row}, inputs, {conv.out_channels / row, row, columns / row}, taps, groups},
      params.weights);
}

absl::Status HaloRunner::Run(LoweredCall call, const HaloconvCall& /*host*/) const {
  bool just_packed = call.packed == nullptr && packs_weights_;
  if (just_packed) {
    call.packed = static_cast<std::byte*>(call.workspace) +
                  (tiling_.result_copy_mib + tiling_.source_copy_mib) * kMebibyte;
    HALOCONV_RETURN_IF_ERROR(gpu_.PackWeights(call, tiling_));
  }
  const auto convolve = [&](const LoweredCall& window) { return Convolve(window); };
  const auto reshape = [&](LoweredCall window) {
    window.conv = MergePhases(MergeGroups(window.conv, tiling_.merged_groups),
                              tiling_.merged_phase_axes, tiling_.taps_innermost);
    if (tiling_.source_copy_mib > 0)
      return RunOnCopies(gpu_, window, tiling_, convolve, std::exchange(just_packed, false));
    window.conv = Unroll(window.conv, tiling_.unrolled_axes, tiling_.taps_innermost);
    return Convolve(window);
  };
  return tiling_.result_copy_mib > 0 ? RunThroughResultCopy(gpu_, call, tiling_, reshape)
                                     : reshape(call);
}

absl::Status HaloRunner::Convolve(LoweredCall call) const {
  if (call.packed != nullptr) UsePackedWeights(call);
  call.conv = flattening_(call.conv);
  HaloParams params = constant_;
  params.epilogue = Epilogue::For(call);
  // An empty source is not multiplied at all.
  if (call.conv.fusion.source_zero_point != 0 && Volume(call.conv.InSize()) > 0) {
    params.epilogue.weight_sums =
        static_cast<const int32_t*>(call.packed) + packed_plane_bytes_ / 4;
  }
  SetSizes(call.conv, params);
  if (params.multiplies_filler) {
    params.repair = RepairParams::For(call, Int(std::max<int64_t>(tiling_.merged_groups, 1)),
                                      params.group_channels);
  }
  const int splits = Int(Splits(tiling_));
  const int64_t blocks = splits > 1 ? int64_t{params.items} * splits
                                    : std::min<int64_t>(params.items, tiling_.work.workers);
  return OnDevice(gpu_.index(), [&] {
    HALOCONV_RETURN_IF_ERROR(MapSource(call, params));
    HALOCONV_RETURN_IF_ERROR(MapWeights(call, params));
    return gpu_.Run({kernels_[call.packed != nullptr ? 1 : 0], blocks,
                     128 * Int(tiling_.registers.warpgroups + 1), &params, shared_bytes_, splits},
                    call.stream);
  });
}

}  // namespace haloconv::cuda
