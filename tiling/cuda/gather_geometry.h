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

// Bytes are widened to bf16.
constexpr int64_t GatherStep(DType dtype) {
  return kGatherStepBytes / (IsByte(dtype) ? 2 : SizeOf(dtype));
}

// A weight gradient has a row for each tap and input channel, and one for the bias.
constexpr int64_t GradientRows(const LoweredConv& conv) {
  return Volume(conv.Kernel()) * conv.in_channels + (conv.has_bias ? 1 : 0);
}

// One part of a split weight gradient is fp32: the weights of each of its output channels, then
// their biases, padded to 16 bytes.
constexpr int64_t PartElements(const LoweredConv& conv, int64_t channels) {
  return RoundUp(GradientRows(conv) * channels, 4);
}

constexpr int64_t PartElements(const LoweredConv& conv) {
  return PartElements(conv, conv.groups * conv.out_channels);
}

}  // namespace haloconv::cuda

#endif  // HALOCONV_TILING_CUDA_GATHER_GEOMETRY_H_
