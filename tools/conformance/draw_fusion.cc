#include "tools/conformance/draw_fusion.h"

namespace haloconv {
namespace {

using Epilogue = ConvProblem::Epilogue;

int32_t DrawZeroPoint(Random& random, DataType type) {
  const DType dtype = DTypeFromNumber(type);
  return IsByte(dtype) && !random.OneIn(3) ? static_cast<int32_t>(random.Integer(dtype)) : 0;
}

DataType DrawDType(Random& random, DataType source, DataType usual) {
  return source == FP64 || random.OneIn(2) ? usual
                                           : random.Among({FP32, FP16, BF16, INT8, UINT8, INT32});
}

void DrawBytes(Random& random, TensorSpec& source, ConvProblem& problem) {
  source.set_dtype(random.Among({INT8, UINT8}));
  problem.set_source_zero_point(DrawZeroPoint(random, source.dtype()));
  problem.mutable_weight()->set_dtype(random.OneIn(6) ? UINT8 : INT8);
  if (random.OneIn(8)) {
    problem.mutable_weight_zero_points();
  } else if (random.OneIn(6)) {
    problem.set_weight_zero_point(DrawZeroPoint(random, problem.weight().dtype()));
  }
  if (problem.has_bias()) problem.mutable_bias()->set_dtype(random.Among({INT32, FP32}));
}

void DrawActivation(Random& random, Epilogue& epilogue) {
  epilogue.set_activation(
      static_cast<Epilogue::Activation>(random.Between(0, Epilogue::Activation_MAX)));
  if (epilogue.activation() == Epilogue::CLAMP) {
    if (!random.OneIn(4)) epilogue.set_low(random.Among({0.0F, -1.0F}));
    if (!random.OneIn(4)) epilogue.set_high(random.Among({0.5F, 6.0F}));
  }
  if (epilogue.activation() == Epilogue::LEAKY_RELU && random.OneIn(2)) epilogue.set_slope(0.2F);
}

void DrawNormalization(Random& random, ConvProblem::Normalization& normalization) {
  if (random.OneIn(3)) normalization.set_rms_epsilon(1e-3F);
  if (!random.OneIn(4)) normalization.mutable_scales();
  if (random.OneIn(2)) normalization.mutable_shifts();
  normalization.set_activation(
      random.Among({Epilogue::NO_ACTIVATION, Epilogue::RELU, Epilogue::LEAKY_RELU, Epilogue::SILU,
                    Epilogue::GELU, Epilogue::HARD_SWISH}));
}

void DrawAxisSteps(Random& random, ConvProblem& problem) {
  const bool upsamples = random.OneIn(2);
  const bool pads = random.OneIn(2);
  for (ConvProblem::Axis& axis : *problem.mutable_axes()) {
    if (pads)
      axis.set_padding_mode(
          random.Among({ConvProblem::ZEROS, ConvProblem::REPLICATE, ConvProblem::REPLICATE,
                        ConvProblem::REFLECT, ConvProblem::CIRCULAR}));
    if (!upsamples) continue;
    if (!random.OneIn(4)) axis.clear_stride();
    if (random.OneIn(4)) continue;
    axis.set_upsampling(random.Among({2, 2, 2, 3}));
    axis.set_crop(random.OneIn(3) ? random.Between(1, axis.upsampling() - 1) : 0);
    axis.set_size((axis.size() + axis.crop()) / axis.upsampling() + 1);
  }
  const int64_t padding = problem.axes(0).pad_before();
  if (padding > 0 && random.OneIn(3)) problem.mutable_cache()->set_size(random.Between(1, padding));
  if (random.OneIn(4)) problem.mutable_next_cache()->set_size(random.Between(1, 3));
}

}  // namespace

void DrawSteps(Random& random, ConvProblem& problem) {
  const bool forward = problem.pass() == ConvProblem::FORWARD;
  if (forward) DrawAxisSteps(random, problem);
  const int64_t channels = forward ? problem.in_channels() : problem.out_channels();
  if (channels > 1 && random.OneIn(4))
    problem.mutable_joined()->set_size(random.OneIn(2) ? channels / 2
                                                       : random.Between(1, channels - 1));
  if (random.OneIn(2)) DrawNormalization(random, *problem.mutable_normalization());
  problem.set_statistics(random.OneIn(4));
}

void DrawFusion(Random& random, ConvProblem& problem) {
  const bool transposed = problem.pass() == ConvProblem::DATA_GRADIENT;
  TensorSpec& source = transposed ? *problem.mutable_output() : *problem.mutable_input();
  TensorSpec& result = transposed ? *problem.mutable_input() : *problem.mutable_output();
  source.set_dtype(problem.input().dtype());
  result.clear_dtype();
  const bool bytes = random.OneIn(2);
  if (bytes) DrawBytes(random, source, problem);
  if (bytes && random.OneIn(2)) return;

  Epilogue& epilogue = *problem.mutable_epilogue();
  result.set_dtype(DrawDType(random, source.dtype(), source.dtype()));
  // Brings sums of bytes down to about the size of the others.
  if (bytes || random.OneIn(2)) epilogue.set_scale(bytes ? 1.1e-5F : random.Among({0.3F, -2.0F}));
  if (random.OneIn(2)) epilogue.mutable_scales();
  if (random.OneIn(2)) {
    const DataType type = DrawDType(random, source.dtype(), result.dtype());
    epilogue.mutable_residual()->set_dtype(type);
    epilogue.set_residual_zero_point(DrawZeroPoint(random, type));
    if (random.OneIn(2) || type == INT32) epilogue.set_residual_scale(random.Among({0.01F, -0.5F}));
  }
  DrawActivation(random, epilogue);
  if (IsFloat(DTypeFromNumber(result.dtype()))) return;
  if (!random.OneIn(4)) epilogue.set_result_scale(random.Among({0.02F, 0.25F}));
  epilogue.set_result_zero_point(DrawZeroPoint(random, result.dtype()));
}

}  // namespace haloconv
