// What the host tells the kernels of the steps around a convolution.
#ifndef HALOCONV_OPS_CONV_CUDA_STEP_PARAMS_H_
#define HALOCONV_OPS_CONV_CUDA_STEP_PARAMS_H_

#include <cstdint>

#include "ops/conv/cuda/divider.h"
#include "tiling/steps.h"

namespace haloconv::cuda {

inline constexpr int kStepThreads = 256;

// A thread takes up to this many vectors of a pixel at a time.
inline constexpr int kPrologueVectors = 4;

struct PrologueParams {
  PrologueBox box;
  Fusion activation;
  // Under 2^31.
  uint32_t pixels;
  Divider<uint32_t> sizes[kAxes];
  // Threads that share a pixel.
  int lanes_log2;
};

// Takes a thread for each lane of each pixel. With `vectors`, every tensor has aligned vectors of
// 16 bytes along its channels.
const void* PrologueKernel(DType dtype, bool vectors);
// Its parameter is a WeightSumming, and a warp makes a row.
const void* WeightSummingKernel(DType dtype);

struct StatisticsParams {
  Measurement measurement;
  int64_t parts;
  int64_t part_pixels;
  // Whether the pixels are evenly spaced, by the width's stride.
  bool flat;
  Divider<uint64_t> sizes[kAxes];
  // A block's threads are `lanes` channels or vectors of them, by `rows` pixels.
  int lanes;
  int rows;
  bool lanes_first;
  int64_t channel_tiles;
};

const void* PartMomentsKernel(DType dtype, bool vectors);
// A warp finishes a channel.
const void* MergeMomentsKernel(DType dtype);

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_STEP_PARAMS_H_
