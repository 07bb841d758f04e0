#include "ops/conv/cpu/repair.h"

#include <algorithm>
#include <array>
#include <bit>

#include "ops/conv/cpu/kernels.h"
#include "ops/conv/cpu/pack.h"
#include "tiling/cpu/winograd_geometry.h"

namespace haloconv::cpu {
namespace {

void* After(const void* data, DType dtype, int64_t elements) {
  return static_cast<char*>(const_cast<void*>(data)) + elements * SizeOf(dtype);
}

// The box as a forward convolution of its own, whose result is the sums.
LoweredCall CallOf(LoweredCall call, const SumBox& box) {
  LoweredConv& conv = call.conv;
  const Extent first_tap = {box.phase[0].first_tap, box.phase[1].first_tap, box.phase[2].first_tap};
  call.weights = After(call.weights, conv.weight_dtype,
                       WeightBlock(call, box.group, box.first_column, 0, first_tap).offset);
  call.source = After(call.source, conv.dtype,
                      box.tile.first_sample * conv.source.outer +
                          box.group * conv.in_channels * conv.source.channel);
  conv.has_bias = conv.has_bias && !conv.fusion.active;
  if (conv.has_bias) {
    call.bias = After(call.bias, conv.bias_dtype,
                      (box.group * conv.out_channels + box.first_column) * conv.bias_stride);
  }
  for (int i = 0; i < kAxes; ++i) {
    LoweredAxis& axis = conv.axes[i];
    conv.weights.tap[i] *= axis.tap_step;
    axis = {.in_size = axis.in_size,
            .out_size = box.tile.size[i],
            .kernel = box.phase[i].taps,
            .in_stride = axis.in_stride,
            .tap_distance = axis.tap_distance,
            .padding = -box.phase[i].in_offset - box.tile.origin[i] * axis.in_stride};
  }
  call.result = box.sums;
  conv.result = {.channel = 1, .space = box.strides};
  conv.result_dtype = DType::kFp32;
  conv.batch = conv.groups = 1;
  conv.out_channels = box.columns;
  conv.pass = Pass::kForward;
  conv.fusion = {};
  return call;
}

bool IsZero(const Job& job, int64_t offset) {
  const LoweredConv& conv = job.call.conv;
  std::array<float, 256> values;
  const TensorMatrix pixel{conv.dtype, job.call.source, offset, 0, conv.source.channel};
  uint32_t bits = 0;
  for (int64_t first = 0; first < conv.in_channels; first += std::ssize(values)) {
    const int64_t count = std::min(std::ssize(values), conv.in_channels - first);
    job.Fetch(pixel.From(0, first), values.data(), 0, 1, count);
    for (int64_t i = 0; i < count; ++i) bits |= std::bit_cast<uint32_t>(values[i]);
  }
  // All but the sign.
  return bits << 1 == 0;
}

}  // namespace

void Repair(const Job& job, const SumBox& box, float* scratch) {
  const LoweredCall call = CallOf(job.call, box);
  const Tiling tiling = RepairTiling(job.tiling);
  Job direct{job.set, call, tiling};
  ReplaceNonFinite(direct, scratch);
}

bool ReadsOnlyZeros(const Job& job, const Phase& phase, int64_t sample, int64_t group,
                    const Extent& result) {
  const LoweredConv& conv = job.call.conv;
  int64_t offset = sample * conv.source.outer + group * conv.in_channels * conv.source.channel;
  Extent taps;
  Extent steps;
  for (int i = 0; i < kAxes; ++i) {
    const LoweredAxis& axis = conv.axes[i];
    const int64_t start = result[i] * axis.in_stride + phase[i].in_offset;
    const auto [begin, end] = Inside(axis, start, axis.tap_distance, phase[i].taps);
    if (begin == end) return true;
    offset += (start + begin * axis.tap_distance) * conv.source.space[i];
    taps[i] = end - begin;
    steps[i] = axis.tap_distance * conv.source.space[i];
  }
  for (int64_t tap = 0; tap < Volume(taps); ++tap) {
    const Extent at = {tap / taps[2] / taps[1], tap / taps[2] % taps[1], tap % taps[2]};
    if (!IsZero(job, offset + Dot(at, steps))) return false;
  }
  return true;
}

}  // namespace haloconv::cpu
