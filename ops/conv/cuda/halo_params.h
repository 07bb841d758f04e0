// What the host tells the halo kernel.
#ifndef HALOCONV_OPS_CONV_CUDA_HALO_PARAMS_H_
#define HALOCONV_OPS_CONV_CUDA_HALO_PARAMS_H_

#include <cuda.h>

#include <cstdint>

#include "ops/conv/cuda/divider.h"
#include "ops/conv/cuda/epilogue.h"
#include "ops/conv/cuda/matrix_layout.h"
#include "ops/conv/cuda/phase_entry.h"
#include "ops/conv/cuda/repair_params.h"
#include "tiling/cuda/halo_geometry.h"

namespace haloconv::cuda {

// A row's place in its work item is its sample, depth, height and width in one word, each with a
// guard bit above it, so that one subtraction compares all four with their limits.
constexpr int PlaceShift(int field) { return field == 0 ? 25 : 9 * (kAxes - field); }
inline constexpr uint32_t kPlaceGuards = 1U << 31 | 1U << 24 | 1U << 17 | 1U << 8;
inline constexpr uint32_t kNoPlace = 1U << 31;
static_assert(kMaxTileSamples == 1 << 6 && kMaxTilePlanes == 1 << 6 && kMaxBoxSide == 1 << 8);

inline constexpr int kUnrolledWidth = 3;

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
  // Of its first tap in the first stage of weights, in bytes of shared memory.
  int weights_offset;
  uint16_t taps;
  // Along the width and the height.
  uint8_t last_column;
  uint8_t last_row;
  // Its rows have kUnrolledWidth taps, and no stage of weights divides one.
  bool whole_rows;
  // For some work items its box lies wholly in the padding, and is skipped.
  bool may_be_padding;
  TapMoves filter_moves;
  // In units of 16 bytes.
  TapMoves box_moves;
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
  int64_t residual_stride;
};

struct HaloParams {
  // Channel, width, height, depth, sample. If transposed, the first two change places.
  CUtensorMap source;
  // Input channel, tap, output channel, group, plane. If transposed: a row of output channels,
  // input channel, such rows, tap, group.
  CUtensorMap weights;
  Epilogue epilogue;
  // Whether the source is fp16 or uint8.
  bool other_type;

  uint32_t items;
  Divider<uint32_t> column_tiles;
  Divider<uint32_t> groups;
  Divider<uint32_t> phase_count;
  // Tiles of pixels that the grid takes at once.
  Divider<uint32_t> round_tiles;
  // The blocks of a cluster share one item's chunks of channels.
  int splits_log2;
  HaloAxis axes[kAxes];
  int batch;
  int tile_batch;
  int64_t result_batch_stride;
  int folded_axis;
  int folded_tap_step;
  int64_t folded_result_stride;

  // Of one group.
  int in_channels;
  // From one group's channels to the next's in the source.
  int group_channels;
  int staged_channels;
  int chunks;
  // wgmma instructions for one tap of a whole chunk of channels, and of the last chunk.
  int steps;
  int last_steps;
  // Loaded as a pair, these would be copied into place again for every wgmma.
  alignas(8) uint32_t source_layout;
  alignas(8) uint32_t weight_layout;
  // See MmaTiles.
  int mma_tiles;
  int group_stride;
  int mma_offsets[kMaxMmaTiles];

  // A box may take several loads, so far apart in the source and in shared memory.
  int pieces;
  int piece_step;
  int piece_bytes;

  // See HaloSharedMemory.
  int box_bytes;
  int input_stage_bytes;
  int weights_offset;
  uint32_t tap_bytes;
  int barriers_offset;
  int input_stages;
  // From the barriers of the input ring to those of its prepared stages. 0 if there are none.
  int prepared_barriers;
  // Resident weights have a stage for each plane of each chunk, which holds all taps.
  bool resident;
  int weight_stages;
  int weight_stage_taps;
  int weight_stage_bytes;

  int slab_count;
  PhaseEntry phases[kMaxListedPhases];
  HaloSlab slabs[kMaxHaloSlabs];

  bool multiplies_filler;
  RepairParams repair;
};

// The kernel of an entry of HaloVariants(format). Its block has one warpgroup more than the tiling.
const void* HaloKernelBf16(int variant);
const void* HaloKernelFp16(int variant);
const void* HaloKernelFused(int variant);
const void* HaloKernelTf32(int variant);
const void* HaloKernelSplit(int variant);
const void* HaloKernelBytes(int variant);

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_HALO_PARAMS_H_
