// The operands that steps add to a convolution. They come just before its result.
#ifndef HALOCONV_OPS_CONV_STEP_OPERANDS_H_
#define HALOCONV_OPS_CONV_STEP_OPERANDS_H_

#include <vector>

#include "proto/signature.pb.h"
#include "tiling/step_rules.h"

namespace haloconv {

struct StepOperand {
  const char* name;
  Signature::Role role;
  DType dtype;
  Dims shape;
  Layout layout;
  void* StepPointers::* pointer;
};

void Describe(const StepOperand& operand, Signature::Operand& proto);

// What a normalization reads.
void AddOperands(const Normalization& normalization, int64_t batch, int64_t channels,
                 std::vector<StepOperand>& operands);
// The mean and the variance.
void AddStatistics(int64_t batch, int64_t channels, std::vector<StepOperand>& operands);

// Those that exist of: joined, cache, input_scale, input_shift, next_cache, mean, variance.
std::vector<StepOperand> ListStepOperands(const SteppedShape& shape);

// `data` gives the address of an operand, and those of the list begin at `first`.
template <class Data>
StepPointers BindSteps(const std::vector<StepOperand>& operands, int first, Data data) {
  StepPointers pointers{.input = data(0)};
  for (const StepOperand& operand : operands) pointers.*operand.pointer = data(first++);
  return pointers;
}

}  // namespace haloconv

#endif  // HALOCONV_OPS_CONV_STEP_OPERANDS_H_
