#include "tiling/cuda/halo_shapes.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "tiling/cuda/costs.h"
#include "tiling/cuda/halo_cost.h"

namespace haloconv::cuda {
namespace {

// One way to cut the filter into slabs.
struct Cut {
  int folded_axis;
  Extent taps;
  Extent halo;
  int64_t slabs;
};

std::vector<Cut> ListCuts(const LoweredConv& conv, SourceForm source) {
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
  if (source == SourceForm::kPixels) {
    add(kNoAxis, {});
    for (int axis : {0, 1}) {
      if (CanFold(conv.axes[axis])) add(axis, {});
    }
    return cuts;
  }
  const int64_t widest = all[1] == 1 ? 128 / conv.axes[2].in_stride : 32 / conv.axes[2].in_stride;
  const Extent in_plane = {0, 32 / conv.axes[1].in_stride, widest};
  add(kNoAxis, in_plane);
  if (cuts.empty()) add(kNoAxis, {16, in_plane[1], widest});
  // A wide halo can cost more than loading each row of taps, or each tap, by itself.
  if (pitch[1] > 2 || conv.axes[1].PhaseOutputs() == 1 || cuts.empty())
    add(kNoAxis, {0, 0, widest});
  if (pitch[2] > 2) add(kNoAxis, {});
  for (int axis : {0, 1}) {
    if (CanFold(conv.axes[axis])) add(axis, in_plane);
  }
  return cuts;
}

class Enumerator {
 public:
  Enumerator(const TilerQuery& query, SourceForm source, bool filler,
             std::vector<Candidate>& candidates)
      : query_(query),
        conv_(query.conv),
        source_(source),
        filler_(filler),
        model_(query),
        candidates_(candidates) {
    if (!candidates.empty()) best_ = candidates.back().microseconds;
  }

  void Run(const std::vector<Cut>& cuts) {
    const double least_packing = TransposedWeightsAreMappable(conv_) ? 0 : Packing({});
    // Cheapest bound first, so that the rest can mostly be skipped.
    std::vector<std::pair<double, HaloVariant>> variants;
    for (HaloVariant variant : HaloVariants(FormatOf(conv_))) {
      if (!Suits(variant)) continue;
      variants.emplace_back(model_.LowerBound(variant), variant);
      if (variant.warpgroups-- == 4 && variant.fold == 1 && variant.columns >= 64)
        variants.emplace_back(model_.LowerBound(variant), variant);
    }
    std::ranges::stable_sort(variants, {}, [](const auto& entry) { return entry.first; });
    for (const auto& [bound, variant] : variants) {
      if (!query_.exhaustive && least_packing + bound >= best_) break;
      for (const Cut& cut : cuts) {
        if ((cut.folded_axis == kNoAxis) == (variant.fold == 1)) AddShapes(variant, cut);
      }
    }
  }

 private:
  bool Suits(const HaloVariant& variant) const {
    if (filler_ && !variant.Repairs()) return false;
    if (source_ == SourceForm::kPixels) {
      return variant.transposed == Transposed::kSource &&
             variant.columns < 2 * RoundUp(conv_.out_channels, 32);
    }
    return variant.transposed == Transposed::kNeither &&
           variant.columns < 2 * RoundUp(conv_.out_channels, 16);
  }

  double Packing(const Tiling& tiling) const {
    const bool in_place =
        query_.prepacked || ReadsWeightsInPlace(conv_) ||
        (source_ == SourceForm::kChannels && ReadsTransposedWeights(conv_, tiling));
    return in_place ? 0 : PackingMicroseconds(conv_, query_.device);
  }

