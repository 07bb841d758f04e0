// What the host tells the kernel that repairs a result of merged groups.
#ifndef HALOCONV_OPS_CONV_CUDA_REPAIR_PARAMS_H_
#define HALOCONV_OPS_CONV_CUDA_REPAIR_PARAMS_H_

#include <cstdint>

#include "ops/conv/cuda/divider.h"
#include "ops/conv/lowered_call.h"

namespace haloconv::cuda {

inline constexpr int kRepairThreads = 256;
// Channels of a pixel that a thread examines together.
inline constexpr int kRepairChannels = 8;
// Such units for each thread.
inline constexpr int kRepairUnits = 4;

struct RepairParams {
  // After MergeGroups, with packed weights.
  LoweredCall call;
  int merged_groups;
  // From one merged group's channels to the next's in the source.
  int group_channels;
  // Otherwise neighbouring threads take neighbouring pixels.
  bool channels_last;
  // The units lie one after another in memory, aligned.
  bool dense;
  uint64_t units;
  Divider<uint64_t> pixel_units;
  Divider<uint64_t> sizes[kAxes];
};

// Takes just enough blocks for the units.
const void* RepairKernel(DType dtype);

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_REPAIR_PARAMS_H_
