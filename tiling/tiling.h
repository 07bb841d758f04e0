// ConvTiling as plain data, which tilers rank and kernels read. See proto/conv_tiling.proto for
// what each field means.
#ifndef HALOCONV_TILING_TILING_H_
#define HALOCONV_TILING_TILING_H_

#include <cstdint>

#include "tiling/lowering.h"

namespace haloconv {

inline constexpr int kNoAxis = -1;

// Bounds every number in a tiling, so that formulas over them cannot overflow.
inline constexpr int64_t kMaxTilingValue = 4096;

struct Tiling {
  struct Work {
    int64_t batch = 0;
    Extent pixels = {};
    int64_t channels = 0;
    int64_t workers = 0;
    int64_t reduction_splits = 0;
  } work;
  struct Registers {
    int64_t rows = 0;
    int64_t columns = 0;
    int64_t warpgroups = 0;
    bool patches = false;
    int folded_axis = kNoAxis;
  } registers;
  struct Staged {
    int64_t channels = 0;
    Extent taps = {};
    int64_t slabs = 0;
    int64_t weight_taps = 0;
  } staged;
  struct Stages {
    int64_t input = 0;
    int64_t weights = 0;
  } stages;
  bool resident_weights = false;
  int64_t merged_groups = 0;
  int64_t source_copy_mib = 0;
  int64_t unrolled_axes = 0;
  Extent transform_tile = {};
  int64_t result_copy_mib = 0;
  int64_t merged_phase_axes = 0;
  bool taps_innermost = false;
  bool cuts_stages = false;
};

// How many work items cover the batch and the pixels of one phase.
constexpr int64_t CountPixelTiles(const LoweredConv& conv, const Tiling::Work& work) {
  int64_t tiles = CeilDiv(conv.batch, work.batch);
  for (int i = 0; i < kAxes; ++i) tiles *= CeilDiv(conv.axes[i].PhaseOutputs(), work.pixels[i]);
  return tiles;
}

}  // namespace haloconv

#endif  // HALOCONV_TILING_TILING_H_
