// Lists the halo kernel's tilings: the ways to reshape a problem and to copy its tensors, and the
// blockings of each convolution that those leave.
#include <algorithm>
#include <numeric>

#include "tiling/cuda/copy_rules.h"
#include "tiling/cuda/costs.h"
#include "tiling/cuda/halo_shapes.h"
#include "tiling/cuda/tilers.h"

namespace haloconv::cuda {
namespace {

constexpr TilingField kFields[] = {
    {"work.batch"},
    {"work.pixels"},
    {"work.workers", true},
    {"work.reduction_splits", true},
    {"registers.rows"},
    {"registers.columns"},
    {"registers.warpgroups"},
    {"registers.pixel_order", true},
    {"registers.folded_axis", true},
    {"staged.channels"},
    {"staged.taps"},
    {"staged.weight_taps", true},
    {"stages.input"},
    {"stages.weights", true},
    {"resident_weights", true},
    {"source_copy_mib", true},
    {"unrolled_axes", true},
    {"merged_groups", true},
    {"result_copy_mib", true},
    {"merged_phase_axes", true},
    {"taps_innermost", true},
};

void AddReshaped(const TilerQuery& query, const Tiling& reshaping,
                 std::vector<Candidate>& candidates) {
  // An unrolling copy is bound by its instructions, not by memory.
  constexpr double kMicrosecondsPerUnrolledByte = 5.2e-7;
  const LoweredConv conv = Reshape(query.conv, reshaping);
  const int64_t packing = query.prepacked || ReadsWeightsInPlace(conv) ? 0 : PackedBytes(conv);
  const TilerQuery rest{conv, query.device, query.prepacked, query.exhaustive,
                        query.workspace_limit - packing};
  const auto add = [&](std::vector<Candidate> found, double microseconds) {
    for (Candidate& each : found) {
      each.tiling.unrolled_axes = reshaping.unrolled_axes;
      each.tiling.merged_groups = reshaping.merged_groups;
      each.tiling.merged_phase_axes = reshaping.merged_phase_axes;
      each.tiling.taps_innermost = reshaping.taps_innermost;
      candidates.emplace_back(each.tiling, each.microseconds + microseconds);
    }
  };
  const bool merged = reshaping.merged_groups > 1;
  const SourceForm source = FindSourceForm(conv);
  if (source != SourceForm::kNone) add(EnumerateHaloShapes(rest, source, merged), 0);
  if (source == SourceForm::kChannels) return;
  const auto on_copy = [&](const TilerQuery& window) {
    return EnumerateHaloShapes(window, SourceForm::kChannels, merged);
  };
  add(EnumerateWithCopy(rest, on_copy),
      reshaping.unrolled_axes > 0
          ? kMicrosecondsPerUnrolledByte * static_cast<double>(CopiedBytes(conv))
          : 0);
}

void AddMergedGroups(const TilerQuery& query, std::vector<Candidate>& candidates) {
  const LoweredConv& conv = query.conv;
  const int64_t step = StepChannels(conv.dtype);
  if (conv.in_channels % step == 0) return;
  const int64_t fewest = step / std::gcd(conv.in_channels, step);
  for (int64_t count = fewest; count * conv.in_channels <= 3 * step; count += fewest) {
    if (conv.groups % count == 0) AddReshaped(query, {.merged_groups = count}, candidates);
  }
}

void AddJoinedAxes(const TilerQuery& query, std::vector<Candidate>& candidates) {
  const LoweredConv& conv = query.conv;
  const bool unroll =
      CanUnroll(conv) && (conv.in_channels < StepChannels(conv.dtype) || candidates.empty());
  for (int count = 1; count <= kAxes; ++count) {
    const LoweredAxis& axis = conv.axes[kAxes - count];
    if (axis.kernel == 1 && axis.in_stride == 1) continue;
    for (const bool taps_innermost : {false, true}) {
      if (CanMergePhases(conv, count, taps_innermost)) {
        AddReshaped(query, {.merged_phase_axes = count, .taps_innermost = taps_innermost},
                    candidates);
      }
      // The second order is only for weights that lie in it.
      if (unroll && (!taps_innermost ||
                     (conv.in_channels > 1 && WeightsAreMappable(Unroll(conv, count, true))))) {
        AddReshaped(query, {.unrolled_axes = count, .taps_innermost = taps_innermost}, candidates);
      }
    }
  }
}

std::vector<Candidate> EnumerateReshapings(const TilerQuery& query) {
  std::vector<Candidate> candidates;
  AddMergedGroups(query, candidates);
  AddReshaped(query, {}, candidates);
  AddJoinedAxes(query, candidates);
  return candidates;
}

std::vector<Candidate> Enumerate(const TilerQuery& query) {
  const LoweredConv& conv = query.conv;
  std::vector<Candidate> candidates = EnumerateReshapings(query);
  const bool pixel_vectors = HasPixelVectors(conv) && conv.axes[2].out_size % 64 == 0;
  if ((conv.result.channel != 1 && !pixel_vectors) || candidates.empty()) {
    const std::vector<Candidate> copied = EnumerateWithResultCopy(query, EnumerateReshapings);
    candidates.insert(candidates.end(), copied.begin(), copied.end());
  }
  std::erase_if(candidates, [&](const Candidate& each) {
    return each.tiling.source_copy_mib + each.tiling.result_copy_mib > 0 &&
           !ValidateHalo(conv, query.device, each.tiling).ok();
  });
  return candidates;
}

// The copy of the result comes first, then that of the source, then packed weights.
Footprint Measure(const LoweredConv& original, const Tiling& tiling) {
  const HaloSetup setup(original, tiling);
  const int64_t copies = (tiling.result_copy_mib + tiling.source_copy_mib) * kMebibyte;
  const int64_t packed = PackedBytes(setup.conv);
  return {copies + (setup.packs_weights ? packed : 0), copies, packed};
}

}  // namespace

const Tiler kHaloTiler = {.fields = kFields,
                          .supports = SupportsHalo,
                          .enumerate = Enumerate,
                          .validate = ValidateHalo,
                          .footprint = Measure,
                          .packing = CudaPacking,
                          .grid = HaloGrid};

}  // namespace haloconv::cuda
