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

}  // namespace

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
