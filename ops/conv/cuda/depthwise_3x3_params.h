// What the host tells the 3 x 3 depthwise kernel.
#ifndef HALOCONV_OPS_CONV_CUDA_DEPTHWISE_3X3_PARAMS_H_
#define HALOCONV_OPS_CONV_CUDA_DEPTHWISE_3X3_PARAMS_H_

#include <cstdint>

#include "ops/conv/cuda/divider.h"
#include "ops/conv/cuda/epilogue.h"
#include "tiling/cuda/depthwise_3x3_geometry.h"

namespace haloconv::cuda {

struct PatchAxis {
  // Threads, and each one's outputs.
  Divider<uint32_t> tiles;
  int tile;
  int64_t in_offset;
  int64_t in_size;
  int64_t out_size;
  int source_stride;
  int result_stride;
  int64_t weight_stride;
};

struct PatchParams {
  const void* source;
  // At the first tap.
  const void* weights;
  Epilogue epilogue;
  uint32_t threads;
  Divider<uint32_t> pairs;
  PatchAxis height;
  PatchAxis width;
  int64_t batch;
  int tile_batch;
  int64_t source_batch_stride;
  int64_t source_channel_stride;
  int64_t result_batch_stride;
  int64_t weight_channel_stride;
};

const void* Depthwise3x3Kernel(DType dtype, int stride, bool apart);

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_DEPTHWISE_3X3_PARAMS_H_
