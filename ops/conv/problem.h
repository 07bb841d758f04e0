// Makes a ConvProblem of tensors and arguments, as a framework has them:
//
//   absl::StatusOr<ConvProblem> problem = MakeConvProblem(x, w, &bias, {.stride = {2}, .padding =
//   {1}});
//
// Only a view's dtype, shape, strides and alignment count. One with null data stands for an aligned
// tensor.
#ifndef HALOCONV_OPS_CONV_PROBLEM_H_
#define HALOCONV_OPS_CONV_PROBLEM_H_

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "platform/tensor_view.h"
#include "proto/conv_problem.pb.h"

namespace haloconv {

// A list has one value per axis, or one for all.
struct ConvArguments {
  Dims stride = {1};
  // On both sides, unless padding_after is given.
  Dims padding = {0};
  Dims padding_after;
  Dims dilation = {1};
  int64_t groups = 1;
  // Excludes padding. A transposed convolution then multiplies each size by the stride.
  bool same = false;
  bool ceil = false;
  // The weight is then in_channels x (out_channels / groups) x kernel, as in PyTorch.
  bool transposed = false;
  Dims output_padding = {0};
  bool batch_invariant = false;
  bool direct_sum = false;
  bool allow_tf32 = false;
  // Values of ConvProblem::PaddingMode.
  Dims padding_mode = {0};
  Dims upsampling = {1};
  Dims crop = {0};
  // The weight takes so many more than the input has. ConvProblem::joined says how they lie.
  int64_t joined_channels = 0;
};

// The result is dense, channels-last and of the input's dtype, or int32 for an 8-bit one; change
// that with SetResult.
absl::StatusOr<ConvProblem> MakeConvProblem(const TensorView& input, const TensorView& weight,
                                            const TensorView* bias,
                                            const ConvArguments& arguments = {});

// Turns what MakeConvProblem made into another pass of the same layer. The data gradient of a
// transposed layer is a forward convolution.
void SetLayerPass(ConvProblem::Pass pass, ConvProblem& problem);

// From "zeros", "replicate", "reflect" or "circular".
absl::StatusOr<ConvProblem::PaddingMode> ParsePaddingMode(std::string_view name);

TensorSpec SpecOf(const TensorView& tensor);

// Of what the problem's pass writes.
absl::StatusOr<Dims> ResultShape(const ConvProblem& problem);
// Another dtype gives the problem an epilogue, which converts to it.
void SetResult(const TensorView& result, ConvProblem& problem);

}  // namespace haloconv

#endif  // HALOCONV_OPS_CONV_PROBLEM_H_
