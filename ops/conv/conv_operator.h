// The operator `conv`, for plugin::Make. Its operands, in the order that Run takes them:
//
//   forward          input, weight, [bias], output
//   data gradient    output_gradient, weight, [bias], input_gradient
//   weight gradient  input, output_gradient, weight_gradient, [bias_gradient]
//
// conv_call.h and step_operands.h place the operands of an epilogue and of steps.
//
// A window is over the batch and space of the output, or of the input for the data gradient.
#ifndef HALOCONV_OPS_CONV_CONV_OPERATOR_H_
#define HALOCONV_OPS_CONV_CONV_OPERATOR_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "proto/conv_problem.pb.h"
#include "proto/signature.pb.h"

namespace haloconv {

struct ConvOperator {
  using Problem = ConvProblem;
  static constexpr const char* kName = "conv";
  static constexpr const char* kAliases[] = {"conv1d", "conv2d", "conv3d"};

  static absl::StatusOr<Signature> Describe(std::string_view name, const ConvProblem& problem);
  // Problems that do the same sums on the same memory have one canonical form.
  static absl::StatusOr<ConvProblem> Canonicalize(ConvProblem problem);
};

}  // namespace haloconv

#endif  // HALOCONV_OPS_CONV_CONV_OPERATOR_H_
