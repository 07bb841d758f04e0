#include "ops/conv/cuda/halo_runner.h"

#include <algorithm>

#include "ops/conv/cuda/copy_params.h"
#include "ops/conv/cuda/pack_params.h"
#include "ops/conv/cuda/repair_params.h"
#include "ops/conv/cuda/source_copy.h"
#include "platform/cuda/runtime.h"
#include "platform/cuda/tensor_map.h"
#include "tiling/cuda/source_copy.h"

namespace haloconv::cuda {
namespace {

// Validation has bounded every value that goes through this.
int Int(int64_t value) { return static_cast<int>(value); }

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
    if (axis.in_size == 0 || (outside && i != params.folded_axis)) return true;
  }
  return false;
}

}  // namespace

HaloRunner::HaloRunner(const Gpu& gpu, const LoweredConv& conv, const Tiling& tiling)
    : gpu_(gpu),
      tiling_(tiling),
      slabs_(conv, tiling.staged.taps),
      box_(slabs_.BoxFor(PlaneOutputs(tiling))),
      shared_bytes_(HaloSharedMemory(conv, tiling, box_).total),
      kernel_(
          (conv.dtype == DType::kBf16 ? HaloKernelBf16 : HaloKernelFp16)(FindHaloVariant(tiling))) {
  HaloParams& p = constant_;
  p.column_tiles = Divider<uint32_t>(CeilDiv(conv.out_channels, tiling.registers.columns));
  p.groups = Divider<uint32_t>(conv.groups);
  p.phase_count = Divider<uint32_t>(conv.Phases());
  p.tile_batch = Int(tiling.work.batch);
  p.result_batch_stride = conv.result.outer;
  p.in_channels = Int(conv.in_channels);
  p.group_channels = Int(tiling.source_copy_mib > 0 ? CopiedChannels(conv) : conv.in_channels);
  p.staged_channels = Int(tiling.staged.channels);
  p.chunks = Int(CeilDiv(conv.in_channels, tiling.staged.channels));
  p.steps = p.staged_channels / kMmaDepth;
  p.last_steps = Int(CeilDiv(p.in_channels - (p.chunks - 1) * p.staged_channels, kMmaDepth));

  const Extent box_strides = {box_[1] * box_[2], box_[2], 1};
  for (int i = 0; i < kAxes; ++i) {
    HaloAxis& axis = p.axes[i];
    axis.tile = Int(tiling.work.pixels[i]);
    axis.box = Divider<uint32_t>(box_[i]);
    axis.box_outputs = Int(PlaneOutputs(tiling)[i]);
    axis.in_stride = Int(conv.axes[i].in_stride);
    axis.result_stride = conv.axes[i].out_stride * conv.result.space[i];
    filter_steps_[i] = slabs_.FilterStep(i) * TapStrides(conv)[i];
    box_steps_[i] = slabs_.pitch()[i] * box_strides[i] * tiling.staged.channels / 8;
  }
  p.folded_axis = tiling.registers.folded_axis;
  if (p.folded_axis != kNoAxis) {
    p.folded_tap_step = Int(filter_steps_[p.folded_axis]);
    p.folded_result_stride = p.axes[p.folded_axis].result_stride;
  }

  const MmaTiles tiles(tiling, box_);
  p.mma_tiles = tiles.count;
  p.group_stride = Int(tiles.group_stride);
  std::ranges::transform(tiles.offsets, p.mma_offsets, Int);
  const int row_bytes = 2 * p.staged_channels;
  p.source_layout = MatrixLayout(row_bytes, p.group_stride * row_bytes);
  p.weight_layout = MatrixLayout(row_bytes, 8 * row_bytes);

  const HaloSharedMemory memory(conv, tiling, box_);
  p.box_bytes = Int(memory.box_bytes);
  p.input_stage_bytes = Int(memory.input_stage);
  p.weights_offset = Int(memory.weights_offset);
  p.tap_bytes = Int(memory.tap);
  p.barriers_offset = Int(memory.barriers_offset);
  p.input_stages = Int(tiling.stages.input);
  p.resident = tiling.resident_weights;
  p.weight_stages = p.resident ? 1 : Int(tiling.stages.weights);
  p.weight_stage_taps =
      Int(p.resident ? Volume(conv.Kernel()) / Fold(tiling) : tiling.staged.weight_taps);
  p.weight_stage_bytes = Int(p.weight_stage_taps * memory.tap);
}

