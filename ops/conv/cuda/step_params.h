// What the host tells the kernels of the steps around a convolution.
#ifndef HALOCONV_OPS_CONV_CUDA_STEP_PARAMS_H_
#define HALOCONV_OPS_CONV_CUDA_STEP_PARAMS_H_

#include <cstdint>

#include "ops/conv/cuda/divider.h"
#include "tiling/steps.h"

namespace haloconv::cuda {

inline constexpr int kStepThreadsLog2 = 8;
inline constexpr int kStepThreads = 1 << kStepThreadsLog2;

// Of 16 bytes: in a block's tile, and at most in one of its pixels. A tile then has at least eight
// pixels, so that those who share one are in one warp.
inline constexpr int kPrologueTileVectors = 1664;
inline constexpr int kMostPrologueWidth = 128;

struct PrologueParams {
  PrologueBox box;
  Fusion activation;
  // Of one sample.
  uint32_t pixels;
  Divider<uint32_t> sizes[kAxes];
  Divider<uint32_t> tiles;
  // A tile's pixels, the vectors of each, and the distance between them in shared memory.
  int tile_log2;
  Divider<uint32_t> width;
  int pitch;
  // Pixels that the block takes at once with a thread for each vector.
  int rows;
  // Which tensors have aligned vectors along their channels. The input counts with what joins it.
  bool input_vectors;
  bool cache_vectors;
  bool number_vectors;
  bool target_vectors;
};

// Takes a block for each tile of each sample.
const void* PrologueKernel(DType dtype);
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
