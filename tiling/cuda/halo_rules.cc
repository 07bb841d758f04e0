#include "tiling/cuda/halo_rules.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/str_join.h"
#include "tiling/cuda/copy_rules.h"
#include "tiling/cuda/costs.h"

namespace haloconv::cuda {
namespace {

constexpr int64_t kMaxElementStride = 8;

absl::Status ValidateRegisters(const LoweredConv& conv, const Tiling& tiling) {
  const int folded = tiling.registers.folded_axis;
  if (folded != kNoAxis && (!CanFold(conv.axes[folded]) || tiling.staged.taps[folded] != 1)) {
    return Invalid("a folded axis needs 3 taps, stride 1, dilation 1 and 1 in staged.taps");
  }
  if (FindHaloVariant(tiling) < 0) {
    const auto format = [](std::string* out, const HaloVariant& variant) {
      absl::StrAppend(out, variant.tiles * kMmaRows, "/", variant.columns, "/", variant.warpgroups,
                      variant.fold > 1 ? " folded" : "");
    };
    return Invalid("registers.rows/columns/warpgroups must be one of ",
                   absl::StrJoin(kHaloVariants, ", ", format));
  }
  if (tiling.registers.patches && PlaneOutputs(tiling)[2] % 8 != 0) {
    return Invalid("PATCHES needs a work.pixels.width that is a multiple of 8, and not folded");
  }
  return absl::OkStatus();
}

absl::Status ValidateStages(const LoweredConv& conv, const Tiling& tiling) {
  const int64_t channels = tiling.staged.channels;
  if (channels != 16 && channels != 32 && channels != 64) {
    return Invalid("staged.channels must be 16, 32 or 64");
  }
  const bool streamed = !tiling.resident_weights;
  if ((tiling.staged.weight_taps > 0) != streamed || (tiling.stages.weights > 0) != streamed) {
    return Invalid("set either resident_weights, or both staged.weight_taps and stages.weights");
  }
  if (!streamed && tiling.work.workers % ColumnTiles(conv, tiling) != 0) {
    return Invalid("with resident weights, work.workers must be a multiple of the ",
                   ColumnTiles(conv, tiling), " tiles of output channels");
  }
  return absl::OkStatus();
}

}  // namespace

bool SourceIsMappable(const LoweredConv& conv) {
  const Layout& source = conv.source;
  // Under batch_invariant, a batch of one must get the answer that a larger one would.
  const int64_t batch = conv.batch_invariant ? 2 : std::max<int64_t>(conv.batch, 1);
  bool mappable = source.alignment >= kVectorBytes && IsMappable(batch, source.outer, conv.dtype) &&
                  (source.channel == 1 || conv.groups * conv.in_channels == 1);
  for (int i = 0; i < kAxes; ++i) {
    mappable = mappable && IsMappable(conv.axes[i].in_size, source.space[i], conv.dtype);
  }
  // A group's last wgmma must not reach into the next group.
  return mappable && (conv.groups == 1 || conv.in_channels % kMmaDepth == 0);
}

int64_t CountSlabs(const LoweredConv& conv, const Slabs& slabs, int folded_axis) {
  int64_t count = 0;
  for (int64_t index = 0; index < conv.Phases(); ++index) {
    count += slabs.Count(UnfoldedPhase(conv, folded_axis, index));
  }
  return count;
}

bool BoxFits(const LoweredConv& conv, const Extent& box) {
  for (int i = 0; i < kAxes; ++i) {
    const int64_t stride = conv.axes[i].in_stride;
    if (stride > kMaxElementStride || (box[i] - 1) * stride + 1 > kMaxBoxSide) return false;
  }
  return true;
}

bool OutputsFit(const LoweredConv& conv, int64_t batch, const Extent& outputs) {
  int64_t span = (batch - 1) * std::abs(conv.result.outer);
  for (int i = 0; i < kAxes; ++i) {
    span += (std::min(outputs[i], conv.axes[i].PhaseOutputs()) - 1) * conv.axes[i].out_stride *
            std::abs(conv.result.space[i]);
  }
  return batch <= kMaxTileSamples && outputs[0] <= kMaxTilePlanes && span < int64_t{1} << 31;
}

absl::Status SupportsHalo(const LoweredConv& conv, const DeviceDescription& device) {
  if (conv.pass == Pass::kWeightGradient) return Decline("it does not compute weight gradients");
  if (SizeOf(conv.dtype) != 2) return Decline("it takes only bf16 and fp16");
  HALOCONV_RETURN_IF_ERROR(SupportsCuda(conv, device));
  if (device.cuda().compute_capability() != 90) return Decline("it needs compute capability 9.0");
  if (CopiedChannels(conv) * conv.groups > 1 << 30) return Decline("it has too many groups");
  for (const LoweredAxis& axis : conv.axes) {
    if (axis.in_stride > kMaxElementStride && !CanUnroll(conv)) {
      return Decline("with groups, it takes strides up to ", kMaxElementStride);
    }
  }
  if (conv.Phases() > kMaxHaloPhases) return Decline("it takes up to ", kMaxHaloPhases, " phases");
  // Tensor cores truncate as they add, and this kernel keeps one running sum.
  const int64_t most_terms = conv.dtype == DType::kFp16 ? 1 << 16 : 1 << 19;
  if (Volume(conv.Kernel()) * conv.in_channels > most_terms * conv.Phases()) {
    return Decline("a sum of more than ", most_terms, " terms would lose accuracy");
  }
  return absl::OkStatus();
}

absl::Status ValidateHalo(const LoweredConv& original, const DeviceDescription& device,
                          const Tiling& tiling) {
  if (tiling.unrolled_axes > 0 && (!CanUnroll(original) || tiling.source_copy_mib == 0)) {
    return Invalid("unrolled_axes needs a forward pass, one group and source_copy_mib");
  }
  if (tiling.merged_groups == 1 ||
      (tiling.merged_groups > 1 && original.groups % tiling.merged_groups != 0)) {
    return Invalid("merged_groups must be unset, or at least 2 and divide the groups");
  }
  const LoweredConv conv = Reshape(original, tiling);
  HALOCONV_RETURN_IF_ERROR(ValidateRegisters(conv, tiling));
  HALOCONV_RETURN_IF_ERROR(ValidateStages(conv, tiling));
  HALOCONV_RETURN_IF_ERROR(ValidateCopy(conv, tiling, !SourceIsMappable(conv)));
  const Slabs slabs(conv, tiling.staged.taps);
  const Extent box = slabs.BoxFor(PlaneOutputs(tiling));
  if (!BoxFits(conv, box)) {
    return Invalid("the staged box, with its halo and stride, must span at most ", kMaxBoxSide,
                   " elements along each axis, at a stride of at most ", kMaxElementStride);
  }
  if (!OutputsFit(conv, tiling.work.batch, PlaneOutputs(tiling))) {
    return Invalid("one box must serve at most ", kMaxTileSamples, " samples and ", kMaxTilePlanes,
                   " planes, which span under 2^31 elements of the result");
  }
  if (CountSlabs(conv, slabs, tiling.registers.folded_axis) > kMaxHaloSlabs) {
    return Invalid("staged.taps must cut the filter into at most ", kMaxHaloSlabs, " slabs");
  }
  const int64_t rows = tiling.registers.rows * tiling.registers.warpgroups;
  if (MmaTiles(tiling, box).count > rows / kMmaRows) {
    return Invalid("work.batch and work.pixels, with the halo between their rows, must fit the ",
                   rows, " rows of all warpgroups");
  }
  const int64_t bytes = HaloSharedMemory(conv, tiling, box).total;
  if (bytes > device.cuda().shared_memory_bytes()) {
    return Invalid("the stages take ", bytes, " bytes of shared memory, and a block has ",
                   device.cuda().shared_memory_bytes());
  }
  if (HaloItems(conv, tiling) > kMaxHaloItems)
    return Invalid("there must be under 2^31 work items");
  return absl::OkStatus();
}

}  // namespace haloconv::cuda
