// One pass of a convolution layer as a framework states it, and the operator that runs it.
#ifndef HALOCONV_PYTHON_NATIVE_LAYER_H_
#define HALOCONV_PYTHON_NATIVE_LAYER_H_

#include <optional>

#include "haloconv.h"

namespace haloconv::python {

struct FusedNumbers {
  // To be merged into the problem.
  ConvProblem fields;
  // Unknown for that of the given output, or else the default.
  DType result_dtype = DType::kUnknown;
};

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
  std::optional<TensorView> weight_zero_points;
  std::optional<TensorView> scales;
  std::optional<TensorView> residual;
};

// From a cache that the whole process shares.
absl::StatusOr<Operator> FindOperator(const Layer& layer, const PlanOptions& options);

}  // namespace haloconv::python

#endif  // HALOCONV_PYTHON_NATIVE_LAYER_H_
