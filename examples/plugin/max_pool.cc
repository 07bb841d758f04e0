// A plugin that adds an operator: max pooling, which gives the maxima and where they were found.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string_view>
#include <vector>

#include "examples/plugin/max_pool.pb.h"
#include "ops/plugin.h"
#include "platform/arithmetic.h"
#include "platform/tensor_view.h"
#include "tiling/shape_rules.h"

namespace example {
namespace {

using haloconv::AxisShape;
using haloconv::Signature;

struct Sizes {
  AxisShape rows;
  AxisShape columns;
};

// Pooling windows slide as a filter does, so the convolution's shape rule serves.
absl::StatusOr<AxisShape> Slide(const MaxPoolProblem& problem, int64_t size) {
  haloconv::ConvProblem::Axis axis;
  axis.set_size(size);
  axis.set_kernel(problem.kernel());
  axis.set_stride(problem.stride());
  axis.set_pad_before(problem.padding());
  axis.set_pad_after(problem.padding());
  return haloconv::ResolveAxis(
      axis, problem.ceil() ? haloconv::ConvProblem::CEIL : haloconv::ConvProblem::FLOOR);
}

absl::StatusOr<Sizes> Resolve(const MaxPoolProblem& problem) {
  Sizes sizes;
  HALOCONV_ASSIGN_OR_RETURN(sizes.rows, Slide(problem, problem.height()));
  HALOCONV_ASSIGN_OR_RETURN(sizes.columns, Slide(problem, problem.width()));
  if (2 * problem.padding() > problem.kernel()) {
    return haloconv::Invalid("padding must be at most half the kernel");
  }
  HALOCONV_RETURN_IF_ERROR(haloconv::Annotate(
      haloconv::CheckExtent(
          {problem.batch(), problem.channels(), problem.height(), problem.width()}, {}),
      "input"));
  return sizes;
}

struct MaxPool {
  using Problem = MaxPoolProblem;
  static constexpr const char* kName = "max_pool";

  static absl::StatusOr<Signature> Describe(std::string_view /*name*/, const Problem& problem) {
    HALOCONV_ASSIGN_OR_RETURN(const Sizes sizes, Resolve(problem));
    Signature signature;
    const auto add = [&](const char* name, Signature::Role role, haloconv::DataType dtype,
                         int64_t AxisShape::* size) {
      Signature::Operand& operand = *signature.add_operands();
      operand.set_name(name);
      operand.set_role(role);
      operand.mutable_spec()->set_dtype(dtype);
      for (int64_t n :
           {problem.batch(), problem.channels(), sizes.rows.*size, sizes.columns.*size}) {
        operand.add_shape(n);
      }
    };
    add("input", Signature::INPUT, haloconv::FP32, &AxisShape::input);
    add("maxima", Signature::OUTPUT, haloconv::FP32, &AxisShape::output);
    // row * width + column, as in PyTorch.
    add("indices", Signature::OUTPUT, haloconv::INT64, &AxisShape::output);
    const haloconv::Dims outputs(signature.operands(1).shape());
    signature.set_operations(static_cast<double>(outputs.Product()) *
                             std::pow(problem.kernel(), 2));
    return signature;
  }
};

struct MaxPoolOnCpu {
  using Problem = MaxPoolProblem;
  using Tiling = MaxPoolTiling;
  static constexpr const char* kName = "max_pool_cpu";
  static constexpr const char* kOperator = "max_pool";
  static constexpr const char* kDeviceKind = "cpu";
  static constexpr const char* kUnderstood[] = {
      "example.MaxPoolProblem.batch",   "example.MaxPoolProblem.channels",
      "example.MaxPoolProblem.height",  "example.MaxPoolProblem.width",
      "example.MaxPoolProblem.kernel",  "example.MaxPoolProblem.stride",
      "example.MaxPoolProblem.padding", "example.MaxPoolProblem.ceil",
  };

  static haloconv::plugin::Proposals<Tiling> Propose(const Problem& problem,
                                                     const haloconv::plugin::Query& query) {
    constexpr double kComparisonsPerMicrosecond = 1000;
    HALOCONV_ASSIGN_OR_RETURN(const Sizes sizes, Resolve(problem));
    HALOCONV_ASSIGN_OR_RETURN(const Signature signature, MaxPool::Describe(kOperator, problem));
    const int threads = std::max(query.device.cpu().threads(), 1);
    Tiling tiling;
    tiling.set_rows_per_task(
        std::max<int64_t>(1, problem.batch() * sizes.rows.output / threads / 4));
    return std::vector<haloconv::plugin::Proposal<Tiling>>{
        {tiling, signature.operations() / kComparisonsPerMicrosecond / threads}};
  }

  static absl::StatusOr<MaxPoolOnCpu> Prepare(const Problem& problem,
                                              const haloconv::DeviceDescription& /*device*/,
                                              const Tiling& tiling) {
    HALOCONV_ASSIGN_OR_RETURN(const Sizes sizes, Resolve(problem));
    if (tiling.rows_per_task() < 1 || tiling.rows_per_task() > haloconv::kMaxElements) {
      return haloconv::Invalid("rows_per_task must be from 1 to 2^48");
    }
    return MaxPoolOnCpu{sizes, problem.batch(), problem.channels(), tiling.rows_per_task()};
  }

  absl::Status Run(const HaloconvCall& call) const {
    const int64_t rows = batch * sizes.rows.output;
    haloconv::plugin::ParallelFor(call, haloconv::CeilDiv(rows, rows_per_task), [&](int64_t task) {
      for (int64_t row = task * rows_per_task; row < std::min(rows, (task + 1) * rows_per_task);
           ++row) {
        for (int64_t column = 0; column < sizes.columns.output; ++column) Pool(call, row, column);
      }
    });
    return absl::OkStatus();
  }

  // All channels of one output pixel. `row` counts through the batch.
  void Pool(const HaloconvCall& call, int64_t row, int64_t column) const {
    const auto& [down, across] = sizes;
    const auto* image = static_cast<const float*>(call.tensors[0].data) +
                        row / down.output * down.input * across.input * channels;
    const int64_t output = (row * across.output + column) * channels;
    float* maxima = static_cast<float*>(call.tensors[1].data) + output;
    int64_t* indices = static_cast<int64_t*>(call.tensors[2].data) + output;
    const int64_t top = row % down.output * down.stride - down.padding;
    const int64_t left = column * across.stride - across.padding;
    bool first = true;
    for (int64_t y = std::max<int64_t>(top, 0); y < std::min(top + down.kernel, down.input); ++y) {
      for (int64_t x = std::max<int64_t>(left, 0); x < std::min(left + across.kernel, across.input);
           ++x) {
        const int64_t index = y * across.input + x;
        for (int64_t c = 0; c < channels; ++c) {
          const float value = image[index * channels + c];
          if (!first && value <= maxima[c]) continue;
          if (!first && std::isnan(maxima[c])) continue;
          maxima[c] = value;
          indices[c] = index;
        }
        first = false;
      }
    }
  }

  Sizes sizes;
  int64_t batch;
  int64_t channels;
  int64_t rows_per_task;
};

}  // namespace
}  // namespace example

const HaloconvPlugin* HaloconvGetPlugin() {
  return haloconv::plugin::Make<example::MaxPool, example::MaxPoolOnCpu>("pooling");
}
