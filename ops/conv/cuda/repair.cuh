// A kernel that multiplies by filler zeros spreads a NaN to outputs that a direct sum leaves
// finite. It watches its sums, and a block that saw a non-finite one goes over its results again.
#ifndef HALOCONV_OPS_CONV_CUDA_REPAIR_CUH_
#define HALOCONV_OPS_CONV_CUDA_REPAIR_CUH_

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "ops/conv/cuda/repair_params.h"

namespace haloconv::cuda {

class FiniteWatch {
 public:
  // Zero times a value is NaN unless the value is finite.
  __device__ void See(float sum) { probe_ = fmaf(sum, 0.0F, probe_); }
  __device__ bool tripped() const { return probe_ != 0; }

 private:
  float probe_ = 0;
};

// Outputs of one phase. It may reach past them.
struct ResultBox {
  int phase;
  int first_sample;
  int samples;
  int origin[kAxes];
  int size[kAxes];
  // Over all groups.
  int first_channel;
  int channels;
};

// `at` is where the first tap reads.

template <class T>
__device__ __forceinline__ float Recompute(const RepairParams& p, const RepairPhase& phase,
                                           int sample, const int (&at)[kAxes], int channel) {
  const LoweredConv& conv = p.call.conv;
  const int columns = conv.out_channels;
  const int own_channels = static_cast<int>(conv.in_channels) / p.merged_groups;
  const int first = channel % columns / (columns / p.merged_groups) * own_channels;
  const T* const source = static_cast<const T*>(p.call.source) + sample * conv.source.outer +
                          (channel / columns * p.group_channels + first) * conv.source.channel;
  const T* const weights = static_cast<const T*>(p.call.weights) +
                           channel / columns * conv.weights.group +
                           channel % columns * conv.weights.out_channel + first;
  float sum = 0;
  // A NaN stays one, so a tensor that is full of them costs little.
#pragma unroll 1
  for (int number = 0; number < phase.taps[0] * phase.taps[1] * phase.taps[2] && !isnan(sum);
       ++number) {
    const T* x = source;
    const T* w = weights;
    bool inside = true;
    int rest = number;
#pragma unroll
    for (int i = kAxes - 1; i >= 0; --i) {
      int count = phase.taps[i];
      // Or the compiler keeps three reciprocals in registers.
      HideFromOptimizer(count);
      const int tap = rest % count;
      rest /= count;
      const int position = at[i] + tap * static_cast<int>(conv.axes[i].tap_distance);
      inside &= position >= 0 && position < conv.axes[i].in_size;
      x += position * conv.source.space[i];
      w += (phase.first_tap[i] + tap * static_cast<int>(conv.axes[i].tap_step)) *
           conv.weights.tap[i];
    }
#pragma unroll 1
    for (int c = 0; inside && c < own_channels; ++c)
      sum += static_cast<float>(x[c]) * static_cast<float>(w[c]);
  }
  if (conv.has_bias)
    sum += static_cast<float>(static_cast<const T*>(p.call.bias)[channel * conv.bias_stride]);
  return sum;
}

// Recomputes the box's non-finite values, and only those. `threads` threads share the work.
template <class T>
__device__ __forceinline__ void Repair(const RepairParams& p, const ResultBox& box, int thread,
                                       int threads) {
  const LoweredConv& conv = p.call.conv;
  const RepairPhase& phase = p.phases[box.phase];
  const int pixels = box.samples * box.size[0] * box.size[1] * box.size[2];
#pragma unroll 1
  for (int pixel = thread; pixel < pixels; pixel += threads) {
    T* result = static_cast<T*>(p.call.result) + phase.result_offset;
    int at[kAxes];
    int rest = pixel;
    bool inside = true;
#pragma unroll
    for (int i = kAxes - 1; i >= 0; --i) {
      const int output = box.origin[i] + rest % box.size[i];
      rest /= box.size[i];
      inside &= output < phase.outputs[i];
      result += output * conv.axes[i].out_stride * conv.result.space[i];
      at[i] = phase.in_offset[i] + output * conv.axes[i].in_stride;
    }
    const int sample = box.first_sample + rest;
    if (!inside || sample >= conv.batch) continue;
#pragma unroll 1
    for (int channel = box.first_channel; channel < box.first_channel + box.channels; ++channel) {
      T& value = result[sample * conv.result.outer + channel * conv.result.channel];
      if (!isfinite(static_cast<float>(value))) value = Recompute<T>(p, phase, sample, at, channel);
    }
  }
}

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_REPAIR_CUH_
