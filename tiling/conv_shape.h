// A valid convolution with every size spelled out, at rank 3. Plain data, also for device code.
#ifndef HALOCONV_TILING_CONV_SHAPE_H_
#define HALOCONV_TILING_CONV_SHAPE_H_

#include <array>
#include <cstdint>

#include "platform/dtype.h"
#include "tiling/fusion.h"
#include "tiling/layout.h"

namespace haloconv {

// Numbered like ConvProblem::Pass.
enum class Pass : uint8_t { kForward, kDataGradient, kWeightGradient };

struct AxisShape {
  int64_t input = 1;
  int64_t output = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  // Before the first element. The padding after the last is whatever `output` implies.
  int64_t padding = 0;
};

struct ConvShape {
  Pass pass = Pass::kForward;
  int rank = 0;
  int64_t batch = 0;
  int64_t groups = 1;
  // Of one group.
  int64_t in_channels = 0;
  int64_t out_channels = 0;
  std::array<AxisShape, kAxes> axes;

  // Of the input or output that the pass reads, and of the other.
  DType dtype = DType::kUnknown;
  DType result_dtype = DType::kUnknown;
  DType weight_dtype = DType::kUnknown;
  DType bias_dtype = DType::kUnknown;
  Layout input;
  Layout weight;
  Layout output;
  bool has_bias = false;
  Layout bias;

  bool batch_invariant = false;
  // Only with fp32 operands.
  bool allow_tf32 = false;
  Fusion fusion;

  constexpr DType InputDType() const { return pass == Pass::kDataGradient ? result_dtype : dtype; }
  constexpr DType OutputDType() const { return pass == Pass::kDataGradient ? dtype : result_dtype; }
};

// Where a convolution's tensors begin. Each pass writes one of the first three, and the weight
// gradient also writes the bias.
struct ConvPointers {
  void* input = nullptr;
  void* weight = nullptr;
  void* output = nullptr;
  void* bias = nullptr;
  FusionPointers fusion;
};

}  // namespace haloconv

#endif  // HALOCONV_TILING_CONV_SHAPE_H_
