// The conformance test must notice each kind of fault that it claims to.
#include <cmath>

#include "ops/conv/reference/reference_kernel.h"
#include "tests/support.h"
#include "tools/conformance/conformance.h"

namespace haloconv {
namespace {

enum class Fault : uint8_t {
  kNone,
  kSkipsOutputs,
  kImprecise,
  kHidesNans,
  kWritesOutside,
  kIgnoresOrigins
};

Fault fault = Fault::kNone;

struct FaultyKernel : ReferenceKernel {
  static constexpr const char* kName = "faulty";

  static plugin::Proposals<ConvTiling> Propose(const ConvProblem& problem,
                                               const plugin::Query& query) {
    const DataType output = problem.output().dtype();
    if (problem.input().dtype() != FP32 || problem.pass() != ConvProblem::FORWARD ||
        problem.has_epilogue() || (output != FP32 && output != DATA_TYPE_UNSPECIFIED))
      return Decline("no");
    return ReferenceKernel::Propose(problem, query);
  }

  static absl::StatusOr<FaultyKernel> Prepare(const ConvProblem& problem,
                                              const DeviceDescription& device,
                                              const ConvTiling& tiling) {
    HALOCONV_ASSIGN_OR_RETURN(const auto base, ReferenceKernel::Prepare(problem, device, tiling));
    return FaultyKernel{base};
  }

  absl::Status Run(HaloconvCall call) const {
    static constexpr int64_t kZeros[kMaxRank] = {};
    static constexpr const int64_t* kOrigins[] = {kZeros, kZeros, kZeros, kZeros};
    if (fault == Fault::kSkipsOutputs) return absl::OkStatus();
    if (fault == Fault::kIgnoresOrigins) call.origins = kOrigins;
    call.parallel_for = [](const HaloconvCall*, int64_t count, HaloconvTask task, void* closure) {
      while (count > 0) task(closure, --count);
    };
    HALOCONV_RETURN_IF_ERROR(ReferenceKernel::Run(call));
    const TensorView y = TensorView::FromDlpack(call.tensors[call.tensor_count - 1]);
    auto* data = static_cast<float*>(y.data);
    ForEachIndex(y.shape, [&](const Dims& at) {
      float& value = data[at.Dot(y.strides)];
      if (fault == Fault::kImprecise && value != std::round(value)) value *= 1.00001F;
      if (fault == Fault::kHidesNans && !std::isfinite(value)) value = 0;
    });
    const bool has_gap = y.shape[1] > 1 && y.strides[1] == 2;
    if (fault == Fault::kWritesOutside && has_gap && y.strides[2] != 1 &&
        y.strides[y.shape.size() - 1] != 1)
      data[1] = 0;
    return absl::OkStatus();
  }
};

absl::Status Check(Fault injected) {
  fault = injected;
  Registry& registry = Registry::Default();
  Must(registry.Add(plugin::Make<FaultyKernel>("faults")));
  return CheckKernel(registry, "faulty", Must(registry.FindDevice("cpu")),
                     {.problems = 200, .multiply_adds = 3e5})
      .status();
}

TEST(Conformance, NoticesFaults) {
  EXPECT_EQ(Check(Fault::kNone), absl::OkStatus());
  EXPECT_THAT(Check(Fault::kSkipsOutputs), FailsWith("on integer data"));
  EXPECT_THAT(Check(Fault::kImprecise), FailsWith("on random data"));
  EXPECT_THAT(Check(Fault::kHidesNans), FailsWith("with non-finite inputs"));
  EXPECT_THAT(Check(Fault::kWritesOutside), FailsWith("wrote outside"));
  EXPECT_THAT(Check(Fault::kIgnoresOrigins), FailsWith("window"));
}

}  // namespace
}  // namespace haloconv
