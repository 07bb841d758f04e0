// The gather kernels' variants and sizes, for the tilers and the kernels alike.
#ifndef HALOCONV_TILING_CUDA_GATHER_GEOMETRY_H_
#define HALOCONV_TILING_CUDA_GATHER_GEOMETRY_H_

#include <array>
#include <cstdint>

#include "tiling/lowering.h"

namespace haloconv::cuda {

inline constexpr int kGatherRows = 128;
inline constexpr auto kGatherColumns = std::to_array({8, 32, 64, 128});
// Of one row, for each step of the reduction.
inline constexpr int kGatherStepBytes = 64;

constexpr int64_t GatherStep(DType dtype) { return kGatherStepBytes / SizeOf(dtype); }

// A weight gradient has a row for each tap and input channel, and one for the bias.
constexpr int64_t GradientRows(const LoweredConv& conv) {
  return Volume(conv.Kernel()) * conv.in_channels + (conv.has_bias ? 1 : 0);
}

// One part of a split weight gradient is [group][row][output channel] in fp32.
constexpr int64_t GradientElements(const LoweredConv& conv) {
  return conv.groups * GradientRows(conv) * conv.out_channels;
}

}  // namespace haloconv::cuda

#endif  // HALOCONV_TILING_CUDA_GATHER_GEOMETRY_H_
