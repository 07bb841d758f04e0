// What the host tells the halo kernel.
#ifndef HALOCONV_OPS_CONV_CUDA_HALO_PARAMS_H_
#define HALOCONV_OPS_CONV_CUDA_HALO_PARAMS_H_

#include <cuda.h>

#include <cstdint>

#include "ops/conv/cuda/divider.h"
#include "ops/conv/cuda/epilogue.h"
#include "tiling/cuda/halo_geometry.h"

namespace haloconv::cuda {

// From one of a slab's taps to the next: within a row, at a row's end, and at a plane's end.
struct TapMoves {
  int column;
  int row;
  int plane;
};

// Taps are numbered in the filter's row-major order.
struct HaloSlab {
  int in_offset[kAxes];
  int first_tap;
  // How many taps the earlier slabs have: the slab's place among resident weights.
  int taps_before;
  uint16_t taps;
  // Along the width and the height.
  uint8_t last_column;
  uint8_t last_row;
  TapMoves filter_moves;
  // In units of 16 bytes.
  TapMoves box_moves;
};

struct HaloPhase {
  int64_t result_offset;
  int outputs[kAxes];
  uint8_t first_slab;
  uint8_t end_slab;
};

struct HaloAxis {
  Divider<uint32_t> tiles;
  // Outputs in a work item.
  int tile;
  // The staged box's side, and how many of its pixels are outputs.
  Divider<uint32_t> box;
  int box_outputs;
  int in_stride;
  // A box that begins outside [first_useful, in_size) holds only padding.
  int first_useful;
  int in_size;
  int64_t result_stride;
};

struct HaloParams {
  CUtensorMap source;
  // Input channel, tap, output channel, group.
  CUtensorMap weights;
  Epilogue epilogue;

  uint32_t items;
  Divider<uint32_t> column_tiles;
  Divider<uint32_t> groups;
  Divider<uint32_t> phase_count;
  HaloAxis axes[kAxes];
  int batch;
  int tile_batch;
  int64_t result_batch_stride;
  int folded_axis;
  int folded_tap_step;

  // Of one group.
  int in_channels;
  int staged_channels;
  // See MmaTiles.
  int mma_tiles;
  int group_stride;
  int mma_offsets[kMaxMmaTiles];

  // See HaloSharedMemory.
  int box_bytes;
  int input_stage_bytes;
  int weights_offset;
  int tap_bytes;
  int barriers_offset;
  int input_stages;
  // Resident weights are one stage that holds all taps.
  bool resident;
  int weight_stages;
  int weight_stage_taps;

  int slab_count;
  HaloPhase phases[kMaxHaloPhases];
  HaloSlab slabs[kMaxHaloSlabs];
};

// The kernel of an entry of kHaloVariants. Its block has one warpgroup more than the variant.
const void* HaloKernelBf16(int variant);
const void* HaloKernelFp16(int variant);

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_HALO_PARAMS_H_
