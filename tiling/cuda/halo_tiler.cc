// Lists the halo kernel's tilings: for each variant a few ways to lay its rows over the image, and
// for each of those the rings that fit shared memory.
#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "tiling/cuda/copy_rules.h"
#include "tiling/cuda/costs.h"
#include "tiling/cuda/halo_cost.h"
#include "tiling/cuda/halo_rules.h"
#include "tiling/cuda/tilers.h"

namespace haloconv::cuda {
namespace {

constexpr TilingField kFields[] = {
    {"work.batch"},
    {"work.pixels"},
    {"work.workers"},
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
};

// One way to cut the filter into slabs.
struct Cut {
  int folded_axis;
  Extent taps;
  Extent halo;
  int64_t slabs;
};

std::vector<Cut> ListCuts(const LoweredConv& conv) {
  const Extent all = Slabs::AllTaps(conv);
  const Extent pitch = Slabs(conv, all).pitch();
  std::vector<Cut> cuts;
  const auto add = [&](int folded_axis, const Extent& most_halo) {
    Extent taps;
    for (int i = 0; i < kAxes; ++i) {
      taps[i] = i == folded_axis ? 1 : EvenPart(all[i], 1 + most_halo[i] / pitch[i]);
    }
    const auto same = [&](const Cut& cut) {
      return cut.folded_axis == folded_axis && cut.taps == taps;
    };
    if (std::ranges::any_of(cuts, same)) return;
    const Slabs slabs(conv, taps);
    const int64_t count = CountSlabs(conv, slabs, folded_axis);
    if (count <= kMaxHaloSlabs) cuts.push_back({folded_axis, taps, slabs.BoxFor({}), count});
  };
  const int64_t widest = all[1] == 1 ? 128 / conv.axes[2].in_stride : 32 / conv.axes[2].in_stride;
  const Extent in_plane = {0, 32 / conv.axes[1].in_stride, widest};
  add(kNoAxis, in_plane);
  if (cuts.empty()) add(kNoAxis, {16, in_plane[1], widest});
  // A wide halo can cost more than loading each row of taps, or each tap, by itself.
  if (pitch[1] > 2 || cuts.empty()) add(kNoAxis, {0, 0, widest});
  if (pitch[2] > 2) add(kNoAxis, {});
  for (int axis : {0, 1}) {
    if (CanFold(conv.axes[axis])) add(axis, in_plane);
  }
  return cuts;
}

class Enumerator {
 public:
  explicit Enumerator(const TilerQuery& query) : query_(query), conv_(query.conv), model_(query) {}

  std::vector<Candidate> Run() {
    const std::vector<Cut> cuts = ListCuts(conv_);
    // Cheapest bound first, so that the rest can mostly be skipped.
    std::array<std::pair<double, HaloVariant>, kHaloVariants.size()> variants;
    std::ranges::transform(kHaloVariants, variants.begin(), [&](const HaloVariant& variant) {
      return std::pair(model_.LowerBound(variant), variant);
    });
    std::ranges::stable_sort(variants, {}, [](const auto& entry) { return entry.first; });
    for (const auto& [bound, variant] : variants) {
      if (!query_.exhaustive && bound >= best_) break;
      if (variant.columns >= 2 * RoundUp(conv_.out_channels, 16)) continue;
      for (const Cut& cut : cuts) {
        if ((cut.folded_axis == kNoAxis) == (variant.fold == 1)) AddShapes(variant, cut);
      }
    }
    return std::move(candidates_);
  }

 private:
  void AddShapes(const HaloVariant& variant, const Cut& cut) {
    Tiling tiling{.registers = {int64_t{variant.tiles} * kMmaRows, variant.columns,
                                variant.warpgroups, true, cut.folded_axis},
                  .staged = {.taps = cut.taps}};
    Extent outputs = conv_.PhaseOutputs();
    if (cut.folded_axis != kNoAxis) outputs[cut.folded_axis] = 1;
    const int64_t tiles = int64_t{variant.tiles} * variant.warpgroups;
    for (int64_t strips = 1; strips <= tiles && 8 * (strips - 1) < outputs[2]; ++strips) {
      if (tiles % strips == 0) AddShape(tiling, cut, outputs, 8 * strips, 8 * tiles / strips, 8);
    }

    tiling.registers.patches = false;
    const int64_t pixels = tiles * kMmaRows;
    const int64_t widest =
        std::min(pixels, (kMaxBoxSide - 1) / conv_.axes[2].in_stride + 1 - cut.halo[2]);
    if (widest < 1) return;
    const int64_t width = EvenPart(outputs[2], widest);
    AddShape(tiling, cut, outputs, width, (pixels - width) / (width + cut.halo[2]) + 1, 1);
    // Whole tiles to a row waste nothing on the halo.
    for (int64_t each = 1; each <= 2 && each * kMmaRows <= widest; ++each) {
      if (tiles % each != 0 || (each - 1) * kMmaRows >= outputs[2]) continue;
      AddShape(tiling, cut, outputs, each * kMmaRows, tiles / each, 0);
    }
  }

