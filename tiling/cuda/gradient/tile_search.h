// Finds the tile of pixels that one stage of a weight gradient's item should hold.
#ifndef HALOCONV_TILING_CUDA_GRADIENT_TILE_SEARCH_H_
#define HALOCONV_TILING_CUDA_GRADIENT_TILE_SEARCH_H_

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "tiling/cuda/gradient/cost.h"
#include "tiling/cuda/gradient/geometry.h"

namespace haloconv::cuda::gradient {

class TileSearch {
 public:
  // `item` must outlive the search.
  TileSearch(const LoweredConv& conv, const ItemShape& item);

  // Whether TMA can load the item's halo at all.
  bool possible() const {
    return std::ranges::min(longest_) > 0 && std::ranges::max(longest_) >= kStepPixels;
  }

  // A quick guess at a tile whose stage takes `bytes`. It need not be valid, and none is ragged.
  Sides Rough(int64_t bytes) const;
  int64_t RoughTiles(const Sides& tile) const { return CeilDiv(Pixels(sweep_.size), Pixels(tile)); }

  // For each depth of ring in kRings, the quickest valid tile when `splits` blocks share them.
  static constexpr auto kRings = std::to_array<int64_t>({2, 3, 4, 6});
  std::vector<Sides> Best(const SharedMemory& memory, int64_t splits) const;
  int64_t Tiles(const Sides& tile) const { return sweep_.Tiles(tile); }

 private:
  struct Progress;

  std::vector<int64_t> ListSizes(int side) const;
  // Try the sizes from this side on, and one tile. They return whether the smallest fits.
  bool Extend(Progress& progress, Sides& tile, int side) const;
  bool Consider(Progress& progress, const Sides& tile) const;

  const ItemShape& item_;
  StageModel model_;
  Sweep sweep_;
  Sides longest_;
};

}  // namespace haloconv::cuda::gradient

#endif  // HALOCONV_TILING_CUDA_GRADIENT_TILE_SEARCH_H_
