// Lists the halo weight-gradient kernel's tilings. Every item is first priced on a rough tile of
// pixels; the cheapest few then get a search for their best tile.
#include <algorithm>
#include <limits>
#include <vector>

#include "tiling/cuda/gradient/cost.h"
#include "tiling/cuda/gradient/items.h"
#include "tiling/cuda/gradient/rules.h"
#include "tiling/cuda/gradient/tile_search.h"
#include "tiling/cuda/gradient/tilers.h"
#include "tiling/cuda/source_copy.h"

namespace haloconv::cuda {
namespace gradient {
namespace {

constexpr TilingField kFields[] = {
    {"work.batch"},
    {"work.pixels"},
    {"work.channels"},
    {"work.workers", true},
    {"work.reduction_splits"},
    {"registers.columns"},
    {"registers.folded_axis", true},
    {"staged.channels"},
    {"staged.taps"},
    {"staged.slabs"},
    {"staged.weight_taps", true},
    {"stages.input"},
    {"merged_groups", true},
    {"source_copy_mib", true},
    {"unrolled_axes", true},
};

constexpr size_t kFinalists = 10;
constexpr int64_t kMostStages = 8;
constexpr int64_t kMostWorkspace = 256 * kMebibyte;
constexpr double kNever = std::numeric_limits<double>::infinity();

int64_t WorkspaceLimit(const TilerQuery& query) {
  return std::min(query.workspace_limit, kMostWorkspace);
}

// Tiles a problem for one choice of unrolled axes.
class Enumerator {
 public:
  Enumerator(const TilerQuery& query, const Copies& copies, const LoweredConv& window)
      : query_(query),
        copies_(copies),
        conv_(copies.After(window)),
        windows_(Pixels(CountWindows(query.conv, window))),
        copy_mib_(CeilDiv(copies.Bytes(window), kMebibyte)),
        ring_bytes_(query.device.cuda().shared_memory_bytes() - 16 * kMostStages),
        model_(query.device, copies, window, windows_) {}

  void AddTo(std::vector<Candidate>& candidates) const {
    for (const Candidate& finalist : ListFinalists()) {
      const ItemShape item(conv_, finalist.tiling);
      const TileSearch search(conv_, item);
      for (const Sides& tile : search.Best(ring_bytes_, finalist.tiling.work.reduction_splits)) {
        const Candidate candidate = Complete(finalist.tiling, item, tile, search.Tiles(tile));
        if (candidate.microseconds < kNever) candidates.push_back(candidate);
      }
    }
  }

 private:
  std::vector<Candidate> ListFinalists() const {
    std::vector<Candidate> finalists;
    ForEachItem(conv_, [&](const Tiling& tiling, const ItemShape& item) {
      const double bar = finalists.size() < kFinalists ? kNever : finalists.back().microseconds;
      if (model_.LowerBound(item) >= bar) return;
      const TileSearch search(conv_, item);
      if (!search.possible()) return;
      const Sides tile = search.Rough(ring_bytes_ / 3);
      const Candidate rough = Complete(tiling, item, tile, search.RoughTiles(tile));
      if (rough.microseconds >= bar) return;
      finalists.insert(
          std::ranges::upper_bound(finalists, rough.microseconds, {}, &Candidate::microseconds),
          rough);
      if (finalists.size() > kFinalists) finalists.pop_back();
    });
    return finalists;
  }

