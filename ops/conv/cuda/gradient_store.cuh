// Writes one element of a weight or bias gradient.
#ifndef HALOCONV_OPS_CONV_CUDA_GRADIENT_STORE_CUH_
#define HALOCONV_OPS_CONV_CUDA_GRADIENT_STORE_CUH_

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>

#include "ops/conv/cuda/gather_params.h"

namespace haloconv::cuda {

struct FilterTerm {
  int channel;
  int tap[kAxes];
  bool exists;
};

// Terms are numbered by tap in row-major order, then by input channel.
__device__ __forceinline__ FilterTerm FindFilterTerm(const GatherParams& p, const Extent& taps,
                                                     uint64_t index) {
  FilterTerm term{static_cast<int>(p.in_channels.Peel(index))};
  term.exists = index < static_cast<uint64_t>(Volume(taps));
  if (!term.exists) return term;
  const auto tap = static_cast<uint32_t>(index);
  const uint32_t row = tap / static_cast<uint32_t>(taps[2]);
  term.tap[0] = row / static_cast<uint32_t>(taps[1]);
  term.tap[1] = row - term.tap[0] * taps[1];
  term.tap[2] = tap - row * taps[2];
  return term;
}

// A row of GradientRows, as a pointer to its first output channel.
class GradientRow {
 public:
  __device__ GradientRow(const GatherParams& p, int64_t group, int64_t row)
      : dtype_(p.call.conv.weight_dtype) {
    const LoweredConv& conv = p.call.conv;
    const WeightMap& map = conv.weights;
    const FilterTerm term = FindFilterTerm(p, conv.Kernel(), row);
    data_ = term.exists ? p.call.weights : p.call.bias;
    stride_ = term.exists ? map.out_channel : conv.bias_stride;
    offset_ = term.exists ? group * map.group + term.channel * map.in_channel +
                                Dot({term.tap[0], term.tap[1], term.tap[2]}, map.tap)
                          : group * conv.out_channels * stride_;
  }

  __device__ void Store(int64_t column, float value) const {
    const int64_t at = offset_ + column * stride_;
    if (dtype_ == DType::kFp32) {
      static_cast<float*>(data_)[at] = value;
    } else if (dtype_ == DType::kFp16) {
      static_cast<__half*>(data_)[at] = value;
    } else {
      static_cast<__nv_bfloat16*>(data_)[at] = value;
    }
  }

 private:
  DType dtype_;
  void* data_;
  int64_t stride_;
  int64_t offset_;
};

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_GRADIENT_STORE_CUH_