  // Fills `rows` rows of the box, `width` wide, with as many outputs as they hold. Tiles take
  // `rows_together` rows at a time, or 0 if they skip the halo between planes altogether.
  void AddShape(Tiling& tiling, const Cut& cut, const Extent& outputs, int64_t width, int64_t rows,
                int64_t rows_together) {
    Extent tile = {1, EvenPart(outputs[1], rows), width};
    int64_t planes = (rows - tile[1]) / (tile[1] + cut.halo[1]) + 1;
    if (rows_together != 1) {
      planes = std::max(planes, rows / RoundUp(tile[1], std::max<int64_t>(rows_together, 1)));
    }
    tile[0] = EvenPart(outputs[0], std::min<int64_t>(planes, kMaxTilePlanes));
    tiling.work.batch = EvenPart(
        conv_.batch,
        std::min<int64_t>((planes - tile[0]) / (tile[0] + cut.halo[0]) + 1, kMaxTileSamples));
    tiling.work.pixels = tile;
    const Extent box = {tile[0] + cut.halo[0], tile[1] + cut.halo[1], tile[2] + cut.halo[2]};
    if (!BoxFits(conv_, box) || !OutputsFit(conv_, tiling.work.batch, tile)) return;
    if (cut.folded_axis != kNoAxis) ChooseSegment(tiling);
    const int64_t items = HaloItems(conv_, tiling);
    if (items > kMaxHaloItems) return;
    if (!query_.exhaustive && model_.LowerBound(tiling, items) >= best_) return;

    bool any = false;
    for (int64_t channels : {64, 32, 16}) {
      const bool too_many = channels >= 2 * conv_.in_channels && channels > kMmaDepth;
      if (too_many || (channels == kMmaDepth && any && conv_.in_channels != 48)) continue;
      tiling.staged.channels = channels;
      for (bool resident : {true, false}) {
        if (!ChooseStages(resident, box, tiling)) continue;
        any = true;
        const double microseconds = model_.Estimate(tiling, box, cut.slabs, items);
        if (query_.exhaustive || microseconds < best_)
          candidates_.emplace_back(tiling, microseconds);
        best_ = std::min(best_, microseconds);
        if (resident) break;
      }
    }
  }

  // Long segments of the folded axis waste the fewest planes; short ones fill the device.
  void ChooseSegment(Tiling& tiling) const {
    const int axis = tiling.registers.folded_axis;
    const int64_t planes = conv_.axes[axis].out_size;
    const int64_t processors = query_.device.cuda().multiprocessors();
    tiling.work.pixels[axis] = planes;
    const int64_t columns = HaloItems(conv_, tiling);
    std::pair<int64_t, int64_t> best = {std::numeric_limits<int64_t>::max(), 0};
    const int64_t fewest_waves = CeilDiv(columns * CeilDiv(planes, kMaxTilingValue), processors);
    for (int64_t waves = fewest_waves; waves < fewest_waves + 4; ++waves) {
      const int64_t segment = CeilDiv(planes, waves * processors / columns);
      best = std::min(best, {waves * (segment + kFoldedTaps - 1), segment});
    }
    tiling.work.pixels[axis] = best.second;
  }

  // Sets the rings and the workers. False if they do not fit.
  bool ChooseStages(bool resident, const Extent& box, Tiling& tiling) const {
    constexpr int64_t kWeightStageBytes = 24 << 10;
    constexpr int64_t kBarrierBytes = 256;
    const DeviceDescription::Cuda& cuda = query_.device.cuda();
    const int64_t processors = std::min<int64_t>(cuda.multiprocessors(), kMaxTilingValue);
    tiling.resident_weights = resident;
    tiling.work.workers =
        resident ? processors - processors % ColumnTiles(conv_, tiling) : processors;
    tiling.staged.weight_taps = 0;
    tiling.stages = {};
    const HaloSharedMemory bare(conv_, tiling, box);
    const int64_t room = cuda.shared_memory_bytes() - kBarrierBytes - bare.barriers_offset;
    if (resident) {
      tiling.stages.input = std::min<int64_t>(room / bare.input_stage, 6);
      if (tiling.work.workers == 0 || tiling.stages.input < 2) return false;
    } else {
      const int64_t taps = Volume(tiling.staged.taps);
      tiling.staged.weight_taps =
          EvenPart(taps, std::max<int64_t>(1, kWeightStageBytes / bare.tap));
      // The kernel is quickest on whole rows of taps.
      const int64_t row = tiling.staged.taps[2];
      if (tiling.staged.weight_taps > row)
        tiling.staged.weight_taps -= tiling.staged.weight_taps % row;
      const int64_t stage = tiling.staged.weight_taps * bare.tap;
      // Both rings should reach about equally far ahead.
      const int64_t stages_per_slab = CeilDiv(taps, tiling.staged.weight_taps);
      tiling.stages.input =
          std::clamp<int64_t>(room / (bare.input_stage + stages_per_slab * stage), 2, 6);
      if (room - tiling.stages.input * bare.input_stage < 2 * stage) tiling.stages.input = 1;
      tiling.stages.weights =
          std::min<int64_t>((room - tiling.stages.input * bare.input_stage) / stage, 8);
      if (tiling.stages.weights < 2) return false;
    }
    return HaloSharedMemory(conv_, tiling, box).total <= cuda.shared_memory_bytes();
  }

