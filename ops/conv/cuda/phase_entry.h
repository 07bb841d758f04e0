// A phase in a kernel's parameters, with its range in the kernel's table of slabs.
#ifndef HALOCONV_OPS_CONV_CUDA_PHASE_ENTRY_H_
#define HALOCONV_OPS_CONV_CUDA_PHASE_ENTRY_H_

#include <cstdint>

#include "tiling/slabs.h"

namespace haloconv::cuda {

struct PhaseEntry {
  int64_t result_offset;
  int64_t residual_offset;
  int outputs[kAxes];
  uint8_t first_slab;
  uint8_t end_slab;
};

// Calls add(slab, its index) for each of the phase's slabs, counting on from `slab_count`.
template <class Add>
PhaseEntry ListPhase(const LoweredConv& conv, const Slabs& slabs, const Phase& phase,
                     int& slab_count, Add add) {
  PhaseEntry entry{.first_slab = static_cast<uint8_t>(slab_count)};
  for (int i = 0; i < kAxes; ++i) {
    entry.result_offset += phase[i].out_offset * conv.result.space[i];
    entry.residual_offset += phase[i].out_offset * conv.fusion.residual.layout.space[i];
    entry.outputs[i] = static_cast<int>(phase[i].outputs);
  }
  slabs.ForEach(phase, [&](const Slab& slab) { add(slab, slab_count++); });
  entry.end_slab = slab_count;
  return entry;
}

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_PHASE_ENTRY_H_
