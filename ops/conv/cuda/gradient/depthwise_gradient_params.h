// What the host tells the depthwise weight gradient's kernel.
#ifndef HALOCONV_OPS_CONV_CUDA_GRADIENT_DEPTHWISE_GRADIENT_PARAMS_H_
#define HALOCONV_OPS_CONV_CUDA_GRADIENT_DEPTHWISE_GRADIENT_PARAMS_H_

#include <cstdint>

#include "ops/conv/cuda/divider.h"
#include "tiling/cuda/gradient/depthwise_geometry.h"

namespace haloconv::cuda::gradient {

struct DepthwiseParams {
  LoweredConv conv;
  const float* source;
  const float* result;
  float* partials;
  int64_t part_elements;
  // From one tap of a row to the next, in the source.
  int64_t tap_stride;

  // See Columns.
  Divider<uint32_t> squares[kAxes];
  Divider<uint32_t> channel_tiles;
  Divider<uint32_t> along[kAxes];
  uint32_t columns;
  uint32_t splits;
  int rows;
  int channels_log2;
};

const void* DepthwiseKernel(int side, int row_stride);

}  // namespace haloconv::cuda::gradient

#endif  // HALOCONV_OPS_CONV_CUDA_GRADIENT_DEPTHWISE_GRADIENT_PARAMS_H_
