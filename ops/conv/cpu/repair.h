// Recomputes the values that a transform has spoiled.
#ifndef HALOCONV_OPS_CONV_CPU_REPAIR_H_
#define HALOCONV_OPS_CONV_CPU_REPAIR_H_

#include <cstdint>

#include "ops/conv/cpu/staging.h"

namespace haloconv::cpu {

// Results of one phase of one sample, for some channels of one group.
struct SumBox {
  Phase phase;
  PixelTile tile;
  int64_t group;
  int64_t first_column;
  int64_t columns;
  float* sums;
  Extent strides;
};

// Replaces the box's non-finite sums, and only those, with direct ones. They include the bias if
// the call has no fusion. The job's call must have plain weights, and `scratch` suit RepairTiling.
void Repair(const Job& job, const SumBox& box, float* scratch);

// Whether every input of one result pixel of a phase is zero, so that it needs no sum.
bool ReadsOnlyZeros(const Job& job, const Phase& phase, int64_t sample, int64_t group,
                    const Extent& result);

}  // namespace haloconv::cpu

#endif  // HALOCONV_OPS_CONV_CPU_REPAIR_H_
