#include "tools/conformance/draw.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "platform/arithmetic.h"
#include "platform/tensor_view.h"
#include "tiling/step_rules.h"
#include "tiling/tiler.h"
#include "tools/conformance/draw_fusion.h"

namespace haloconv {
namespace {

// Plain problems are those of most networks, which the fastest kernels take. The rest are anything.
void DrawChannels(Random& random, bool plain, ConvProblem& problem) {
  const auto channels = [&]() -> int64_t {
    if (plain && !random.OneIn(6))
      return random.Among({8, 16, 24, 32, 32, 48, 64, 64, 96, 136, 160, 264});
    return random.OneIn(2) ? random.Between(1, 5) : random.Between(1, 70);
  };
  if (plain && random.OneIn(6)) {
    problem.set_groups(random.Among({4, 8, 16, 32}));
    problem.set_in_channels(problem.groups() * random.Among({1, 2, 4, 8, 12, 24}));
    problem.set_out_channels(problem.groups() * random.Among({1, 3, 4, 8}));
    return;
  }
  const bool depthwise = random.OneIn(plain ? 8 : 4);
  const int64_t groups = depthwise ? (plain ? 2 * random.Between(1, 35) : random.Between(2, 70))
                         : random.OneIn(4) ? random.Between(2, 4)
                                           : 1;
  if (groups > 1) problem.set_groups(groups);
  problem.set_in_channels(groups * (depthwise ? 1 : channels()));
  problem.set_out_channels(groups * (depthwise ? random.Among({1, 1, 1, 2}) : channels()));
}

void DrawAxis(Random& random, int64_t largest, ConvProblem::Axis& axis) {
  axis.set_kernel(random.OneIn(20) ? random.Between(6, 40)
                                   : random.Among({1, 1, 2, 3, 3, 3, 3, 3, 4, 5}));
  if (random.OneIn(3)) axis.set_stride(random.Among({2, 2, 2, 2, 3, 3, 4, 9}));
  if (random.OneIn(5)) axis.set_dilation(random.Among({2, 2, 2, 3, 4, 12}));
  const int64_t span = std::max<int64_t>(axis.dilation(), 1) * (axis.kernel() - 1) + 1;
  if (random.OneIn(8)) {
    axis.set_same(true);
  } else if (random.OneIn(2)) {
    axis.set_pad_before(span / 2);
    axis.set_pad_after(span / 2);
  } else if (random.OneIn(2)) {
    axis.set_pad_before(random.Between(0, span + 1));
    axis.set_pad_after(random.Between(0, span + 1));
  }
  if (!axis.same() && random.OneIn(12)) axis.set_output_padding(random.Between(1, 2));
  axis.set_size(std::max<int64_t>(span - 1 - axis.pad_before() - axis.pad_after(), 0) +
                random.Between(1, random.OneIn(4) ? 4 : largest));
}

// Whole patches that do not overlap, or single pixels.
void DrawPatchAxis(Random& random, int64_t patch, int64_t largest, ConvProblem::Axis& axis) {
  axis.set_kernel(patch);
  axis.set_stride(patch);
  const int64_t count = random.OneIn(4) ? 1 : CeilDiv(random.Between(1, largest), patch);
  axis.set_size(patch * (random.OneIn(2) ? count : RoundUp(count, 4)));
}

// The filter of most image networks.
void DrawThreeByThree(Random& random, ConvProblem& problem) {
  const int64_t stride = random.Among({1, 1, 2});
  for (int i = 0; i < 2; ++i) {
    ConvProblem::Axis& axis = *problem.add_axes();
    axis.set_kernel(3);
    axis.set_stride(stride);
    axis.set_pad_before(random.Among({0, 1, 1, 1, 4}));
    axis.set_pad_after(random.Among({0, 1, 1, 1, 4}));
    axis.set_size(random.Between(1, random.Among({8, 40})));
  }
}

void DrawAxes(Random& random, ConvProblem& problem) {
  if (random.OneIn(8)) return DrawThreeByThree(random, problem);
  const int rank = random.Among({1, 2, 2, 2, 3, 3, 3, 3});
  const int64_t largest = rank == 1 ? 700 : random.Among({8, 20, rank == 2 ? 150 : 40});
  const int64_t patch = random.OneIn(5) ? random.Among({1, 1, 1, 2, 2, 4, 16}) : 0;
  for (int i = 0; i < rank; ++i) {
    if (patch == 0 || random.OneIn(6)) {
      DrawAxis(random, largest, *problem.add_axes());
    } else {
      DrawPatchAxis(random, patch, largest, *problem.add_axes());
    }
  }
}

void DrawView(Random& random, const Dims& shape, DType dtype, bool plain, bool written,
              TensorSpec& spec) {
  if (random.OneIn(plain ? 2 : 6)) return;
  // Innermost first.
  std::vector<int> order(shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  if (shape.size() > 1 && !random.OneIn(plain ? 4 : 2)) {
    std::rotate(order.begin(), order.end() - 2, order.end() - 1);
  }
  if (!plain && random.OneIn(4)) {
    std::swap(order[random.Between(0, shape.size() - 1)],
              order[random.Between(0, shape.size() - 1)]);
  }
  Dims strides = shape;
  int64_t stride = !plain && random.OneIn(8) ? 2 : 1;
  for (int dimension : order) {
    strides[dimension] = stride;
    // Slices and crops of something larger.
    stride *= std::max<int64_t>(shape[dimension], 1) + (random.OneIn(4) ? random.Between(1, 3) : 0);
    if (plain) stride = RoundUp(stride, 8);
  }
  if (!plain && random.OneIn(6)) {
    strides[static_cast<int>(random.Between(0, shape.size() - 1))] *=
        written || random.OneIn(2) ? -1 : 0;
  }
  spec.mutable_strides()->Add(strides.begin(), strides.end());
  if (!plain && random.OneIn(3)) spec.set_alignment(SizeOf(dtype));
}

void DrawViews(Random& random, const ConvShape& shape, bool plain, ConvProblem& problem) {
  if (plain && random.OneIn(3)) {
    const auto channels_first = [](const Dims& sizes, TensorSpec& spec) {
      const Dims strides = TensorView::ChannelsFirst(nullptr, DType::kFp32, sizes, kHost).strides;
      spec.mutable_strides()->Add(strides.begin(), strides.end());
    };
    channels_first(InputShape(shape), *problem.mutable_input());
    channels_first(WeightShape(shape), *problem.mutable_weight());
    return channels_first(OutputShape(shape), *problem.mutable_output());
  }
  const auto mostly = [&](int64_t odds) { return plain && !random.OneIn(odds); };
  const bool weights = shape.pass == Pass::kWeightGradient;
  DrawView(random, InputShape(shape), shape.InputDType(), mostly(4),
           shape.pass == Pass::kDataGradient, *problem.mutable_input());
  DrawView(random, WeightShape(shape), shape.weight_dtype, mostly(3), weights,
           *problem.mutable_weight());
  DrawView(random, OutputShape(shape), shape.OutputDType(), mostly(4), shape.pass == Pass::kForward,
           *problem.mutable_output());
  if (shape.has_bias) {
    DrawView(random, BiasShape(shape), shape.bias_dtype, mostly(4), weights,
             *problem.mutable_bias());
  }
}

void DrawFusionViews(Random& random, const ConvShape& shape, bool plain, ConvProblem& problem) {
  const Fusion& fusion = shape.fusion;
  if (fusion.weight_zero_points) {
    DrawView(random, BiasShape(shape), shape.weight_dtype, plain, false,
             *problem.mutable_weight_zero_points());
  }
  if (fusion.scales) {
    DrawView(random, BiasShape(shape), DType::kFp32, plain, false,
             *problem.mutable_epilogue()->mutable_scales());
  }
  if (!fusion.residual) return;
  TensorSpec& residual = *problem.mutable_epilogue()->mutable_residual();
  if (fusion.residual.dtype == shape.result_dtype && random.OneIn(2)) {
    residual = shape.pass == Pass::kForward ? problem.output() : problem.input();
  } else {
    DrawView(random, ResultShape(shape), fusion.residual.dtype, plain, false, residual);
  }
}

void DrawStepViews(Random& random, const SteppedShape& shape, bool plain, ConvProblem& problem) {
  const auto draw = [&](const Dims& sizes, DType dtype, bool written, TensorSpec& spec) {
    spec.clear_strides();
    spec.clear_alignment();
    DrawView(random, sizes, dtype, plain, written, spec);
  };
  const DType dtype = shape.conv.dtype;
  draw(shape.InputShape(), dtype, false,
       shape.conv.pass == Pass::kForward ? *problem.mutable_input() : *problem.mutable_output());
  if (problem.has_joined())
    draw(shape.PreparedShape(problem.joined().size()), dtype, false,
         *problem.mutable_joined()->mutable_tensor());
  if (problem.has_cache())
    draw(shape.FramesShape(problem.cache().size()), dtype, false,
         *problem.mutable_cache()->mutable_tensor());
  if (problem.has_next_cache())
    draw(shape.FramesShape(shape.steps.next_frames), dtype, true,
         *problem.mutable_next_cache()->mutable_tensor());
  const Dims numbers = {shape.conv.batch, shape.steps.prologue.channels};
  if (problem.normalization().has_scales())
    draw(numbers, DType::kFp32, false, *problem.mutable_normalization()->mutable_scales());
  if (problem.normalization().has_shifts())
    draw(numbers, DType::kFp32, false, *problem.mutable_normalization()->mutable_shifts());
}

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

void ListScalars(Message& message,
                 std::vector<std::pair<Message*, const FieldDescriptor*>>& scalars) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor* field = message.GetDescriptor()->field(i);
    if (field->is_repeated()) continue;
    if (field->message_type() == nullptr) {
      scalars.emplace_back(&message, field);
    } else if (reflection.HasField(message, field)) {
      ListScalars(*reflection.MutableMessage(&message, field), scalars);
    }
  }
}

}  // namespace

