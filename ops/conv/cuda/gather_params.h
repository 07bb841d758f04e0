// What the host tells the gather kernels.
#ifndef HALOCONV_OPS_CONV_CUDA_GATHER_PARAMS_H_
#define HALOCONV_OPS_CONV_CUDA_GATHER_PARAMS_H_

#include <cstdint>

#include "ops/conv/cuda/divider.h"
#include "ops/conv/cuda/epilogue.h"
#include "ops/conv/lowered_call.h"
#include "tiling/cuda/gather_geometry.h"

namespace haloconv::cuda {

inline constexpr int kGatherThreads = 256;

// How a block's threads share the loads of one operand.
enum class LoadOrder : uint8_t {
  // Neighbouring threads take neighbouring rows, element by element.
  kAcrossRows,
  // Neighbouring threads take neighbouring terms, element by element.
  kAlongTerms,
  // The same in vectors of 16 bytes.
  kVectors,
};

struct GatherParams {
  LoweredCall call;
  Epilogue epilogue;
  LoadOrder row_order;
  LoadOrder column_order;

  // An item is a column tile, of a group, of a row tile, of a phase or a part of the reduction.
  uint64_t items;
  Divider<uint64_t> column_tiles;
  Divider<uint64_t> groups;
  Divider<uint64_t> phases;
  Divider<uint64_t> row_tiles;
  // The sizes of the largest phase.
  Divider<uint64_t> pixels[kAxes];
  Divider<uint64_t> in_channels;

  int64_t splits;
  // Pixels in one part of a weight gradient's reduction.
  int64_t split_pixels;
  int64_t part_elements;
};

// The kernels of an entry of kGatherColumns.
const void* GatherKernelBf16(bool weight_gradient, int variant);
const void* GatherKernelFp16(bool weight_gradient, int variant);
const void* GatherKernelFp32(bool weight_gradient, int variant);
const void* GatherKernelBytes(bool weight_gradient, int variant);

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_GATHER_PARAMS_H_
