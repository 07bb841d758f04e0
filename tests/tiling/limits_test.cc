// The limits of devices and of the caller, at their edges.
#include <string>

#include "ops/conv/cuda/planning_plugin.h"
#include "tests/support.h"
#include "tiling/cuda/tilers.h"
#include "tiling/shape_rules.h"
#include "tools/conformance/draw.h"

namespace haloconv {
namespace {

class Limits : public testing::Test {
 protected:
  Limits() {
    Must(registry_.AddLinkedPlugins());
    Must(registry_.Add(cuda::PlanningPlugin()));
  }

  Registry registry_;
};

// The first number in a message.
int64_t AmountIn(const absl::Status& refusal) {
  return std::stoll(
      std::string(refusal.message().substr(refusal.message().find_first_of("123456789"))));
}

TEST_F(Limits, ASmallWorkspaceIsObeyedOrRefusedWithTheLeastThatWouldDo) {
  Random random(3);
  int refusals = 0;
  for (int i = 0; i < 600; ++i) {
    const ConvProblem problem = DrawProblem(random, 1e10, {true, true, true});
    const DeviceDescription device = i % 2 == 0 && Must(Resolve(problem)).dtype != DType::kFp64
                                         ? H100()
                                         : Must(registry_.FindDevice("cpu")).description();
    const auto plan = [&](int64_t limit) {
      return registry_.MakePlan("conv", problem, device, {.workspace_limit = limit}).status();
    };
    SCOPED_TRACE(ToLine(problem) + " on " + device.kind());
    int64_t limit = random.Among<int64_t>({0, 5000, 1 << 20});
    if (const absl::Status refusal = plan(limit); !refusal.ok()) {
      ++refusals;
      ASSERT_THAT(refusal, FailsWith("it needs at least"));
      limit = AmountIn(refusal);
      ASSERT_EQ(AmountIn(plan(limit - 1)), limit);
    }
    const Explanation explanation =
        Must(registry_.Explain("conv", problem, device, {.workspace_limit = limit}));
    ASSERT_EQ(explanation.status(), absl::OkStatus());
    ASSERT_LE(explanation.proposals.front().workspace_bytes, limit);
  }
  EXPECT_GT(refusals, 100);
}

TEST_F(Limits, AGpuMustBeAmpereOrLater) {
  const auto plan = [&](int capability) {
    DeviceDescription device = H100();
    device.mutable_cuda()->set_compute_capability(capability);
    return registry_.MakePlan("conv", Problem(DType::kFp16, {8, 64, 56, 56}, {64, 64, 3, 3}),
                              device);
  };
  EXPECT_THAT(plan(75), FailsWith("compute capability 8.0 or later"));
  EXPECT_EQ(Must(plan(80)).kernel(), "cuda_gather");
  EXPECT_EQ(Must(plan(90)).kernel(), "cuda_halo");
  EXPECT_EQ(Must(plan(100)).kernel(), "cuda_gather");
}

absl::Status ValidateHalo(const ConvProblem& problem, std::string_view edit,
                          const DeviceDescription& device = H100()) {
  auto proto = FromText<ConvTiling>(R"(
      work { batch: 1 pixels { depth: 1 height: 2 width: 8 } }
      registers { rows: 64 columns: 64 warpgroups: 2 }
      staged { channels: 16 taps { depth: 1 height: 1 width: 1 } weight_taps: 1 }
      stages { input: 2 weights: 2 })");
  proto.MergeFrom(FromText<ConvTiling>(edit));
  if (proto.work().reduction_splits() == 0) proto.mutable_work()->set_workers(132);
  return cuda::kHaloTiler.validate(Lower(Must(Resolve(problem))), device,
                                   Must(FromProto(proto, cuda::kHaloTiler.fields)));
}

ConvProblem Pointwise(const Dims& input) {
  return Problem(DType::kBf16, input, {64, input[1], 1, 1});
}

TEST(TensorMap, AStrideIsAMultipleOf16BytesUnder40Bits) {
  const auto with_batch_stride = [](int64_t elements) {
    ConvProblem problem = Pointwise({2, 64, 8, 8});
    *problem.mutable_input() =
        SpecOf({nullptr, DType::kBf16, {2, 64, 8, 8}, {elements, 1, 512, 64}});
    return ValidateHalo(problem, "");
  };
  EXPECT_EQ(with_batch_stride((int64_t{1} << 39) - 8), absl::OkStatus());
  for (int64_t elements : {int64_t{1} << 39, int64_t{4100}, int64_t{0}, int64_t{-4096}}) {
    EXPECT_THAT(with_batch_stride(elements), FailsWith("source_copy_mib must be set"));
  }
}

TEST(TensorMap, AnAddressIsAMultipleOf16Bytes) {
  ConvProblem problem = Pointwise({2, 64, 8, 8});
  problem.mutable_input()->set_alignment(16);
  EXPECT_EQ(ValidateHalo(problem, ""), absl::OkStatus());
  problem.mutable_input()->set_alignment(8);
  EXPECT_THAT(ValidateHalo(problem, ""), FailsWith("source_copy_mib must be set"));
}

TEST(TensorMap, ABoxSpans256ElementsAtStepsUpTo8) {
  const auto strided = [](int64_t stride) {
    return Problem(DType::kBf16, {1, 64, 999, 999}, {64, 64, 3, 3}, {.stride = {stride}});
  };
  EXPECT_EQ(ValidateHalo(strided(5), "work { pixels { width: 52 } }"), absl::OkStatus());
  EXPECT_THAT(ValidateHalo(strided(8), "work { pixels { width: 33 } }"),
              FailsWith("at most 256 elements"));
  EXPECT_EQ(ValidateHalo(strided(8), ""), absl::OkStatus());
  EXPECT_THAT(ValidateHalo(strided(9), ""), FailsWith("a stride of at most 8"));
}

TEST(Launch, AClusterHasUpTo8Blocks) {
  const ConvProblem problem = Pointwise({1, 1024, 8, 8});
  EXPECT_EQ(ValidateHalo(problem, "work { reduction_splits: 8 }"), absl::OkStatus());
  EXPECT_THAT(ValidateHalo(problem, "work { reduction_splits: 16 }"), FailsWith("2, 4 or 8"));
}

TEST(Launch, AGridHasUnder31BitsOfItems) {
  EXPECT_EQ(ValidateHalo(Pointwise({(1 << 29) - (1 << 20), 64, 8, 8}), ""), absl::OkStatus());
  EXPECT_THAT(ValidateHalo(Pointwise({1 << 29, 64, 8, 8}), ""), FailsWith("under 2^31 work items"));
}

TEST(Launch, ABlockMayTakeAllSharedMemoryAndNoMore) {
  const ConvProblem problem = Pointwise({1, 64, 8, 8});
  const char* large = "staged { channels: 64 } stages { weights: 8 }";
  DeviceDescription device = H100();
  device.mutable_cuda()->set_shared_memory_bytes(1);
  const int64_t bytes = AmountIn(ValidateHalo(problem, large, device));
  device.mutable_cuda()->set_shared_memory_bytes(bytes);
  EXPECT_EQ(ValidateHalo(problem, large, device), absl::OkStatus());
  device.mutable_cuda()->set_shared_memory_bytes(bytes - 1);
  EXPECT_THAT(ValidateHalo(problem, large, device), FailsWith("bytes of shared memory"));
}

}  // namespace
}  // namespace haloconv
