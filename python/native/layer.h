// One pass of a convolution layer as a framework states it, and the operator that runs it.
#ifndef HALOCONV_PYTHON_NATIVE_LAYER_H_
#define HALOCONV_PYTHON_NATIVE_LAYER_H_

#include <array>
#include <optional>

#include "haloconv.h"

namespace haloconv::python {

struct FusedNumbers {
  // To be merged into the problem.
  ConvProblem fields;
  // Unknown for that of the given output, or else the default.
  DType result_dtype = DType::kUnknown;
  // See ConvArguments.
  Dims padding_mode = {0};
  Dims upsampling = {1};
  Dims crop = {0};
  bool next_cache = false;
  // Of new tensors, whatever the input's layout.
  bool channels_last = false;
};

// In the order that an operator takes them.
enum FusedArray : uint8_t {
  kWeightZeroPoints,
  kScales,
  kResidual,
  kJoined,
  kCache,
  kInputScales,
  kInputShifts,
  kFusedArrays
};

// Numbers for each channel serve every sample of the input.
TensorView ForEachSample(TensorView numbers, const TensorView& input);

struct Layer {
  TensorView input;
  TensorView weight;
  std::optional<TensorView> bias;
  // The output, or its gradient. If absent, the operator says how to lay it out.
  std::optional<TensorView> output;
  ConvArguments arguments;
  // The layer's own: for a transposed layer, the problem's pass is another.
  ConvProblem::Pass pass = ConvProblem::FORWARD;
  bool bias_gradient = false;
  // Otherwise new tensors follow PyTorch's rule: channels-last if the input or the weight is.
  bool channels_first = false;
  // 0 for all.
  int threads = 0;
  // Null if nothing is fused.
  const FusedNumbers* fusion = nullptr;
  std::array<std::optional<TensorView>, kFusedArrays> arrays;
};

// From a cache that the whole process shares.
absl::StatusOr<Operator> FindOperator(const Layer& layer, const PlanOptions& options);
// These read only the input, the output and the normalization.
absl::StatusOr<Operator> FindStatistics(const Layer& layer);
absl::StatusOr<Operator> FindNormalize(const Layer& layer);

}  // namespace haloconv::python

#endif  // HALOCONV_PYTHON_NATIVE_LAYER_H_
