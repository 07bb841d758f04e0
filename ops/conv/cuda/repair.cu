// Recomputes the non-finite values of a result that merged groups gave, each from its own group
// alone. A NaN times the zeros between the blocks of weights has reached outputs that a direct sum
// leaves finite.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "ops/conv/cuda/ptx.cuh"
#include "ops/conv/cuda/repair_params.h"

namespace haloconv::cuda {
namespace {

template <class T>
__device__ __noinline__ T Recompute(const RepairParams& p, int64_t sample, Extent at, int channel) {
  const LoweredConv& conv = p.call.conv;
  const int64_t group = channel / conv.out_channels;
  const int64_t column = channel % conv.out_channels;
  const int64_t own_channels = conv.in_channels / p.merged_groups;
  const int64_t first = column / (conv.out_channels / p.merged_groups) * own_channels;
  const T* source = static_cast<const T*>(p.call.source) + sample * conv.source.outer +
                    group * p.group_channels + first;
  const T* weights = static_cast<const T*>(p.call.weights) + group * conv.weights.group +
                     column * conv.weights.out_channel + first;

  Phase phase;
  for (int i = 0; i < kAxes; ++i) {
    const LoweredAxis& axis = conv.axes[i];
    int64_t index = 0;
    do {
      phase[i] = axis.Phase(index++);
    } while (phase[i].out_offset != at[i] % axis.out_stride);
    at[i] = phase[i].in_offset + at[i] / axis.out_stride * axis.in_stride;
  }
  float sum = 0;
  for (int64_t number = 0; number < phase[0].taps * phase[1].taps * phase[2].taps; ++number) {
    const Extent tap = {number / phase[2].taps / phase[1].taps,
                        number / phase[2].taps % phase[1].taps, number % phase[2].taps};
    const T* x = source;
    const T* w = weights;
    bool inside = true;
    for (int i = 0; i < kAxes; ++i) {
      const int64_t position = at[i] + tap[i] * conv.axes[i].tap_distance;
      inside &= position >= 0 && position < conv.axes[i].in_size;
      x += position * conv.source.space[i];
      w += (phase[i].first_tap + tap[i] * conv.axes[i].tap_step) * conv.weights.tap[i];
    }
    for (int64_t c = 0; inside && c < own_channels; ++c)
      sum += static_cast<float>(x[c]) * static_cast<float>(w[c]);
  }
  if (conv.has_bias)
    sum += static_cast<float>(static_cast<const T*>(p.call.bias)[channel * conv.bias_stride]);
  return sum;
}

struct Place {
  int64_t sample;
  Extent at;
  int channel;
};

__device__ __forceinline__ Place Locate(const RepairParams& p, uint64_t unit) {
  Place place;
  if (p.channels_last) place.channel = p.pixel_units.Peel(unit) * kRepairChannels;
#pragma unroll
  for (int i = kAxes - 1; i >= 0; --i) place.at[i] = p.sizes[i].Peel(unit);
  if (!p.channels_last) place.channel = p.pixel_units.Peel(unit) * kRepairChannels;
  place.sample = unit;
  return place;
}

// Zero times a value is NaN unless the value is finite.
template <class T>
__device__ __forceinline__ bool AllFinite(const T (&values)[kRepairChannels]) {
  float probe = 0;
#pragma unroll
  for (const T& value : values) probe = fmaf(static_cast<float>(value), 0.0F, probe);
  return probe == 0;
}

template <class T>
__device__ __forceinline__ void RepairUnit(const RepairParams& p, uint64_t unit) {
  const Layout& layout = p.call.conv.result;
  const int channels = p.call.conv.groups * p.call.conv.out_channels;
  const auto [sample, at, first] = Locate(p, unit);
  T* result = static_cast<T*>(p.call.result) + sample * layout.outer + Dot(at, layout.space) +
              first * layout.channel;
  T values[kRepairChannels];
#pragma unroll
  for (int i = 0; i < kRepairChannels; ++i)
    values[i] = first + i < channels ? result[i * layout.channel] : T(0.0F);
  if (AllFinite(values)) return;
  for (int i = 0; i < kRepairChannels && first + i < channels; ++i) {
    T& value = result[i * layout.channel];
    if (!isfinite(static_cast<float>(value))) value = Recompute<T>(p, sample, at, first + i);
  }
}

template <class T>
__global__ void __launch_bounds__(kRepairThreads, 6)
    Repair(const __grid_constant__ RepairParams p) {
  const uint64_t first = uint64_t{blockIdx.x} * kRepairUnits * kRepairThreads + threadIdx.x;
  JoinStream();
  if (p.dense) {
    alignas(16) T values[kRepairUnits][kRepairChannels];
#pragma unroll
    for (int i = 0; i < kRepairUnits; ++i) {
      const uint64_t unit = first + i * kRepairThreads;
      reinterpret_cast<uint4&>(values[i]) =
          unit < p.units ? static_cast<const uint4*>(p.call.result)[unit] : uint4{};
    }
    bool finite = true;
#pragma unroll
    for (const auto& unit : values) finite &= AllFinite(unit);
    if (finite) return;
  }
#pragma unroll 1
  for (int i = 0; i < kRepairUnits; ++i) {
    if (first + i * kRepairThreads < p.units) RepairUnit<T>(p, first + i * kRepairThreads);
  }
}

}  // namespace

const void* RepairKernel(DType dtype) {
  return dtype == DType::kBf16 ? reinterpret_cast<const void*>(Repair<__nv_bfloat16>)
                               : reinterpret_cast<const void*>(Repair<__half>);
}

}  // namespace haloconv::cuda