  // Adds the tile, the ring and the cheapest schedule.
  Candidate Complete(Tiling tiling, const ItemShape& item, const Sides& tile, int64_t tiles) const {
    const Stage stage(item, tile);
    tiling.work.pixels = {tile[0], tile[1], tile[2]};
    tiling.work.batch = tile[kBatchSide];
    tiling.stages.input = std::min((ring_bytes_ - stage.overhang) / stage.bytes, kMostStages);
    tiling.source_copy_mib = copy_mib_;
    tiling.unrolled_axes = copies_.unrolled_axes();
    Candidate best{tiling, kNever};
    if (tiling.stages.input < 1 || tiles > kMaxCount ||
        SharedMemory(item, stage, tiling.stages.input).barriers_offset > ring_bytes_) {
      return best;
    }
    const bool may_be_whole = MayBeWhole(conv_, tiling, windows_, tiles);
    const int64_t fewest = FewestSplits(query_.conv);
    const auto consider = [&](int64_t workers, int64_t splits) {
      tiling.work.workers = workers;
      tiling.work.reduction_splits =
          std::min(std::max(EvenSplits(tiles, splits), fewest), kMaxTilingValue);
      const Schedule schedule(conv_, item, tiling.work, may_be_whole);
      if (schedule.partial_bytes() + copy_mib_ * kMebibyte > WorkspaceLimit(query_) ||
          schedule.blocks() > kMaxCount || tiling.work.reduction_splits < fewest) {
        return;
      }
      const double microseconds =
          model_.Estimate(item, stage, tiling.stages.input, tiles, schedule);
      if (microseconds < best.microseconds) best = {tiling, microseconds};
    };
    const int64_t processors =
        std::min<int64_t>(query_.device.cuda().multiprocessors(), kMaxTilingValue);
    const int64_t items = item.items();
    consider(0, 1);
    for (int64_t splits = processors / items; splits > 1; splits /= 2) consider(0, splits);
    // More waves, of shorter items, can leave fewer multiprocessors idle.
    const bool idle = 20 * (processors / items * items) < 19 * processors;
    for (int64_t waves = 2; waves <= 8 && idle; ++waves) consider(0, waves * processors / items);
    for (int64_t splits = 2; splits <= 8 && may_be_whole && items > processors; ++splits)
      consider(processors, splits);
    return best;
  }

  // No more than it takes to give the busiest split as few tiles.
  static int64_t EvenSplits(int64_t tiles, int64_t most) {
    return CeilDiv(tiles, CeilDiv(tiles, std::max<int64_t>(most, 1)));
  }

  const TilerQuery& query_;
  const Copies& copies_;
  const LoweredConv conv_;
  const int64_t windows_;
  const int64_t copy_mib_;
  const int64_t ring_bytes_;
  const CostModel model_;
};

void AddUnrolled(const TilerQuery& query, int64_t unrolled_axes,
                 std::vector<Candidate>& candidates) {
  const Copies copies(query.conv, unrolled_axes);
  // Partial sums need room for one part, and seldom for more than every block's registers hold.
  constexpr int64_t kBlockBytes = 192 << 10;
  const int64_t limit = WorkspaceLimit(query);
  const int64_t part_bytes = 4 * PartElements(copies.After(query.conv));
  const int64_t processors = query.device.cuda().multiprocessors();
  const int64_t partial_bytes = std::max(
      part_bytes + 256, std::min(processors * std::min(part_bytes, kBlockBytes), limit / 4));
  const LoweredConv window = copies.LargestWindow(
      query.conv, std::max<int64_t>(limit - partial_bytes, 0) / kMebibyte * kMebibyte);
  if (window.batch > 0) Enumerator(query, copies, window).AddTo(candidates);
}

std::vector<Candidate> Enumerate(const TilerQuery& query) {
  constexpr int64_t kThinChannels = 16;
  const LoweredConv& conv = query.conv;
  std::vector<Candidate> candidates;
  AddUnrolled(query, 0, candidates);
  if (conv.groups > 1 || (conv.in_channels >= kThinChannels && !candidates.empty()))
    return candidates;
  for (int count = 1; count <= kAxes; ++count) {
    const LoweredAxis& axis = conv.axes[kAxes - count];
    if (axis.kernel > 1 || axis.in_stride > 1) AddUnrolled(query, count, candidates);
  }
  return candidates;
}

}  // namespace
}  // namespace gradient

const Tiler kHaloGradientTiler = {gradient::kFields,  gradient::Supports, gradient::Enumerate,
                                  gradient::Validate, gradient::Measure,  nullptr};

}  // namespace haloconv::cuda
