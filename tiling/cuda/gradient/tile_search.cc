#include "tiling/cuda/gradient/tile_search.h"

#include <array>
#include <utility>

#include "tiling/cuda/gradient/rules.h"

namespace haloconv::cuda::gradient {

struct TileSearch::Progress {
  const SharedMemory& memory;
  int64_t splits;
  std::array<std::vector<int64_t>, kSides> sizes;
  // With their cycles.
  std::array<std::optional<std::pair<double, Sides>>, kRings.size()> best;
};

TileSearch::TileSearch(const LoweredConv& conv, const ItemShape& item)
    : item_(item), model_(conv, item), sweep_(conv, item) {
  for (int side = 0; side < kSides; ++side) longest_[side] = LongestTileSide(conv, item, side);
  if (item.planar()) longest_[2] = kPlanarWidth;
}

// Doubles whichever side has the most halo for its length.
Sides TileSearch::Rough(int64_t bytes) const {
  Sides tile = {1, 1, item_.planar() ? kPlanarWidth : 1, 1};
  const auto halo = [&](int side) { return item_.source_halo[side] + item_.result_halo[side]; };
  while (Pixels(tile) < kMaxSteps * kStepPixels) {
    int best = -1;
    for (int side : kInnermostFirst) {
      if (tile[side] >= sweep_.size[side] || 2 * tile[side] > longest_[side]) continue;
      if (best < 0 || halo(side) * tile[best] > halo(best) * tile[side]) best = side;
    }
    if (best < 0) break;
    Sides grown = tile;
    grown[best] *= 2;
    if (Pixels(grown) > kStepPixels && Stage(item_, grown).bytes > bytes) break;
    tile = grown;
  }
  tile[2] *= CeilDiv(kStepPixels, Pixels(tile));
  return tile;
}

std::vector<Sides> TileSearch::Best(const SharedMemory& memory, int64_t splits) const {
  Progress progress{memory, splits};
  for (int side = 0; side < kSides; ++side) progress.sizes[side] = ListSizes(side);
  Sides tile = {1, 1, 1, 1};
  Extend(progress, tile, 0);
  std::vector<Sides> tiles;
  for (const auto& best : progress.best) {
    if (best.has_value() && (tiles.empty() || tiles.back() != best->second))
      tiles.push_back(best->second);
  }
  return tiles;
}

// In each octave, the size that wastes least, and the whole numbers of runs and of steps that do.
std::vector<int64_t> TileSearch::ListSizes(int side) const {
  if (item_.planar() && side == 2) return {kPlanarWidth};
  const int64_t total = sweep_.size[side];
  // Some side must take a step whatever it wastes.
  const bool takes_step = side == (longest_[2] >= kStepPixels ? 2 : kBatchSide);
  std::vector<int64_t> sizes = {1};
  const auto add_best = [&](int64_t low, int64_t high, int64_t unit) {
    int64_t best = 0;
    for (int64_t size = RoundUp(low, unit); size <= std::min(high, longest_[side]); size += unit) {
      if (best == 0 || RoundUp(total, size) <= RoundUp(total, best)) best = size;
    }
    if (best > 0 && !std::ranges::contains(sizes, best)) sizes.push_back(best);
  };
  for (int64_t low = 1; low < kMaxBoxSide; low *= 2) {
    if (low < total) add_best(low + 1, std::min({2 * low, total + 1, int64_t{32}}), 1);
    if (low >= (takes_step ? std::max<int64_t>(total, kStepPixels) : total)) continue;
    add_best(low + 1, 2 * low, kRunPixels);
    add_best(low + 1, 2 * low, kStepPixels);
  }
  std::ranges::sort(sizes);
  return sizes;
}

bool TileSearch::Extend(Progress& progress, Sides& tile, int side) const {
  if (side == kSides) return Consider(progress, tile);
  bool fits = false;
  for (int64_t size : progress.sizes[side]) {
    tile[side] = size;
    if (!Extend(progress, tile, side + 1)) break;
    fits = true;
  }
  tile[side] = 1;
  return fits;
}

bool TileSearch::Consider(Progress& progress, const Sides& tile) const {
  const Stage stage(item_, tile);
  const int64_t stages = progress.memory.Stages(stage);
  if (stages < kRings.front() || stage.steps > kMaxSteps) return false;
  if (Pixels(tile) % kStepPixels != 0 || RunSide(tile) < 0) return true;
  const StageCost cost = model_.Cost(stage);
  const auto tiles = static_cast<double>(CeilDiv(Tiles(tile), progress.splits));
  for (size_t i = 0; i < kRings.size() && kRings[i] <= stages; ++i) {
    const std::pair entry(tiles * cost.Cycles(kRings[i], 1) + cost.loading, tile);
    progress.best[i] = std::min(progress.best[i].value_or(entry), entry);
  }
  return true;
}

}  // namespace haloconv::cuda::gradient
