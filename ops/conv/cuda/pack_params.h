// What the host tells the kernel that packs weights.
#ifndef HALOCONV_OPS_CONV_CUDA_PACK_PARAMS_H_
#define HALOCONV_OPS_CONV_CUDA_PACK_PARAMS_H_

#include <cstdint>

#include "ops/conv/cuda/divider.h"
#include "ops/conv/cuda/unrolling.h"
#include "tiling/lowering.h"

namespace haloconv::cuda {

inline constexpr int kPackThreads = 256;

struct PackParams {
  const void* weights;
  WeightMap map;
  void* packed;
  WeightMap packed_map;
  // Null, unless the weights are split.
  void* corrections;
  // One byte for each channel, or none.
  struct {
    const uint8_t* from;
    int64_t stride;
    uint8_t* to;
    int64_t count;
  } zero_points;
  // Whether taps, and output channels, lie closer together than input channels.
  bool across_taps;
  bool across_outputs;
  uint64_t threads;
  bool unrolled;
  Unrolling unrolling;
  // Of merged phases.
  Unrolling patch;
  // Of 32 bytes.
  Divider<uint64_t> row_sectors;
  Divider<uint64_t> kernel[kAxes];
  Divider<uint64_t> out_channels;
  // With merged groups: how many, and the channels of each.
  int merged_groups;
  int own_in_channels;
  Divider<uint32_t> own_out_channels;
};

// Takes any grid.
const void* PackKernel(int64_t element_bytes);

// For the sums that follow packed int8 weights.
struct WeightSumParams {
  LoweredConv conv;
  WeightMap map;
  const int8_t* packed;
  int32_t* sums;
  int64_t count;
};

// Takes any grid, and a warp for each sum.
const void* WeightSumKernel();

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_PACK_PARAMS_H_
