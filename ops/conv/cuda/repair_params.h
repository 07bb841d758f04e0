// What a kernel needs in order to recompute a result from its definition.
#ifndef HALOCONV_OPS_CONV_CUDA_REPAIR_PARAMS_H_
#define HALOCONV_OPS_CONV_CUDA_REPAIR_PARAMS_H_

#include "ops/conv/lowered_call.h"
#include "tiling/cuda/halo_geometry.h"

namespace haloconv::cuda {

// See AxisPhase.
struct RepairPhase {
  int64_t result_offset;
  int outputs[kAxes];
  int in_offset[kAxes];
  int taps[kAxes];
  int first_tap[kAxes];
};

struct RepairParams {
  // `call` has been through MergeGroups, if any.
  static RepairParams For(const LoweredCall& call, int merged_groups, int group_channels) {
    RepairParams params{call, merged_groups, group_channels};
    for (int64_t index = 0; index < call.conv.Phases(); ++index) {
      const Phase phase = call.conv.PhaseAt(index);
      RepairPhase& entry = params.phases[index];
      for (int i = 0; i < kAxes; ++i) {
        entry.result_offset += phase[i].out_offset * call.conv.result.space[i];
        entry.outputs[i] = static_cast<int>(phase[i].outputs);
        entry.in_offset[i] = static_cast<int>(phase[i].in_offset);
        entry.taps[i] = static_cast<int>(phase[i].taps);
        entry.first_tap[i] = static_cast<int>(phase[i].first_tap);
      }
    }
    return params;
  }

  LoweredCall call;
  // 1 for none.
  int merged_groups;
  // From one group's channels to the next's in the source.
  int group_channels;
  RepairPhase phases[kMaxRepairedPhases];
};

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_REPAIR_PARAMS_H_
