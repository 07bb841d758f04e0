// What the host tells the banded kernel.
#ifndef HALOCONV_OPS_CONV_CUDA_BANDED_PARAMS_H_
#define HALOCONV_OPS_CONV_CUDA_BANDED_PARAMS_H_

#include <cstdint>

#include "ops/conv/cuda/epilogue.h"
#include "ops/conv/cuda/repair_params.h"
#include "ops/conv/cuda/segment_box.h"
#include "tiling/cuda/banded_geometry.h"

namespace haloconv::cuda {

// How the planes of the source or the result move to or from shared memory.
struct PlaneMoves {
  // Its layers are samples.
  SegmentBox box;
  int64_t channel_stride;
  int64_t plane_stride;
  // Neighbouring channels that move together: 4 or 2. With 1, each warp moves its own channel.
  int channel_vector;
  // See ChannelPlanes and BandedSharedMemory.
  int pitch;
  int planes_offset;
  int table_offset;
  int table_entries;
};

struct BandedAxis {
  Divider<uint32_t> tiles;
  int tile;
  int in_stride;
  int in_offset;
  int tap_distance;
  Divider<uint32_t> taps;
  int64_t weight_stride;
};

struct BandedParams {
  const uint16_t* source;
  // At the first tap.
  const uint16_t* weights;
  int64_t weight_channel_stride;
  Epilogue epilogue;
  PlaneMoves loads;
  PlaneMoves stores;

  // A block keeps its channels, and takes every `workers`-th item: kMostBandedItems at most.
  Divider<uint32_t> channel_tiles;
  uint32_t workers;
  uint32_t items;
  Divider<uint32_t> tile_batch;
  BandedAxis axes[kAxes];
  // Each tile lies one row below the last.
  bool stacked;
  Divider<uint32_t> tile_rows;
  Divider<uint32_t> row_segments;
  uint32_t source_planes;
  int result_planes;

  // See Band.
  int band_steps;
  int band_lead;
  int band_words;
  int band_plane_words;
  int bands_offset;
  // In the source's planes, from one row of taps to the next, and from one stage to the other if
  // there are two.
  int tap_row_bytes;
  int second_stage;

  RepairParams repair;
};

// The kernel of an entry of kBandedVariants. Its block has a warp for each channel.
const void* BandedKernelBf16(int variant, bool interleaved, bool fused);
const void* BandedKernelFp16(int variant, bool interleaved, bool fused);

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_BANDED_PARAMS_H_
