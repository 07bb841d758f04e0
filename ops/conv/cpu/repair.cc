#include "ops/conv/cpu/repair.h"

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

}  // namespace

void Repair(const Job& job, const SumBox& box, float* scratch) {
  const LoweredCall call = CallOf(job.call, box);
  const Tiling tiling = RepairTiling(job.tiling);
  Job direct{job.set, call, tiling};
  ReplaceNonFinite(direct, scratch);
}

}  // namespace haloconv::cpu
