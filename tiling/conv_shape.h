// A valid convolution with every size spelled out, at rank 3. Plain data, also for device code.
#ifndef HALOCONV_TILING_CONV_SHAPE_H_
#define HALOCONV_TILING_CONV_SHAPE_H_

#include <array>
#include <cstdint>

#include "platform/dtype.h"

namespace haloconv {

// Depth, height and width. Lower ranks have leading axes of size 1.
inline constexpr int kAxes = 3;
using Extent = std::array<int64_t, kAxes>;

constexpr int64_t Volume(const Extent& extent) { return extent[0] * extent[1] * extent[2]; }

constexpr int64_t Dot(const Extent& a, const Extent& b) {
  return a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
}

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

// Strides in elements.
struct Layout {
  // Of the batch, or of a filter's output channel.
  int64_t outer = 0;
  int64_t channel = 0;
  Extent space = {};
  // In bytes.
  int64_t alignment = 0;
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

  DType dtype = DType::kUnknown;
  // Also the bias's.
  DType weight_dtype = DType::kUnknown;
  Layout input;
  Layout weight;
  Layout output;
  bool has_bias = false;
  Layout bias;

  bool batch_invariant = false;
};

// Where a convolution's tensors begin. Each pass writes one of the first three, and the weight
// gradient also writes the bias.
struct ConvPointers {
  void* input = nullptr;
  void* weight = nullptr;
  void* output = nullptr;
  void* bias = nullptr;
};

}  // namespace haloconv

#endif  // HALOCONV_TILING_CONV_SHAPE_H_