  const TilerQuery& query_;
  const LoweredConv& conv_;
  const HaloCostModel model_;
  double best_ = std::numeric_limits<double>::infinity();
  std::vector<Candidate> candidates_;
};

int64_t PackingWorkspace(const LoweredConv& conv) {
  return WeightsAreMappable(conv) ? 0 : PackedBytes(conv);
}

std::vector<Candidate> EnumerateInPlace(const TilerQuery& query) { return Enumerator(query).Run(); }

// What a reshaping costs besides the convolution that it leaves.
double ReshapingMicroseconds(const TilerQuery& query, const LoweredConv& conv,
                             const Tiling& reshaping) {
  // Such a copy is bound by its instructions, not by memory.
  constexpr double kMicrosecondsPerUnrolledByte = 0.8e-6;
  if (reshaping.unrolled_axes > 0)
    return kMicrosecondsPerUnrolledByte * static_cast<double>(CopiedBytes(conv));
  if (reshaping.merged_groups == 0) return 0;
  const auto bytes = static_cast<double>(2 * conv.batch * Volume(conv.OutSize()) * conv.groups *
                                         conv.out_channels);
  const bool channels_last = conv.result.channel == 1;
  return kLaunchMicroseconds +
         MemoryMicroseconds((channels_last ? 1.2 : 2.5) * bytes, query.device);
}

void AddReshaped(const TilerQuery& query, const Tiling& reshaping,
                 std::vector<Candidate>& candidates) {
  const LoweredConv conv = Reshape(query.conv, reshaping);
  const TilerQuery rest{conv, query.device, query.prepacked, query.exhaustive,
                        query.workspace_limit - (query.prepacked ? 0 : PackingWorkspace(conv))};
  const bool copy = reshaping.unrolled_axes > 0 || !SourceIsMappable(conv);
  for (Candidate& each :
       copy ? EnumerateWithCopy(rest, EnumerateInPlace) : EnumerateInPlace(rest)) {
    each.tiling.unrolled_axes = reshaping.unrolled_axes;
    each.tiling.merged_groups = reshaping.merged_groups;
    each.microseconds += ReshapingMicroseconds(query, conv, reshaping);
    if (!copy || ValidateHalo(query.conv, query.device, each.tiling).ok())
      candidates.push_back(each);
  }
}

std::vector<Candidate> Enumerate(const TilerQuery& query) {
  constexpr int64_t kWidestMerge = 48;
  const LoweredConv& conv = query.conv;
  std::vector<Candidate> candidates;
  if (conv.in_channels % kMmaDepth != 0) {
    const int64_t fewest = kMmaDepth / std::gcd(conv.in_channels, kMmaDepth);
    for (int64_t count = fewest; count * conv.in_channels <= kWidestMerge; count += fewest) {
      if (conv.groups % count == 0) AddReshaped(query, {.merged_groups = count}, candidates);
    }
  }
  AddReshaped(query, {}, candidates);
  if (!CanUnroll(conv) || (conv.in_channels >= kMmaDepth && !candidates.empty())) return candidates;
  for (int count = 1; count <= kAxes; ++count) {
    const LoweredAxis& axis = conv.axes[kAxes - count];
    if (axis.kernel > 1 || axis.in_stride > 1)
      AddReshaped(query, {.unrolled_axes = count}, candidates);
  }
  return candidates;
}

// The copy of the source comes first, then packed weights.
Footprint Measure(const LoweredConv& original, const Tiling& tiling) {
  const LoweredConv conv = Reshape(original, tiling);
  const int64_t copy = tiling.source_copy_mib * kMebibyte;
  return {copy + PackingWorkspace(conv), copy, PackedBytes(conv)};
}

}  // namespace

const Tiler kHaloTiler = {kFields, SupportsHalo, Enumerate, ValidateHalo, Measure, CudaPacking};

}  // namespace haloconv::cuda
