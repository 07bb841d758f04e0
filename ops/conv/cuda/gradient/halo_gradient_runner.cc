#include "ops/conv/cuda/gradient/halo_gradient_runner.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "ops/conv/cuda/gradient/halo_gradient_tables.h"
#include "ops/conv/cuda/source_copy.h"
#include "platform/cuda/runtime.h"
#include "platform/cuda/tensor_map.h"
#include "tiling/cuda/weights.h"

namespace haloconv::cuda::gradient {
namespace {

using Narrow = Divider<uint32_t>;

Partials PartialsOf(const LoweredConv& conv, const Blueprint& plan) {
  const int64_t unrolled_axes = plan.copies.unrolled_axes();
  Partials partials{.conv = plan.conv,
                    .parts = plan.schedule.splits,
                    .first_channel = plan.schedule.whole_channels,
                    .taps_innermost = StoresTapsInnermost(plan.conv, plan.item)};
  for (int64_t i = kAxes - unrolled_axes; i < kAxes; ++i) {
    partials.unrolled_taps[i] = plan.copies.OfSource(conv).axes[i].kernel;
  }
  return partials;
}

bool HasVectors(const LoweredConv& conv, const WeightMap& map) {
  int64_t all = conv.in_channels | map.out_channel;
  for (int i = 0; i < kAxes; ++i) all |= conv.axes[i].kernel > 1 ? map.tap[i] : 0;
  return map.in_channel == 1 && map.alignment >= kVectorBytes && all % 4 == 0;
}

absl::Status CheckPlanarWindow(const LoweredCall& window) {
  const uintptr_t addresses =
      reinterpret_cast<uintptr_t>(window.source) | reinterpret_cast<uintptr_t>(window.result);
  const bool empty = window.conv.batch * Volume(window.conv.OutSize()) == 0;
  if (empty || (addresses % kVectorBytes == 0 && CanBePlanar(window.conv))) return absl::OkStatus();
  return Invalid("this plan reads channels-first tensors in place, and needs windows on its grid");
}

const void* FindKernel(DType dtype, Variant variant) {
  return (dtype == DType::kFp32   ? KernelFp32
          : dtype == DType::kFp16 ? KernelFp16
                                  : KernelBf16)(variant);
}

// The result's copy is never unrolled.
Tiling ForResultCopy(Tiling tiling) {
  tiling.unrolled_axes = 0;
  return tiling;
}

// A box takes every `steps`-th pixel of a tensor of `sizes`.
absl::Status EncodeBoxes(const void* data, MapDimension channels, const BoxOrder& order,
                         const Sides& box, const Sides& sizes, const Layout& layout,
                         const Sides& steps, const ItemShape& item, CUtensorMap& map) {
  MapDimension dimensions[1 + kSides] = {channels};
  for (int s = 0; s < kSides; ++s) {
    const int side = order[s];
    dimensions[1 + s] = {sizes[side], side == kBatchSide ? layout.outer : layout.space[side],
                         box[side], box[side] > 1 ? steps[side] : 1};
  }
  if (item.planar()) std::swap(dimensions[0], dimensions[1]);
  dimensions[0].box /= item.box_loads();
  return EncodeTensorMap(data, {.bytes = 2 * item.box_loads()}, dimensions, map);
}

}  // namespace

HaloGradientRunner::HaloGradientRunner(const Gpu& gpu, const LoweredConv& conv,
                                       const Tiling& tiling, int64_t shared_bytes)
    : gpu_(gpu),
      tiling_(tiling),
      shared_bytes_(shared_bytes),
      plan_(conv, tiling),
      partials_(PartialsOf(conv, plan_)),
      kernel_(FindKernel(plan_.conv.dtype, plan_.item.variant)),
      constant_(ConstantParams(plan_, tiling, shared_bytes)) {}

absl::StatusOr<HaloGradientRunner> HaloGradientRunner::Create(const LoweredConv& conv,
                                                              const DeviceDescription& device,
                                                              const Tiling& tiling) {
  HALOCONV_ASSIGN_OR_RETURN(const Gpu gpu, Gpu::Open(device));
  const HaloGradientRunner runner(gpu, conv, tiling, device.cuda().shared_memory_bytes());
  HALOCONV_RETURN_IF_ERROR(gpu.Load(runner.kernel_, /*large_shared_memory=*/true));
  HALOCONV_RETURN_IF_ERROR(gpu.Load(MergeKernel()));
  HALOCONV_RETURN_IF_ERROR(LoadCopyKernels(gpu, conv, ForResultCopy(tiling)));
  HALOCONV_RETURN_IF_ERROR(LoadCopyKernels(gpu, conv, tiling));
  return runner;
}

absl::Status HaloGradientRunner::Run(const LoweredCall& call, const HaloconvCall& /*host*/) const {
  bool continues = false;
  HALOCONV_RETURN_IF_ERROR(ForEachWindow(call, plan_.window, [&](LoweredCall window) {
    if (plan_.item.planar()) HALOCONV_RETURN_IF_ERROR(CheckPlanarWindow(window));
    const int64_t source_bytes = plan_.copies.SourceBytes(window.conv);
    const int64_t result_bytes = plan_.copies.ResultBytes(window.conv);
    HALOCONV_RETURN_IF_ERROR(CopyOperands(window));
    // Small products first. The very first has the source's leading piece, and so begins the bias.
    for (int rank = plan_.copies.pieces() - 1; rank >= 0; --rank) {
      for (int source_piece = 0; source_piece <= rank; ++source_piece) {
        LoweredCall product = window;
        product.source = static_cast<const std::byte*>(window.source) + source_piece * source_bytes;
        product.result =
            static_cast<std::byte*>(window.result) + (rank - source_piece) * result_bytes;
        product.conv.has_bias &= source_piece == 0;
        HALOCONV_RETURN_IF_ERROR(Reduce(product, rank, std::exchange(continues, true)));
      }
    }
    return absl::OkStatus();
  }));
  return plan_.schedule.split_items > 0 ? MergePartials(gpu_, call, partials_) : absl::OkStatus();
}

absl::Status HaloGradientRunner::CopyOperands(LoweredCall& window) const {
  const Copies& copies = plan_.copies;
  const auto copy = [&](const LoweredConv& conv, const void* from, void* to, const Tiling& tiling) {
    return CopySource(
        gpu_, {.conv = conv, .source = from, .workspace = to, .stream = window.stream}, tiling);
  };
  std::byte* room = static_cast<std::byte*>(window.workspace) + plan_.schedule.partial_bytes();
  if (copies.source()) {
    HALOCONV_RETURN_IF_ERROR(copy(copies.OfSource(window.conv), window.source, room, tiling_));
    window.source = room;
  }
  if (copies.result()) {
    room += copies.ResultOffset(window.conv);
    HALOCONV_RETURN_IF_ERROR(
        copy(Copies::OfResult(window.conv), window.result, room, ForResultCopy(tiling_)));
    window.result = room;
  }
  window.conv = copies.After(window.conv);
  return absl::OkStatus();
}

absl::Status HaloGradientRunner::Reduce(const LoweredCall& call, int rank, bool continues) const {
  Params params = constant_;
  params.continues = continues;
  SetSizes(call.conv, params);
  SetTargets(call, params);
  params.has_bias = call.conv.has_bias;
  params.scale = std::pow(kPieceScale, -static_cast<float>(rank));
  // A product that is 2^8 times smaller may drift further.
  for (Target& target : params.targets) {
    if (rank > 0)
      target.segment_tiles = MostSteps(DType::kFp32, /*allow_tf32=*/true) / plan_.stage.steps;
  }
  return OnDevice(gpu_.index(), [&] {
    if (params.tiles > 0) HALOCONV_RETURN_IF_ERROR(SetTensorMaps(call, params));
    return gpu_.Run({kernel_, std::min(plan_.schedule.shares(), tiling_.work.workers),
                     kProducerThreads + plan_.item.variant.consumers(), &params, shared_bytes_},
                    call.stream);
  });
}

void HaloGradientRunner::SetSizes(const LoweredConv& conv, Params& p) const {
  const Sides tile = TileOf(tiling_);
  const BoxOrder order = OrderSides(tile);
  const Sweep sweep(conv, plan_.item);
  p.tiles = 1;
  for (int s = 0; s < kSides; ++s) {
    const int side = order[s];
    const int64_t tiles = CeilDiv(sweep.size[side], tile[side]);
    if (s == p.halo_side) p.halo_tile_stride = Narrow(p.tiles);
    p.tiles *= tiles;
    p.sides[s].tiles = Narrow(tiles);
    p.sides[s].first = Int(sweep.first[side]);
    p.sides[s].padding = side == kBatchSide ? 0 : Int(conv.axes[side].padding);
    p.sides[s].out_size = side == kBatchSide ? conv.batch : conv.axes[side].out_size;
  }
}

void HaloGradientRunner::SetTargets(const LoweredCall& call, Params& p) const {
  const LoweredConv& conv = call.conv;
  p.targets[0] = {.weights = call.weights,
                  .bias = call.bias,
                  .map = conv.weights,
                  .bias_stride = conv.bias_stride,
                  .dtype = conv.weight_dtype};
  const WeightMap map = partials_.Map();
  const int64_t channels = p.all_out_channels - partials_.first_channel;
  p.targets[1] = {.weights = call.workspace,
                  .bias = static_cast<float*>(call.workspace) + channels * map.out_channel,
                  .first_channel = Int(partials_.first_channel),
                  .map = map,
                  .bias_stride = 1,
                  .part_stride = plan_.schedule.part_elements,
                  .dtype = DType::kFp32};
  for (Target& target : p.targets) {
    // Only fp32 can be added to. A whole item's pixels fit one segment, however a window tiles
    // them.
    target.segment_tiles =
        target.dtype == DType::kFp32 ? SegmentTiles(conv, plan_.stage.steps) : p.tiles;
    target.vectors = HasVectors(conv, target.map);
    const int64_t rows = std::min(p.in_channels, p.part_in_channels) / (target.vectors ? 4 : 1);
    const bool taps_innermost = HasTapsInnermost(conv, target.map);
    target.inner_channels = Narrow(taps_innermost ? 1 : rows);
    target.outer_channels = Narrow(taps_innermost ? rows : 1);
    const int units = Int(rows * Volume(tiling_.staged.taps));
    target.lanes =
        std::clamp(plan_.item.variant.consumers() / units, 1, p.part_out_channels / p.stored_run);
    target.units = units * target.lanes;
  }
}

absl::Status HaloGradientRunner::SetTensorMaps(const LoweredCall& call, Params& p) const {
  constexpr Sides kOnes = {1, 1, 1, 1};
  const LoweredConv& conv = call.conv;
  const BoxOrder order = OrderSides(TileOf(tiling_));
  const auto with = [](const Extent& axes, int64_t batch) {
    return Sides{axes[0], axes[1], axes[2], batch};
  };
  // A window that lies wholly in the padding has no source. One element stands in, and is not read.
  const bool empty = Volume(conv.InSize()) == 0;
  p.first_source_channel = empty ? Int(VectorElements(conv.dtype)) : 0;
  HALOCONV_RETURN_IF_ERROR(EncodeBoxes(
      empty ? call.result : call.source,
      {empty ? 1 : conv.groups * conv.in_channels, conv.source.channel, plan_.item.source_channels},
      order, plan_.stage.source_box, empty ? kOnes : with(conv.InSize(), conv.batch), conv.source,
      with(conv.PerAxis([](const LoweredAxis& axis) { return axis.in_stride; }), 1), plan_.item,
      p.source));
  return EncodeBoxes(call.result,
                     {p.all_out_channels, conv.result.channel, plan_.item.result_channels}, order,
                     plan_.stage.result_box, with(conv.OutSize(), conv.batch), conv.result, kOnes,
                     plan_.item, p.result);
}

}  // namespace haloconv::cuda::gradient
