// A kernel that multiplies by filler zeros spreads a NaN to outputs that a direct sum leaves
// finite. It watches its sums, and a block that saw a non-finite one goes over its results again.
// The full epilogue may hide a NaN or overwrite its residual, so there the sums are mended first.
#ifndef HALOCONV_OPS_CONV_CUDA_REPAIR_CUH_
#define HALOCONV_OPS_CONV_CUDA_REPAIR_CUH_

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "ops/conv/cuda/ptx.cuh"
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

// Of each thread's first kValues, over a warp.
template <int kValues>
__device__ __forceinline__ bool AnyIsNonFinite(const float* sums) {
  FiniteWatch watch;
#pragma unroll
  for (int i = 0; i < kValues; ++i) watch.See(sums[i]);
  return __any_sync(~0U, watch.tripped());
}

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

// The sum of one result. `at` is where the first tap reads, and widen(T) gives a float.
template <class T, class Widen>
__device__ __forceinline__ float Recompute(const RepairParams& p, const RepairPhase& phase,
                                           int sample, const int (&at)[kAxes], int channel,
                                           Widen widen) {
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
    for (int c = 0; inside && c < own_channels; ++c) sum += widen(x[c]) * widen(w[c]);
  }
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
      if (isfinite(static_cast<float>(value))) continue;
      float sum =
          Recompute<T>(p, phase, sample, at, channel, [](T x) { return static_cast<float>(x); });
      if (conv.has_bias)
        sum += static_cast<float>(static_cast<const T*>(p.call.bias)[channel * conv.bias_stride]);
      value = sum;
    }
  }
}

// Where a sum belongs in its phase. The sample is -1 if it is dropped.
struct SumPlace {
  int sample;
  int channel;
  int at[kAxes];
};

// Recomputes a warp's non-finite sums. find(index) gives a SumPlace. Operands have kBytes.
template <int kBytes, int kValues, class Find>
__device__ __forceinline__ void MendSums(const RepairParams& p, float (&sums)[kValues],
                                         int phase_index, Find find) {
  const LoweredConv& conv = p.call.conv;
  const RepairPhase& phase = p.phases[phase_index];
  // The sums go round once, since registers have no run-time index.
#pragma unroll 1
  for (int index = 0; index < kValues; ++index) {
    float sum = sums[0];
    auto [sample, channel, at] = find(index);
    if (!isfinite(sum) && sample >= 0) {
#pragma unroll
      for (int i = 0; i < kAxes; ++i)
        at[i] = phase.in_offset[i] + at[i] * static_cast<int>(conv.axes[i].in_stride);
      using Bits = std::conditional_t<kBytes == 2, uint16_t, uint32_t>;
      sum = Recompute<Bits>(p, phase, sample, at, channel, [&](uint32_t bits) {
        if (kBytes == 4) return __uint_as_float(bits);
        return conv.dtype == DType::kFp16 ? __half2float(__ushort_as_half(bits))
                                          : __uint_as_float(bits << 16);
      });
    }
#pragma unroll
    for (int i = 0; i < kValues; ++i) sums[i] = i + 1 < kValues ? sums[i + 1] : sum;
  }
  __syncwarp();
}

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_REPAIR_CUH_