ConvProblem DrawProblem(Random& random, double most_multiply_adds, DrawnFeatures features) {
  while (true) {
    ConvProblem problem;
    const bool plain = random.OneIn(2);
    problem.set_pass(random.Among({ConvProblem::FORWARD, ConvProblem::FORWARD,
                                   ConvProblem::DATA_GRADIENT, ConvProblem::WEIGHT_GRADIENT}));
    problem.set_batch(random.OneIn(40) ? 0 : random.Among({1, 1, 2, 2, 3, 5, 9}));
    DrawChannels(random, plain, problem);
    DrawAxes(random, problem);
    if (random.OneIn(8)) problem.set_rounding(ConvProblem::CEIL);
    if (random.OneIn(2)) problem.mutable_bias();
    problem.set_batch_invariant(random.OneIn(10));
    problem.mutable_input()->set_dtype(random.OneIn(12) ? FP64 : random.Among({FP32, FP16, BF16}));
    if (problem.pass() == ConvProblem::WEIGHT_GRADIENT && random.OneIn(3)) {
      problem.mutable_weight()->set_dtype(FP32);
    }
    if (features.fusions && problem.pass() != ConvProblem::WEIGHT_GRADIENT && random.OneIn(2))
      DrawFusion(random, problem);
    problem.set_allow_tf32(features.tf32 && random.OneIn(2));
    if (features.steps && problem.pass() != ConvProblem::WEIGHT_GRADIENT && random.OneIn(3))
      DrawSteps(random, problem);

    const absl::StatusOr<SteppedShape> stepped = ResolveSteps(problem);
    if (!stepped.ok()) continue;
    const ConvShape* const shape = &stepped->conv;
    // Checking costs about as much for a byte as for a few multiply-adds.
    const LoweredConv conv = Lower(*shape);
    const double taps_tried =
        static_cast<double>(InputShape(*shape).Product() * Volume(conv.Kernel()));
    if (MultiplyAdds(conv) + 30 * TensorBytes(conv) + taps_tried > most_multiply_adds) continue;
    DrawViews(random, *shape, plain, problem);
    DrawFusionViews(random, *shape, plain, problem);
    if (HasSteps(problem)) DrawStepViews(random, *stepped, plain, problem);
    return problem;
  }
}

