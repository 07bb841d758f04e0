// What the host tells the kernel that adds up the parts of a split weight gradient.
#ifndef HALOCONV_OPS_CONV_CUDA_GRADIENT_MERGE_PARAMS_H_
#define HALOCONV_OPS_CONV_CUDA_GRADIENT_MERGE_PARAMS_H_

#include <cstdint>

#include "ops/conv/cuda/divider.h"
#include "ops/conv/cuda/unrolling.h"
#include "tiling/lowering.h"

namespace haloconv::cuda {

inline constexpr int kMergeThreads = 256;
inline constexpr int kMergeLoads = 8;

// For each thread.
constexpr int MergedVectors(int parts) { return parts <= 2 ? 4 : parts <= 4 ? 2 : 1; }

struct MergeParams {
  const void* partials;
  int parts;
  // Of four floats, in one part.
  uint32_t vectors;
  // Threads that share the parts of one vector, if there are more than kMergeLoads.
  int lanes_log2;
  uint32_t weight_elements;
  uint32_t bias_elements;

  // A part's weights are [output channel][outer channel][tap][inner channel]. One of the two input
  // channels is always 0.
  Divider<uint32_t> inner_channels;
  Divider<uint32_t> taps[kAxes];
  Divider<uint32_t> outer_channels;
  // Finds the taps that a copy has moved into the channels, of which there are `unrolled_taps`.
  Unrolling unrolling;
  Extent unrolled_taps;
  Extent kernel;

  // At the first output channel that the parts hold.
  void* weights;
  void* bias;
  WeightMap map;
  int64_t bias_stride;
  DType dtype;
  // Whether the weights lie as a part's do, in aligned vectors.
  bool same_layout;
  // Whether to drop the parts from the cache once they are read.
  bool discards;
};

const void* MergeKernel();

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_GRADIENT_MERGE_PARAMS_H_
