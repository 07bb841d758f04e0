// Lists the halo weight-gradient kernel's tilings. Every item is first priced on a rough tile of
// pixels; the cheapest few then get a search for their best tile.
#include <algorithm>
#include <limits>
#include <vector>

#include "platform/status.h"
#include "tiling/cuda/flattening.h"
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
    {"work.workers"},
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
    {"cuts_stages", true},
};

constexpr size_t kFinalists = 8;
constexpr int64_t kMostWorkspace = 256 * kMebibyte;
constexpr double kNever = std::numeric_limits<double>::infinity();

int64_t WorkspaceLimit(const TilerQuery& query) {
  return std::min(query.workspace_limit, kMostWorkspace);
}

// The largest window whose copies leave room for the partial sums. Those need one part, and seldom
// more than every block's registers hold.
LoweredConv ChooseWindow(const TilerQuery& query, const Copies& copies) {
  constexpr int64_t kBlockBytes = 192 << 10;
  const int64_t limit = WorkspaceLimit(query);
  const int64_t part = RoundUp(4 * PartElements(copies.After(query.conv)), 256);
  // So large a gradient has enough items to do without them.
  if (part > limit / 2 && copies.Bytes(query.conv) <= limit) return query.conv;
  const int64_t all_blocks = query.device.cuda().multiprocessors() * std::min(part, kBlockBytes);
  const int64_t room = limit - std::max(part, std::min(all_blocks, limit / 4));
  return copies.LargestWindow(query.conv, std::max<int64_t>(room, 0) / kMebibyte * kMebibyte);
}

class Planner;

struct Finalist : Candidate {
  const Planner* planner;
};

// Tiles a problem for one choice of copies.
class Planner {
 public:
  Planner(const TilerQuery& query, const Copies& copies, const LoweredConv& window)
      : query_(query),
        conv_(copies.After(window)),
        copies_(copies),
        windows_(Pixels(CountWindows(query.conv, window))),
        copy_mib_(CeilDiv(copies.Bytes(window), kMebibyte)),
        shared_bytes_(query.device.cuda().shared_memory_bytes()),
        workers_(std::min<int64_t>(query.device.cuda().multiprocessors(), kMaxTilingValue)),
        fewest_splits_(FewestSplits(query.conv)),
        model_(query.device, copies, window, windows_) {}

  // Keeps the cheapest kFinalists, in order.
  void AddFinalists(std::vector<Finalist>& finalists) const {
    ForEachItem(conv_, [&](const Tiling& tiling, const ItemShape& item) {
      const double bar = finalists.size() < kFinalists ? kNever : finalists.back().microseconds;
      if (model_.LowerBound(item) >= bar) return;
      const TileSearch search(conv_, item);
      if (!search.possible()) return;
      const Sides tile = search.Rough(shared_bytes_ / 3);
      const Candidate rough = Complete(tiling, item, tile, search.RoughTiles(tile));
      if (rough.microseconds >= bar) return;
      finalists.insert(
          std::ranges::upper_bound(finalists, rough.microseconds, {}, &Candidate::microseconds),
          {rough, this});
      if (finalists.size() > kFinalists) finalists.pop_back();
    });
  }

  void Refine(const Tiling& finalist, std::vector<Candidate>& candidates) const {
    const ItemShape item(conv_, finalist);
    const TileSearch search(conv_, item);
    for (const Sides& tile :
         search.Best(SharedMemory(item, shared_bytes_), finalist.work.reduction_splits)) {
      const Candidate candidate = Complete(finalist, item, tile, search.Tiles(tile));
      if (candidate.microseconds < kNever) candidates.push_back(candidate);
    }
  }

 private:
  // Adds the tile, the ring, the copies and the cheapest schedule.
  Candidate Complete(Tiling tiling, const ItemShape& item, const Sides& tile, int64_t tiles) const {
    const Stage stage(item, tile);
    tiling.work.pixels = {tile[0], tile[1], tile[2]};
    tiling.work.batch = tile[kBatchSide];
    tiling.work.workers = workers_;
    tiling.stages.input = SharedMemory(item, shared_bytes_).Stages(stage);
    tiling.source_copy_mib = copy_mib_;
    tiling.unrolled_axes = copies_.unrolled_axes();
    tiling.cuts_stages = copies_.cuts_stages();
    Candidate best{tiling, kNever};
    if (tiling.stages.input < 2 || tiles > kMaxCount) return best;
    const StageCost cost = StageModel(conv_, item).Cost(stage);
    const bool may_be_whole = MayBeWhole(conv_, tiling, windows_, tiles);
    ForEachSplit(item.items(), may_be_whole, [&](int64_t most_splits) {
      // No more than it takes to give the busiest split as few tiles.
      const int64_t splits = std::max(
          CeilDiv(tiles, CeilDiv(tiles, std::max<int64_t>(most_splits, 1))), fewest_splits_);
      tiling.work.reduction_splits = splits;
      const Schedule schedule(conv_, item, tiling.work, may_be_whole);
      if (schedule.partial_bytes() + copy_mib_ * kMebibyte > WorkspaceLimit(query_) ||
          schedule.shares() > kMaxCount || splits > kMaxTilingValue) {
        return;
      }
      const double microseconds = model_.Estimate(item, tiling, cost, tiles, schedule);
      if (microseconds < best.microseconds) best = {tiling, microseconds};
    });
    return best;
  }