std::vector<Box> DrawWindows(Random& random, const Box& whole, const Dims& grid) {
  std::vector<Box> windows = {whole};
  for (int round = 0; round < 3; ++round) {
    Box& first = windows[random.Between(0, std::ssize(windows) - 1)];
    const auto axis = static_cast<int>(random.Between(0, whole.shape.size() - 1));
    const int64_t steps = CeilDiv(first.shape[axis], grid[axis]);
    if (steps < 2) continue;
    Box second = first;
    first.shape[axis] = random.Between(1, steps - 1) * grid[axis];
    second.origin[axis] += first.shape[axis];
    second.shape[axis] -= first.shape[axis];
    windows.push_back(second);
  }
  return windows;
}

void EditSomeField(Random& random, Message& message) {
  std::vector<std::pair<Message*, const FieldDescriptor*>> scalars;
  ListScalars(message, scalars);
  if (scalars.empty()) return;
  const auto [owner, field] = scalars[random.Between(0, std::ssize(scalars) - 1)];
  const google::protobuf::Reflection& reflection = *owner->GetReflection();
  const auto edit = [&](int64_t value) {
    return random.Among<int64_t>(
        {value - 1, value + 1, value / 2, value * 2, 1, random.Between(1, 6)});
  };
  if (field->cpp_type() == FieldDescriptor::CPPTYPE_INT32) {
    reflection.SetInt32(owner, field,
                        static_cast<int32_t>(edit(reflection.GetInt32(*owner, field))));
  } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_INT64) {
    reflection.SetInt64(owner, field, edit(reflection.GetInt64(*owner, field)));
  } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_BOOL) {
    reflection.SetBool(owner, field, !reflection.GetBool(*owner, field));
  } else if (const auto* values = field->enum_type()) {
    reflection.SetEnum(
        owner, field,
        values->value(static_cast<int>(random.Between(0, values->value_count() - 1))));
  }
}

}  // namespace haloconv
