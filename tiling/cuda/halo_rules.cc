#include "tiling/cuda/halo_rules.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "tiling/cuda/copy_rules.h"
#include "tiling/cuda/costs.h"

namespace haloconv::cuda {
namespace {

absl::Status ValidateReshaping(const LoweredConv& original, const Tiling& tiling) {
  if (tiling.unrolled_axes > 0 && !CanUnroll(original))
    return Invalid("unrolled_axes needs a forward pass and one group");
  if (tiling.merged_groups == 1 ||
      (tiling.merged_groups > 1 && original.groups % tiling.merged_groups != 0)) {
    return Invalid("merged_groups must be unset, or at least 2 and divide the groups");
  }
  if (tiling.merged_phase_axes > 0 &&
      !CanMergePhases(Reshape(original, {.result_copy_mib = tiling.result_copy_mib}),
                      tiling.merged_phase_axes, tiling.taps_innermost)) {
    return Invalid(
        "merged_phase_axes needs a transposed layer of one group, with no bias or epilogue, whose "
        "patches tile "
        "the result and lie together in it");
  }
  if (tiling.taps_innermost && tiling.unrolled_axes + tiling.merged_phase_axes == 0)
    return Invalid("taps_innermost needs unrolled_axes or merged_phase_axes");
  return absl::OkStatus();
}

absl::Status ValidateCopies(const LoweredConv& original, const HaloSetup& setup,
                            const Tiling& tiling) {
  HALOCONV_RETURN_IF_ERROR(
      ValidateCopy(Reshape(original, tiling), tiling, setup.source == SourceForm::kNone));
  if (tiling.result_copy_mib == 0 || original.batch == 0) return absl::OkStatus();
  const LoweredConv window = LargestResultWindow(original, tiling.result_copy_mib * kMebibyte);
  if (window.batch == 0) return Invalid("result_copy_mib must have room for one pixel");
  if (window.OutSize() != original.OutSize() && HaloGrid(original, tiling) != Extent{1, 1, 1}) {
    return Invalid(
        "result_copy_mib must have room for one sample, with merged phases or a channels-first "
        "source");
  }
  return absl::OkStatus();
}

absl::Status ValidateRegisters(const HaloSetup& setup, const Tiling& tiling) {
  const LoweredConv& conv = setup.conv;
  const int folded = tiling.registers.folded_axis;
  if (folded != kNoAxis && (!CanFold(conv.axes[folded]) || tiling.staged.taps[folded] != 1)) {
    return Invalid("a folded axis needs 3 taps, stride 1, dilation 1 and 1 in staged.taps");
  }
  const std::span<const HaloVariant> variants = HaloVariants(FormatOf(conv));
  const int variant = FindHaloVariant(FormatOf(conv), tiling, setup.transposed);
  if (variant < 0) {
    std::vector<std::string> names;
    for (const HaloVariant& each : variants) {
      if (each.transposed != setup.transposed) continue;
      names.push_back(absl::StrCat(each.tiles * kMmaRows, "/", each.columns, "/",
                                   each.warpgroups == 4 ? "3-" : "", each.warpgroups,
                                   each.fold > 1 ? " folded" : ""));
    }
    return Invalid("registers.rows/columns/warpgroups must be one of ", absl::StrJoin(names, ", "));
  }
  if (setup.multiplies_filler &&
      (!variants[variant].Repairs() || conv.Phases() > kMaxRepairedPhases)) {
    return Invalid(
        "merged groups, and uncopied groups whose channels are no multiple of 32 bytes, need a "
        "channels-last source, at most 64 columns and at most ",
        kMaxRepairedPhases, " phases");
  }
  const int64_t splits = tiling.work.reduction_splits;
  if ((splits > 0) == (tiling.work.workers > 0))
    return Invalid("set either work.workers or work.reduction_splits");
  if (splits > 0 &&
      (splits == 1 || !std::has_single_bit<uint64_t>(splits) || splits > kMaxSplits ||
       splits > CeilDiv(conv.in_channels, tiling.staged.channels) ||
       !variants[variant].CanSplit() || tiling.resident_weights || setup.multiplies_filler)) {
    return Invalid(
        "work.reduction_splits must be 2, 4 or 8, and no more than the chunks of staged.channels. "
        "It needs 2 warpgroups of 64 rows and at most 128 columns, streamed weights and whole "
        "groups");
  }
  if (setup.source == SourceForm::kPixels &&
      (tiling.registers.patches || Volume(tiling.staged.taps) != 1 ||
       tiling.work.pixels[2] % kMmaRows != 0)) {
    return Invalid(
        "without source_copy_mib, a channels-first source needs RUNS, one tap to a slab and a "
        "work.pixels.width that is a multiple of 64");
  }
  if (tiling.registers.patches && PlaneOutputs(tiling)[2] % 8 != 0) {
    return Invalid("PATCHES needs a work.pixels.width that is a multiple of 8, and not folded");
  }
  return absl::OkStatus();
}

absl::Status ValidateStages(const LoweredConv& conv, const Tiling& tiling) {
  const int64_t channels = tiling.staged.channels;
  const int64_t step = StepChannels(conv.dtype);
  if (channels != step && channels != 2 * step && channels != 4 * step) {
    return Invalid("staged.channels must be ", step, ", ", 2 * step, " or ", 4 * step);
  }
  if (TurnsStages(conv) && channels != kTurnedSide)
    return Invalid("without source_copy_mib, channels-first fp32 needs staged.channels of ",
                   kTurnedSide);
  const bool streamed = !tiling.resident_weights;
  if ((tiling.staged.weight_taps > 0) != streamed || (tiling.stages.weights > 0) != streamed) {
    return Invalid("set either resident_weights, or both staged.weight_taps and stages.weights");
  }
  if ((streamed ? tiling.staged.weight_taps : Volume(tiling.staged.taps)) >
      MostTurnTaps(conv, tiling)) {
    return Invalid(
        "in strict fp32, staged.weight_taps, or staged.taps with resident weights, must be at "
        "most ",
        MostTurnTaps(conv, tiling), " for these staged.channels");
  }
  if (!streamed && tiling.work.workers % ColumnTiles(conv, tiling) != 0) {
    return Invalid("with resident weights, work.workers must be a multiple of the ",
                   ColumnTiles(conv, tiling), " tiles of output channels");
  }
  return absl::OkStatus();
}

// Whether a tensor map can have the source's dimensions, but for the contiguous one.
bool StridesAreMappable(const LoweredConv& conv, int axes) {
  const Layout& source = conv.source;
  // Under batch_invariant, a batch of one must get the answer that a larger one would.
  const int64_t batch = conv.batch_invariant ? 2 : std::max<int64_t>(conv.batch, 1);
  bool mappable = source.alignment >= kVectorBytes && IsMappable(batch, source.outer, conv.dtype);
  for (int i = 0; i < axes; ++i)
    mappable = mappable && IsMappable(conv.axes[i].in_size, source.space[i], conv.dtype);
  return mappable;
}

// A box must begin at a multiple of 16 bytes, so no tap may shift it along the width.
bool HasPixelRuns(const LoweredConv& conv) {
  const LoweredAxis& width = conv.axes[2];
  return conv.source.space[2] == 1 && width.in_size > 1 && width.in_stride == 1 &&
         width.padding == 0 && width.Halo() < width.out_stride &&
         IsMappable(conv.groups * conv.in_channels, conv.source.channel, conv.dtype) &&
         StridesAreMappable(conv, kAxes - 1);
}

}  // namespace

SourceForm FindSourceForm(const LoweredConv& conv) {
  const bool whole_steps = conv.groups == 1 || conv.in_channels % StepChannels(conv.dtype) == 0;
  if ((conv.source.channel == 1 || conv.groups * conv.in_channels == 1) &&
      StridesAreMappable(conv, kAxes)) {
    if (whole_steps) return SourceForm::kChannels;
    if (conv.in_channels % VectorElements(conv.dtype) == 0) return SourceForm::kOverlappingChannels;
  }
  if (FormatOf(conv) != Format::kPlain && FormatOf(conv) != Format::kTf32) return SourceForm::kNone;
  // Flattening depends on the batch.
  const bool runs = HasPixelRuns(conv.batch_invariant ? conv : Flattening(conv)(conv));
  // A window may begin at any sample.
  const bool aligned = conv.batch <= 1 || conv.source.outer % VectorElements(conv.dtype) == 0;
  return whole_steps && runs && aligned ? SourceForm::kPixels : SourceForm::kNone;
}

bool ReadsTransposedWeights(const LoweredConv& conv, const Tiling& tiling) {
  if (!TransposedWeightsAreMappable(conv)) return false;
  const int twin = FindHaloVariant(FormatOf(conv), tiling, Transposed::kWeights);
  return twin >= 0 && conv.out_channels % kPlainVariants[twin].WeightRow() == 0;
}

HaloSetup::HaloSetup(const LoweredConv& original, const Tiling& tiling)
    : conv(Reshape(original, tiling)),
      flattening(conv),
      source(tiling.source_copy_mib > 0 ? SourceForm::kChannels : FindSourceForm(conv)),
      multiplies_filler(tiling.merged_groups > 1 || source == SourceForm::kOverlappingChannels),
      transposed(source == SourceForm::kPixels ? Transposed::kSource : Transposed::kNeither),
      packs_weights(!ReadsWeightsInPlace(conv)) {
  if (tiling.source_copy_mib > 0) conv.source = CopiedLayout(conv);
  const int64_t parts = tiling.staged.taps[0];
  if (source == SourceForm::kChannels && Flattening::CanStack(conv, parts))
    flattening = Flattening(conv, parts);
  conv = flattening(conv);
  if (packs_weights && source == SourceForm::kChannels && ReadsTransposedWeights(conv, tiling)) {
    transposed = Transposed::kWeights;
    packs_weights = false;
  }
}

Extent HaloGrid(const LoweredConv& original, const Tiling& tiling) {
  Extent grid = {1, 1, 1};
  for (int64_t i = kAxes - tiling.merged_phase_axes; i < kAxes; ++i)
    grid[i] = original.axes[i].kernel;
  const LoweredConv conv = Reshape(original, tiling);
  if (tiling.source_copy_mib > 0 || FindSourceForm(conv) != SourceForm::kPixels) return grid;
  // Rows that are aligned only once flattened must stay whole, and so must their planes.
  if (!HasPixelRuns(conv)) return original.OutSize();
  grid[2] = VectorElements(conv.dtype) * original.axes[2].out_stride;
  return grid;
}

int64_t CountSlabs(const LoweredConv& conv, const Slabs& slabs, int folded_axis) {
  int64_t count = 0;
  for (int64_t index = 0; index < conv.Phases(); ++index) {
    count += slabs.Count(UnfoldedPhase(conv, folded_axis, index));
  }
  return count;
}

bool BoxFits(const LoweredConv& conv, int64_t batch, const Extent& box) {
  const bool one_row = batch * box[0] * box[1] == 1 && box[2] <= 2 * int64_t{kMaxBoxSide};
  for (int i = 0; i < kAxes; ++i) {
    const int64_t stride = conv.axes[i].in_stride;
    if (stride > kMaxElementStride || (!one_row && (box[i] - 1) * stride + 1 > kMaxBoxSide))
      return false;
  }
  return true;
}

bool OutputsFit(const LoweredConv& conv, int64_t batch, const Extent& outputs) {
  int64_t span = (batch - 1) * std::abs(conv.result.outer);
  for (int i = 0; i < kAxes; ++i) {
    span += (std::min(outputs[i], conv.axes[i].PhaseOutputs()) - 1) * conv.axes[i].out_stride *
            std::abs(conv.result.space[i]);
  }
  return batch <= kMaxTileSamples && outputs[0] <= kMaxTilePlanes && outputs[2] <= kMaxBoxSide &&
         span < int64_t{1} << 31;
}

absl::Status SupportsHalo(const LoweredConv& conv, const DeviceDescription& device) {
  HALOCONV_RETURN_IF_ERROR(SupportsHopper(conv, device));
  if (CopiedChannels(conv) * conv.groups > 1 << 30) return Decline("it has too many groups");
  for (const LoweredAxis& axis : conv.axes) {
    if (axis.in_stride > kMaxElementStride && !CanUnroll(conv)) {
      return Decline("with groups, it takes strides up to ", kMaxElementStride);
    }
  }
  const LoweredAxis& width = conv.axes[2];
  if (conv.Phases() > kMaxListedPhases && (conv.groups > 1 || width.kernel != width.out_stride))
    return Decline("unless they form patches, it takes up to ", kMaxListedPhases, " phases");
  const Fusion& fusion = conv.fusion;
  if (conv.weight_dtype == DType::kUint8 || fusion.weight_zero_point != 0 ||
      fusion.weight_zero_points)
    return Decline("8-bit weights must be int8, without a zero point");
  return KeepsAccuracy(conv);
}

absl::Status ValidateHalo(const LoweredConv& original, const DeviceDescription& device,
                          const Tiling& tiling) {
  HALOCONV_RETURN_IF_ERROR(ValidateReshaping(original, tiling));
  const HaloSetup setup(original, tiling);
  const LoweredConv& conv = setup.conv;
  if (conv.Phases() > kMaxListedPhases)
    return Invalid("merged_phase_axes must leave at most ", kMaxListedPhases, " phases");
  HALOCONV_RETURN_IF_ERROR(ValidateCopies(original, setup, tiling));
  HALOCONV_RETURN_IF_ERROR(ValidateRegisters(setup, tiling));
  HALOCONV_RETURN_IF_ERROR(ValidateStages(conv, tiling));
  const Slabs slabs(conv, tiling.staged.taps);
  const Extent box = slabs.BoxFor(PlaneOutputs(tiling));
  if (!BoxFits(conv, tiling.work.batch, box)) {
    return Invalid("the staged box, with its halo and stride, must span at most ", kMaxBoxSide,
                   " elements along each axis unless it is one row, at a stride of at most ",
                   kMaxElementStride);
  }
  if (!OutputsFit(conv, tiling.work.batch, PlaneOutputs(tiling))) {
    return Invalid("one box must serve at most ", kMaxTileSamples, " samples, ", kMaxTilePlanes,
                   " planes and ", kMaxBoxSide,
                   " columns, which span under 2^31 elements of the result");
  }
  if (CountSlabs(conv, slabs, tiling.registers.folded_axis) > kMaxHaloSlabs) {
    return Invalid("staged.taps must cut the filter into at most ", kMaxHaloSlabs, " slabs");
  }
  const int64_t rows = tiling.registers.rows * tiling.registers.warpgroups;
  if (MmaTiles(tiling, box).count > rows / kMmaRows) {
    return Invalid("work.batch and work.pixels, with the halo between their rows, must fit the ",
                   rows, " rows of all warpgroups");
  }
  HALOCONV_RETURN_IF_ERROR(FitsSharedMemory(HaloSharedMemory(conv, tiling, box).total, device));
  if (HaloItems(conv, tiling) > kMaxHaloItems / Splits(tiling))
    return Invalid("there must be under 2^31 work items");
  return absl::OkStatus();
}

}  // namespace haloconv::cuda
