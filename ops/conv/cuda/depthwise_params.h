// What the host tells the depthwise kernel.
#ifndef HALOCONV_OPS_CONV_CUDA_DEPTHWISE_PARAMS_H_
#define HALOCONV_OPS_CONV_CUDA_DEPTHWISE_PARAMS_H_

#include <cstdint>

#include "ops/conv/cuda/divider.h"
#include "ops/conv/cuda/epilogue.h"
#include "ops/conv/cuda/phase_entry.h"
#include "tiling/cuda/depthwise_geometry.h"

namespace haloconv::cuda {

struct DepthwiseSlab {
  int64_t weight_offset;
  int in_offset[kAxes];
  int taps[kAxes];
};

struct DepthwiseAxis {
  Divider<uint32_t> tiles;
  int tile;
  Divider<uint32_t> strips;
  Divider<uint32_t> box;
  Divider<uint32_t> staged_taps;
  int in_stride;
  int in_size;
  int64_t source_stride;
  int64_t result_stride;
  int64_t residual_stride;
  // From one of a slab's taps to the next.
  int64_t weight_stride;
};

struct DepthwiseParams {
  const void* source;
  const void* weights;
  Epilogue epilogue;
  bool pair_stores;
  // Otherwise the source is loaded in words.
  bool vector_loads;
  bool signed_source;
  DType weight_dtype;

  Divider<uint32_t> channel_tiles;
  Divider<uint32_t> phase_count;
  DepthwiseAxis axes[kAxes];
  int batch;
  int tile_batch;
  int64_t source_batch_stride;
  int64_t source_channel_stride;
  int64_t result_batch_stride;
  int64_t weight_channel_stride;
  // Threads that load side by side along a row of the box.
  Divider<uint32_t> row_loaders;

  PhaseEntry phases[kMaxListedPhases];
  DepthwiseSlab slabs[kMaxDepthwiseSlabs];
};

// Takes one block for each item, of DepthwiseThreads: half a warp for each strip.
const void* DepthwiseKernel(const LoweredConv& conv);

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_DEPTHWISE_PARAMS_H_
