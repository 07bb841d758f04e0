// What the host tells the halo weight-gradient kernel. tiling/cuda/gradient/geometry.h has the
// terms.
#ifndef HALOCONV_OPS_CONV_CUDA_GRADIENT_HALO_GRADIENT_PARAMS_H_
#define HALOCONV_OPS_CONV_CUDA_GRADIENT_HALO_GRADIENT_PARAMS_H_

#include <cuda.h>

#include <cstdint>

#include "ops/conv/cuda/divider.h"
#include "tiling/cuda/gradient/geometry.h"

namespace haloconv::cuda::gradient {

// The warpgroup that loads comes first in a block.
inline constexpr int kProducerThreads = 128;
// The most output channels that a thread stores for one tap and input channel.
inline constexpr int kMaxStoredRun = 8;

// A side of the boxes, in the order of the tensor maps: the side of the runs comes first.
struct BoxSide {
  Divider<uint32_t> tiles;
  int tile;
  // See Sweep.
  int first;
  int in_stride;
  int padding;
  // 0 but for this side's own axis.
  int tap_distance[kAxes];
  Divider<uint32_t> result_box;
  int result_halo;
  uint32_t out_size;
};

// Relative to the item's first channel, and to what its first tap reads.
struct SourceBox {
  int channel;
  int at[kSides];
};

// Low words of wgmma descriptors, or what to add to them.
struct Operands {
  uint32_t source;
  uint32_t result;
};

struct FilterAxis {
  Divider<uint32_t> parts;
  // Of one item.
  Divider<uint32_t> taps;
  Divider<uint32_t> fold;
  int row_taps;
  int kernel;
};

// Where an item's sums go: the gradient itself, or a part in the workspace.
struct Target {
  // Both begin at `first_channel`.
  void* weights;
  void* bias;
  int first_channel;
  WeightMap map;
  int64_t bias_stride;
  // From one split's part to the next.
  int64_t part_stride;
  DType dtype;
  uint32_t segment_tiles;
  // Whether four input channels are stored at once.
  bool vectors;
  // Threads are numbered [lane][outer channel][tap][inner channel], in the order of memory. Lanes
  // take turns at the runs of output channels.
  Divider<uint32_t> inner_channels;
  Divider<uint32_t> outer_channels;
  int lanes;
  uint32_t units;
};

struct Params {
  CUtensorMap source;
  CUtensorMap result;

  // See Schedule.
  uint32_t shares;
  uint32_t whole_items;
  Divider<uint32_t> split_items;
  uint32_t splits;
  uint32_t tiles;
  BoxSide sides[kSides];

  Divider<uint32_t> row_items;
  Divider<uint32_t> in_parts;
  Divider<uint32_t> out_parts;
  FilterAxis axes[kAxes];
  // Of one of the caller's groups, and of all of them.
  int in_channels;
  Divider<uint32_t> out_channels;
  int all_out_channels;
  // What lies between one item and the next: within a group, and from group to group.
  int part_in_channels;
  int part_out_channels;
  int group_in_channels;
  int group_out_channels;
  bool merged;
  bool side_by_side;
  // Output channels in a column tile, and from one tile to the next.
  Divider<uint32_t> column_channels;
  int column_step;
  int stored_run;
  bool has_bias;
  // Puts every box of an empty source outside its stand-in.
  int first_source_channel;

  // See Stage and SharedMemory. A box has its vectors of 16 bytes, and then a gap.
  int stages;
  int stage_bytes;
  int pieces;
  int plane_bytes;
  int loaded_bytes;
  int source_boxes;
  int source_box_bytes;
  int source_box_vectors;
  int source_channels_log2;
  int result_offset;
  int result_boxes;
  int result_box_bytes;
  int result_box_rows;
  int result_vectors_log2;
  // The bits of an address that the swizzle changes.
  uint32_t result_swizzle;
  // An item's vectors of the bias, and the threads that share the pixels of each.
  int bias_vectors;
  Divider<uint32_t> bias_lanes;
  // From one of a lane's pixels to its next: in the box, and modulo `halo_period`.
  uint32_t bias_step_bytes;
  uint32_t bias_step_phase;
  // In every `halo_period` pixels of a result box, the first `halo_pixels` are halo. Tiles move
  // along that side once in `halo_tile_stride`.
  Divider<uint32_t> halo_period;
  uint32_t halo_pixels;
  int halo_side;
  Divider<uint32_t> halo_tile_stride;
  // Stages that end before the finished sums begin.
  int clear_stages;
  int sums_offset;
  int bias_offset;
  int barriers_offset;
  SourceBox source_box[kMaxSourceBoxes];
  int result_box_channel[kMaxResultBoxes];

  // High words of the descriptors. Loaded as a pair, they would be copied for every wgmma.
  alignas(8) uint32_t source_layout;
  alignas(8) uint32_t result_layout;
  // Product i is row tile i % row_tiles of column tile i / row_tiles, and warpgroups take turns.
  int products;
  int row_tiles;
  Operands product[kMaxProducts];
  // Those that hold a row block. The rest read whatever lies there.
  uint8_t product_rows[kMaxProducts];
  // The first row of each [chunk][row tap], counted through the row tiles, in units of 16.
  uint8_t block_row[4 * kMaxProducts];
  int steps;
  alignas(8) Operands step[kMaxSteps];

  // For whole items, and for split ones.
  Target targets[2];
  // An earlier launch has begun the sums.
  bool continues;
  // Undoes the scaling of fp32's pieces.
  float scale;
};

// Their blocks take all of shared memory.
const void* KernelBf16(Variant variant);
const void* KernelFp16(Variant variant);
const void* KernelFp32(Variant variant);

}  // namespace haloconv::cuda::gradient

#endif  // HALOCONV_OPS_CONV_CUDA_GRADIENT_HALO_GRADIENT_PARAMS_H_