  template <class Visit>
  void ForEachSplit(int64_t items, bool may_be_whole, Visit visit) const {
    constexpr int64_t kMostWaves = 8;
    visit(1);
    for (int64_t splits = workers_ / items; splits > 1; splits /= 2) visit(splits);
    // More waves, of shorter items, can leave fewer multiprocessors idle.
    if (20 * (workers_ / items * items) >= 19 * workers_) return;
    for (int64_t waves = 2; waves <= kMostWaves; ++waves) {
      const int64_t splits = may_be_whole && items > workers_ ? waves : waves * workers_ / items;
      if (splits > 1) visit(splits);
    }
  }

  const TilerQuery& query_;
  LoweredConv conv_;
  Copies copies_;
  int64_t windows_;
  int64_t copy_mib_;
  int64_t shared_bytes_;
  int64_t workers_;
  int64_t fewest_splits_;
  CostModel model_;
};

// Few channels leave an instruction half empty, and TMA takes only small strides.
bool IsWorthUnrolling(const LoweredConv& conv, int count) {
  constexpr int64_t kThinChannels = 16;
  const LoweredAxis& axis = conv.axes[kAxes - count];
  return conv.groups == 1 &&
         (axis.in_stride > kMaxElementStride ||
          (conv.in_channels < kThinChannels && (axis.kernel > 1 || axis.in_stride > 1)));
}

// Groups that TMA cannot find one by one are merged, which wide ones have no room for.
absl::Status SupportsWithItems(const LoweredConv& conv, const DeviceDescription& device) {
  constexpr int64_t kNarrowChannels = 8;
  HALOCONV_RETURN_IF_ERROR(Supports(conv, device));
  if (GroupsAreAligned(conv, 1) || std::max(conv.in_channels, conv.out_channels) <= kNarrowChannels)
    return absl::OkStatus();
  bool any = false;
  for (const Copies& copies : {Copies::For(conv, {}), Copies(conv, 0, /*cuts_stages=*/false)})
    ForEachItem(copies.After(conv), [&](const Tiling&, const ItemShape&) { any = true; });
  return any ? absl::OkStatus() : Decline("groups this wide need a multiple of 8 channels");
}

void AddCandidates(const TilerQuery& query, bool cuts_stages, std::vector<Candidate>& candidates) {
  std::vector<Planner> planners;
  const auto add = [&](const Copies& copies) {
    const LoweredConv window = ChooseWindow(query, copies);
    if (window.batch > 0) planners.emplace_back(query, copies, window);
  };
  if (const Copies in_place = Copies::For(query.conv, {.cuts_stages = cuts_stages});
      in_place.planar())
    add(in_place);
  for (int count = kAxes; count >= 0; --count) {
    if (count == 0 || IsWorthUnrolling(query.conv, count))
      add(Copies(query.conv, count, cuts_stages));
  }
  std::vector<Finalist> finalists;
  for (const Planner& planner : planners) planner.AddFinalists(finalists);
  for (const Finalist& finalist : finalists) finalist.planner->Refine(finalist.tiling, candidates);
}

std::vector<Candidate> Enumerate(const TilerQuery& query) {
  std::vector<Candidate> candidates;
  AddCandidates(query, /*cuts_stages=*/false, candidates);
  if (Pieces(query.conv) > 1) AddCandidates(query, /*cuts_stages=*/true, candidates);
  return candidates;
}

}  // namespace
}  // namespace gradient

const Tiler kHaloGradientTiler = {.fields = gradient::kFields,
                                  .supports = gradient::SupportsWithItems,
                                  .enumerate = gradient::Enumerate,
                                  .validate = gradient::Validate,
                                  .footprint = gradient::Measure,
                                  .packing = nullptr,
                                  .grid = gradient::WindowGrid};

}  // namespace haloconv::cuda