absl::StatusOr<HaloRunner> HaloRunner::Create(const LoweredConv& original,
                                              const DeviceDescription& device,
                                              const Tiling& tiling) {
  HALOCONV_ASSIGN_OR_RETURN(const Gpu gpu, Gpu::Open(device));
  const LoweredConv conv = Reshape(original, tiling);
  const HaloRunner runner(gpu, conv, tiling);
  HALOCONV_RETURN_IF_ERROR(gpu.Load(runner.kernel_, /*large_shared_memory=*/true));
  if (!WeightsAreMappable(conv)) HALOCONV_RETURN_IF_ERROR(gpu.Load(PackKernel(SizeOf(conv.dtype))));
  if (tiling.source_copy_mib > 0)
    HALOCONV_RETURN_IF_ERROR(gpu.Load(CopyKernel(tiling.unrolled_axes > 0)));
  if (tiling.merged_groups > 1) HALOCONV_RETURN_IF_ERROR(gpu.Load(RepairKernel(conv.dtype)));
  return runner;
}

void HaloRunner::SetSizes(const LoweredConv& conv, HaloParams& p) const {
  p.items = HaloItems(conv, tiling_);
  p.batch = Int(conv.batch);
  for (int i = 0; i < kAxes; ++i) {
    HaloAxis& axis = p.axes[i];
    axis.tiles = Divider<uint32_t>(CeilDiv(conv.axes[i].PhaseOutputs(), axis.tile));
    axis.in_size = Int(conv.axes[i].in_size);
    axis.first_useful = axis.in_size == 0 ? 0 : -Int(box_[i] - 1) * axis.in_stride;
  }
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

absl::Status HaloRunner::SetTensorMaps(const LoweredCall& call, HaloParams& params) const {
  const LoweredConv& conv = call.conv;
  const auto axis = [&](int i) {
    return MapDimension{conv.axes[i].in_size, conv.source.space[i], box_[i],
                        conv.axes[i].in_stride};
  };
  // A window that lies wholly in the padding has no source, and never uses the map.
  if (Volume(conv.InSize()) > 0) {
    HALOCONV_RETURN_IF_ERROR(
        EncodeTensorMap(call.source,
                        {{conv.groups * params.group_channels, 1, tiling_.staged.channels},
                         axis(2),
                         axis(1),
                         axis(0),
                         {conv.batch, conv.source.outer, tiling_.work.batch}},
                        params.source));
  }
  return EncodeTensorMap(call.weights,
                         {{conv.in_channels, 1, tiling_.staged.channels},
                          {Volume(conv.Kernel()), TapStride(conv)},
                          {conv.out_channels, conv.weights.out_channel, tiling_.registers.columns},
                          {conv.groups, conv.weights.group}},
                         params.weights);
}

absl::Status HaloRunner::Run(LoweredCall call, const HaloconvCall& /*host*/) const {
  const int64_t copy_bytes = tiling_.source_copy_mib * kMebibyte;
  if (call.packed == nullptr && !WeightsAreMappable(Reshape(call.conv, tiling_))) {
    call.packed = static_cast<std::byte*>(call.workspace) + copy_bytes;
    HALOCONV_RETURN_IF_ERROR(gpu_.PackWeights(call, tiling_));
  }
  call.conv = MergeGroups(call.conv, tiling_.merged_groups);

  if (copy_bytes == 0) return Convolve(call);
  return RunOnCopies(gpu_, call, tiling_,
                     [&](const LoweredCall& window) { return Convolve(window); });
}

absl::Status HaloRunner::Convolve(LoweredCall call) const {
  if (call.packed != nullptr) UsePackedWeights(call);
  HaloParams params = constant_;
  params.epilogue = Epilogue::For(call);
  SetSizes(call.conv, params);
  return OnDevice(gpu_.index(), [&] {
    HALOCONV_RETURN_IF_ERROR(SetTensorMaps(call, params));
    HALOCONV_RETURN_IF_ERROR(
        gpu_.Run({kernel_, std::min<int64_t>(params.items, tiling_.work.workers),
                  128 * Int(tiling_.registers.warpgroups + 1), &params, shared_bytes_},
                 call.stream));
    return tiling_.merged_groups > 1 ? RepairMergedGroups(call) : absl::OkStatus();
  });
}

absl::Status HaloRunner::RepairMergedGroups(const LoweredCall& call) const {
  using Wide = Divider<uint64_t>;

  const LoweredConv& conv = call.conv;
  const Extent size = conv.OutSize();
  const int64_t channels = conv.groups * conv.out_channels;
  const int64_t units = conv.batch * Volume(size) * CeilDiv(channels, kRepairChannels);
  const RepairParams params{.call = call,
                            .merged_groups = Int(tiling_.merged_groups),
                            .group_channels = constant_.group_channels,
                            .channels_last = conv.result.channel == 1,
                            .dense = HasDenseResult(conv),
                            .units = static_cast<uint64_t>(units),
                            .pixel_units = Wide(CeilDiv(channels, kRepairChannels)),
                            .sizes = {Wide(size[0]), Wide(size[1]), Wide(size[2])}};
  return gpu_.Run({RepairKernel(conv.dtype), CeilDiv(units, kRepairUnits * kRepairThreads),
                   kRepairThreads, &params},
                  call.stream);
}

}  // namespace haloconv::cuda
