// The loops that use vectors, compiled once for each instruction set. The kernels that call them
// are compiled once in all.
#ifndef HALOCONV_OPS_CONV_CPU_INSTRUCTION_SET_H_
#define HALOCONV_OPS_CONV_CPU_INSTRUCTION_SET_H_

#include <array>
#include <string_view>
#include <vector>

#include "ops/conv/cpu/copy.h"
#include "ops/conv/cpu/epilogue.h"
#include "ops/conv/cpu/microkernel.h"
#include "ops/conv/cpu/strips.h"
#include "ops/conv/cpu/transforms.h"

namespace haloconv::cpu {

struct InstructionSet {
  std::string_view name;
  int lanes;
  int vector_registers;
  const Copies* copies;
  // By Words.
  std::array<const Microkernels*, 4> microkernels;
  const Strips* strips;
  const Transforms* transforms;
  EpilogueLoop epilogue;
};

// Those that this processor runs, best first.
const std::vector<InstructionSet>& InstructionSets();

}  // namespace haloconv::cpu

#endif  // HALOCONV_OPS_CONV_CPU_INSTRUCTION_SET_H_
