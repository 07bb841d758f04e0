// The CPU kernels, compiled once for each instruction set.
#ifndef HALOCONV_OPS_CONV_CPU_KERNELS_H_
#define HALOCONV_OPS_CONV_CPU_KERNELS_H_

#include <atomic>
#include <cstdint>
#include <string_view>
#include <vector>

#include "ops/conv/lowered_call.h"
#include "tiling/tiling.h"

namespace haloconv::cpu {

// What the workers of one step share. Each takes items until none is left.
struct Job {
  const LoweredCall& call;
  const Tiling& tiling;
  // Packed weights or null; for a weight gradient, the parts of its split reduction.
  float* shared = nullptr;
  std::atomic<int64_t> next_item = 0;

  int64_t TakeItem() { return next_item.fetch_add(1, std::memory_order_relaxed); }
};

using Worker = void (*)(Job& job, float* scratch);

struct InstructionSet {
  std::string_view name;
  int lanes;
  int vector_registers;
  Worker pack;
  Worker direct;
  Worker weight_gradient;
  Worker merge_weight_gradient;
};

// Those that this processor runs, best first.
const std::vector<InstructionSet>& InstructionSets();

}  // namespace haloconv::cpu

#endif  // HALOCONV_OPS_CONV_CPU_KERNELS_H_
