#include "tiling/cuda/gradient/rules.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "tiling/cuda/costs.h"
#include "tiling/cuda/flattening.h"
#include "tiling/cuda/source_copy.h"

namespace haloconv::cuda::gradient {
namespace {

bool IsBoxWidth(int64_t channels) { return channels == 16 || channels == 32 || channels == 64; }

absl::Status ValidateCopies(const LoweredConv& conv, const Tiling& tiling) {
  if (tiling.unrolled_axes > 0 && conv.groups > 1) return Invalid("unrolled_axes needs one group");
  if (tiling.cuts_stages && Pieces(conv) == 1) return Invalid("cuts_stages needs fp32 tensors");
  const Copies copies = Copies::For(conv, tiling);
  if (copies.any() != (tiling.source_copy_mib > 0)) {
    return Invalid(
        "source_copy_mib must be set if, and only if, fp32 tensors lack cuts_stages, or TMA cannot "
        "load the input or the output gradient where it lies");
  }
  if (conv.batch > 0 && copies.LargestWindow(conv, tiling.source_copy_mib * kMebibyte).batch == 0) {
    return Invalid("source_copy_mib must have room for one output and what it reads");
  }
  return absl::OkStatus();
}

absl::Status ValidatePlanar(const Tiling& tiling) {
  if (tiling.work.pixels[2] == kPlanarWidth && tiling.staged.channels == kProductRows &&
      Volume(tiling.staged.taps) == 1) {
    return absl::OkStatus();
  }
  return Invalid("without source_copy_mib, channels-first tensors need a work.pixels.width of ",
                 kPlanarWidth, ", staged.channels of ", kProductRows, " and one staged tap");
}

absl::Status ValidateColumns(const LoweredConv& conv, const Tiling& tiling) {
  const int64_t columns = tiling.registers.columns;
  const std::span<const int> variants = ColumnVariants(BoxesOf(conv));
  if (!std::ranges::contains(variants, columns)) {
    return Invalid("registers.columns must be one of ", absl::StrJoin(variants, ", "));
  }
  const int axis = tiling.registers.folded_axis;
  const int64_t fold = tiling.staged.weight_taps;
  if (axis == kNoAxis ? fold != 0 : fold < 2) {
    return Invalid("staged.weight_taps must be at least 2 with a folded axis, and unset without");
  }
  if (axis != kNoAxis) {
    if (conv.axes[axis].in_stride != 1 || tiling.staged.taps[axis] % fold != 0) {
      return Invalid("a folded axis needs stride 1, and staged.taps in whole staged.weight_taps");
    }
    if (columns % fold != 0 || !IsBoxWidth(columns / fold)) {
      return Invalid("registers.columns must be 16, 32 or 64 times staged.weight_taps");
    }
  }
  if (const int64_t channels = columns / std::max<int64_t>(fold, 1);
      tiling.work.channels % channels != 0) {
    return Invalid("work.channels must be a multiple of the ", channels, " channels of a product");
  }
  return absl::OkStatus();
}

absl::Status ValidateRows(const LoweredConv& conv, const Tiling& tiling) {
  if (!IsBoxWidth(tiling.staged.channels)) return Invalid("staged.channels must be 16, 32 or 64");
  const int64_t merged = tiling.merged_groups;
  if (merged == 1 || merged > conv.groups) {
    return Invalid("merged_groups must be unset, or from 2 to the number of groups");
  }
  if (!GroupsAreAligned(conv, std::max<int64_t>(merged, 1))) {
    return Invalid("merged_groups must make each group's channels a multiple of 8");
  }
  if (merged * conv.in_channels > tiling.staged.slabs * tiling.staged.channels) {
    return Invalid("staged.slabs boxes of staged.channels must hold all the merged groups");
  }
  if (const ItemShape item(conv, tiling); !ItemFits(item)) {
    return Invalid("an item may have ", item.variant.most_products(), " products, ",
                   kMaxSourceBoxes, " boxes of the input and ", kMaxResultBoxes,
                   " of the output gradient, not ", item.products(), ", ", item.source_boxes(),
                   " and ", item.result_boxes());
  }
  return absl::OkStatus();
}

absl::Status ValidateTile(const LoweredConv& conv, const Tiling& tiling) {
  const Sides tile = TileOf(tiling);
  if (RunSide(tile) < 0 || Pixels(tile) % kStepPixels != 0 ||
      Pixels(tile) > kMaxSteps * kStepPixels) {
    return Invalid("work.batch and work.pixels need a side that is a multiple of ", kRunPixels,
                   ", and a product that is a multiple of ", kStepPixels, " up to ",
                   kMaxSteps * kStepPixels);
  }
  const ItemShape item(conv, tiling);
  for (int side = 0; side < kSides; ++side) {
    if (tile[side] <= LongestTileSide(conv, item, side)) continue;
    return Invalid("a box, with its halo and stride, must span at most ", kMaxBoxSide,
                   " elements along each side, at a stride of at most ", kMaxElementStride);
  }
  return absl::OkStatus();
}

}  // namespace

Blueprint::Blueprint(const LoweredConv& original, const Tiling& tiling)
    : copies(Copies::For(original, tiling)),
      window(copies.LargestWindow(original, tiling.source_copy_mib * kMebibyte)),
      conv(copies.After(window)),
      item(conv, tiling),
      stage(item, TileOf(tiling)),
      tiles(Sweep(conv, item).Tiles(TileOf(tiling))),
      schedule(conv, item, tiling.work,
               MayBeWhole(conv, tiling, Pixels(CountWindows(original, window)), tiles)) {}

bool GroupsAreAligned(const LoweredConv& conv, int64_t merged) {
  const int64_t channels = (merged * conv.in_channels) | (merged * conv.out_channels);
  return merged >= conv.groups || channels % VectorElements(DType::kBf16) == 0;
}

bool ItemFits(const ItemShape& item) {
  return item.row_tiles <= kMaxProducts && item.products() <= item.variant.most_products() &&
         item.source_boxes() <= kMaxSourceBoxes && item.result_boxes() <= kMaxResultBoxes;
}

int64_t LongestTileSide(const LoweredConv& conv, const ItemShape& item, int side) {
  const int64_t stride = side == kBatchSide ? 1 : conv.axes[side].in_stride;
  const int64_t source_side = stride > kMaxElementStride ? 1 : (kMaxBoxSide - 1) / stride + 1;
  return std::max<int64_t>(
      std::min(source_side - item.source_halo[side], kMaxBoxSide - item.result_halo[side]), 0);
}

absl::Status Supports(const LoweredConv& conv, const DeviceDescription& device) {
  if (conv.pass != Pass::kWeightGradient) return Decline("it computes only weight gradients");
  HALOCONV_RETURN_IF_ERROR(RunsOnHopper(conv, device));
  if (GradientRows(conv) > 1 << 24) {
    return Decline("it takes up to 2^24 weights for each output channel");
  }
  return absl::OkStatus();
}

absl::Status Validate(const LoweredConv& original, const DeviceDescription& device,
                      const Tiling& tiling) {
  HALOCONV_RETURN_IF_ERROR(ValidateCopies(original, tiling));
  const LoweredConv conv = Copies::For(original, tiling).After(original);
  if (IsPlanar(conv)) HALOCONV_RETURN_IF_ERROR(ValidatePlanar(tiling));
  HALOCONV_RETURN_IF_ERROR(ValidateColumns(conv, tiling));
  HALOCONV_RETURN_IF_ERROR(ValidateRows(conv, tiling));
  HALOCONV_RETURN_IF_ERROR(ValidateTile(conv, tiling));
  const Blueprint plan(original, tiling);
  const int64_t bytes = device.cuda().shared_memory_bytes();
  const int64_t stages = SharedMemory(plan.item, bytes).Stages(plan.stage);
  if (tiling.stages.input < 2 || tiling.stages.input > stages) {
    return Invalid("stages.input must be at least 2, and a block's ", bytes,
                   " bytes of shared memory have room for ", stages);
  }
  if (tiling.work.reduction_splits < FewestSplits(original)) {
    return Invalid("work.reduction_splits must be at least ", FewestSplits(original),
                   ", or the sums would lose accuracy");
  }
  if (std::max({plan.tiles, plan.schedule.shares(), plan.schedule.part_elements}) > kMaxCount) {
    return Invalid(
        "there must be under 2^31 tiles of pixels, items times splits, and sums in a split");
  }
  return absl::OkStatus();
}

Extent WindowGrid(const LoweredConv& original, const Tiling& tiling) {
  if (!Copies::For(original, tiling).planar()) return {1, 1, 1};
  // Rows that are aligned only once flattened must stay whole, and so must their planes.
  const int64_t vector = VectorElements(original.dtype);
  int64_t strides = original.source.space[2] - 1;
  for (int i = 0; i < kAxes - 1; ++i) {
    if (original.axes[i].out_size > 1)
      strides |= original.source.space[i] | original.result.space[i];
  }
  return strides % vector == 0 ? Extent{1, 1, vector} : original.OutSize();
}

Footprint Measure(const LoweredConv& original, const Tiling& tiling) {
  const int64_t bytes =
      Blueprint(original, tiling).schedule.partial_bytes() + tiling.source_copy_mib * kMebibyte;
  return {bytes, bytes};
}

}  // namespace haloconv::cuda::gradient