  void AddShapes(const HaloVariant& variant, const Cut& cut) {
    Tiling tiling{.registers = {int64_t{variant.tiles} * kMmaRows, variant.columns,
                                variant.warpgroups, true, cut.folded_axis},
                  .staged = {.taps = cut.taps}};
    Extent outputs = conv_.PhaseOutputs();
    if (cut.folded_axis != kNoAxis) outputs[cut.folded_axis] = 1;
    const int64_t tiles = int64_t{variant.tiles} * variant.warpgroups;
    packing_ = Packing(tiling);
    can_split_ = variant.CanSplit() && !filler_;
    const bool whole_tiles = source_ == SourceForm::kPixels;
    for (int64_t strips = 1; !whole_tiles && strips <= tiles && 8 * (strips - 1) < outputs[2];
         ++strips) {
      if (tiles % strips == 0) AddShape(tiling, cut, outputs, 8 * strips, 8 * tiles / strips, 8);
    }

    tiling.registers.patches = false;
    const int64_t pixels = tiles * kMmaRows;
    const int64_t widest =
        std::min(pixels, (kMaxBoxSide - 1) / conv_.axes[2].in_stride + 1 - cut.halo[2]);
    const int64_t one_row = std::min<int64_t>(pixels, kMaxBoxSide);
    if (conv_.axes[2].in_stride > 1 && widest < std::min(one_row, outputs[2]) && pixels == one_row)
      AddShape(tiling, cut, outputs, EvenPart(outputs[2], one_row), 1, 1);
    if (widest < 1) return;
    const int64_t width = EvenPart(outputs[2], widest);
    if (!whole_tiles)
      AddShape(tiling, cut, outputs, width, (pixels - width) / (width + cut.halo[2]) + 1, 1);
    // Whole tiles to a row waste nothing on the halo.
    for (int64_t each = 1; each <= (whole_tiles ? 4 : 2) && each * kMmaRows <= widest; each *= 2) {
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
    if (!BoxFits(conv_, tiling.work.batch, box) || !OutputsFit(conv_, tiling.work.batch, tile))
      return;
    if (cut.folded_axis != kNoAxis) ChooseSegment(tiling);
    const int64_t items = HaloItems(conv_, tiling);
    if (items > kMaxHaloItems) return;
    const int64_t splits = MostSplits(items);
    if (!query_.exhaustive && packing_ + model_.LowerBound(tiling, items, splits) >= best_) return;

    bool any = false;
    const int64_t step = StepChannels(conv_.dtype);
    for (int64_t channels : {4 * step, 2 * step, step}) {
      const bool too_many = channels >= 2 * conv_.in_channels && channels > step;
      const bool too_few = channels == step && any && conv_.in_channels != 3 * step;
      if (TurnsStages(conv_) ? channels != kTurnedSide : too_many || too_few) continue;
      tiling.staged.channels = channels;
      for (bool resident : {true, false}) {
        if (!ChooseStages(resident, box, tiling)) continue;
        any = true;
        Add(tiling, box, cut, items);
        if (resident) break;
      }
      if (splits == 1 || !ChooseStages(false, box, tiling)) continue;
      Tiling split = tiling;
      split.work.workers = 0;
      int64_t& parts = split.work.reduction_splits;
      for (parts = 2; parts <= std::min(splits, CeilDiv(conv_.in_channels, channels)); parts *= 2)
        Add(split, box, cut, items);
    }
  }

  void Add(Tiling tiling, const Extent& box, const Cut& cut, int64_t items) {
    const double microseconds = packing_ + model_.Estimate(tiling, box, cut.slabs, items);
    tiling.work.workers = RenewedWorkers(conv_, 1, tiling.work.workers, microseconds);
    if (query_.exhaustive || microseconds < best_) candidates_.emplace_back(tiling, microseconds);
    best_ = std::min(best_, microseconds);
  }

  // As long as all clusters run at once. Larger ones leave more multiprocessors over.
  int64_t MostSplits(int64_t items) const {
    int64_t splits = can_split_ ? kMaxSplits : 1;
    while (splits > 1 && items * splits > query_.device.cuda().multiprocessors() - 3 * (splits - 2))
      splits /= 2;
    return splits;
  }

  void ChooseSegment(Tiling& tiling) const {
    const int axis = tiling.registers.folded_axis;
    const int64_t planes = tiling.work.pixels[axis] = conv_.axes[axis].out_size;
    tiling.work.pixels[axis] = StreamedPlanes(planes, kFoldedTaps - 1, HaloItems(conv_, tiling),
                                              query_.device.cuda().multiprocessors());
  }

  // Sets the rings and the workers. False if they do not fit.
  bool ChooseStages(bool resident, const Extent& box, Tiling& tiling) const {
    constexpr int64_t kWeightStageBytes = 24 << 10;
    const int64_t barrier_bytes = PreparesStages(conv_) ? 512 : 256;
    const DeviceDescription::Cuda& cuda = query_.device.cuda();
    const int64_t processors = std::min<int64_t>(cuda.multiprocessors(), kMaxTilingValue);
    tiling.resident_weights = resident;
    tiling.work.workers =
        resident ? processors - processors % ColumnTiles(conv_, tiling) : processors;
    tiling.staged.weight_taps = 0;
    tiling.stages = {};
    const HaloSharedMemory bare(conv_, tiling, box);
    const int64_t room = cuda.shared_memory_bytes() - barrier_bytes - bare.barriers_offset;
    const int64_t taps = Volume(tiling.staged.taps);
    const int64_t most_taps = MostTurnTaps(conv_, tiling);
    if (resident) {
      tiling.stages.input = std::min<int64_t>(room / bare.input_stage, 6);
      if (tiling.work.workers == 0 || tiling.stages.input < 2 || taps > most_taps) return false;
    } else {
      tiling.staged.weight_taps =
          EvenPart(taps, std::clamp<int64_t>(kWeightStageBytes / bare.tap, 1, most_taps));
      // The kernel is quickest on whole rows of taps.
      const int64_t row = tiling.staged.taps[2];
      if (tiling.staged.weight_taps > row)
        tiling.staged.weight_taps -= tiling.staged.weight_taps % row;
      const int64_t stage = tiling.staged.weight_taps * bare.tap;
      // Both rings should reach about equally far ahead.
      const int64_t stages_per_slab =
          Planes(FormatOf(conv_)) * CeilDiv(taps, tiling.staged.weight_taps);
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
  const SourceForm source_;
  const bool filler_;
  const HaloCostModel model_;
  // For the present variant.
  double packing_ = 0;
  bool can_split_ = false;
  double best_ = std::numeric_limits<double>::infinity();
  // Unless the query is exhaustive, each is better than the last.
  std::vector<Candidate>& candidates_;
};

}  // namespace

std::vector<Candidate> EnumerateHaloShapes(const TilerQuery& query, SourceForm source,
                                           bool merged_groups) {
  const bool filler = merged_groups || source == SourceForm::kOverlappingChannels;
  if (query.conv.Phases() > (filler ? kMaxRepairedPhases : kMaxListedPhases)) return {};
  std::vector<Candidate> candidates;
  for (const int64_t parts : {1, 2, 4}) {
    if (parts > 1 && (source != SourceForm::kChannels ||
                      query.conv.in_channels < 8 * StepChannels(query.conv.dtype) * parts ||
                      !Flattening::CanStack(query.conv, parts))) {
      break;
    }
    const LoweredConv conv = Flattening(query.conv, parts)(query.conv);
    const TilerQuery flat{conv, query.device, query.prepacked, query.exhaustive};
    Enumerator(flat, source, filler, candidates)
        .Run(parts > 1
                 ? std::vector<Cut>{{kNoAxis, {parts, 1, 1}, {parts - 1, 0, 0}, conv.Phases()}}
                 : ListCuts(conv, source));
  }
  return candidates;
}

}  // namespace haloconv::cuda
