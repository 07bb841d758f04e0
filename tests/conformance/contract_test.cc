// Cases at the edge of the contract, many of which other libraries get wrong, on default plans.
#include <unistd.h>

#include <cmath>
#include <functional>
#include <ranges>
#include <vector>

#include "platform/element.h"
#include "tests/conformance/on_device.h"
#include "tools/conformance/draw.h"
#include "tools/conformance/mirrored_tensor.h"
#include "tools/workload.h"

namespace haloconv {
namespace {

using Values = std::function<double(int operand, const Dims& index)>;

// Depends on nothing but the index, so that tensors of different batch sizes agree.
double Noise(int operand, const Dims& index) {
  uint64_t hash = operand + 1;
  for (int64_t i : index) hash = (hash ^ hash >> 29) * 0x9E3779B97F4A7C15 + i;
  return static_cast<double>((hash ^ hash >> 29) * 0x9E3779B97F4A7C15 >> 44) * 0x1p-19 - 1;
}

double Ones(int /*operand*/, const Dims& /*index*/) { return 1; }

// The last operand after a run, in logical order.
std::vector<double> Result(const Operator& op, const Values& values) {
  const Tensors tensors = Must(CreateTensors(op.device(), op.operands(), 0));
  for (int i = 0; i < std::ssize(tensors); ++i) {
    const TensorView& view = tensors[i].host();
    if (!op.operands()[i].is_output()) {
      ForEachIndex(view.shape, [&](const Dims& at) {
        StoreElement(view.dtype, view.data, at.Dot(view.strides), values(i, at));
      });
    }
    Must(tensors[i].Upload());
  }
  const Buffer workspace = Must(op.device().Allocate(op.workspace_bytes()));
  Must(op.Run(DeviceViews(tensors), {.workspace = {workspace.get(), op.workspace_bytes()}}));
  Must(tensors.back().Download());
  const TensorView& view = tensors.back().host();
  std::vector<double> result;
  ForEachIndex(view.shape, [&](const Dims& at) {
    result.push_back(LoadElement(view.dtype, view.data, at.Dot(view.strides)));
  });
  return result;
}

ConvProblem WithPass(ConvProblem problem, ConvProblem::Pass pass) {
  problem.set_pass(pass);
  return problem;
}

class Contract : public OnDevice {
 protected:
  void ExpectAccurate(const ConvProblem& problem, const PlanOptions& options = {}) {
    const Operator op = Create(problem, options);
    EXPECT_LE(op.workspace_bytes(), kDefaultWorkspaceLimit);
    EXPECT_EQ(Must(Workload::Create(op, false, 1)).Check(op).status(), absl::OkStatus())
        << ToText(op.plan());
  }
};

TEST_F(Contract, AKnownResult) {
  // [1 2 3 4] by [1 2], with stride 2 and one zero before; and its transpose.
  const Values counting = [](int, const Dims& at) { return static_cast<double>(at[2] + 1); };
  const ConvArguments padded{.stride = {2}, .padding = {1}, .padding_after = {0}};
  EXPECT_THAT(Result(Create(Problem(DType::kFp32, {1, 1, 4}, {1, 1, 2}, padded)), counting),
              testing::ElementsAre(2, 8));
  EXPECT_THAT(Result(Create(Problem(DType::kFp32, {1, 1, 2}, {1, 1, 3},
                                    {.stride = {2}, .transposed = true})),
                     counting),
              testing::ElementsAre(1, 2, 5, 4, 6));
}

TEST_F(Contract, ABiasGradientIsNotSummedInBf16) {
  ConvProblem problem =
      WithPass(Problem(DType::kBf16, {1, 1, 80, 80}, {2, 1, 3, 3}, {.stride = {2}, .padding = {1}}),
               ConvProblem::WEIGHT_GRADIENT);
  problem.mutable_bias();
  EXPECT_THAT(Result(Create(problem), Ones), testing::ElementsAre(1600, 1600));
}

TEST_F(Contract, NoInt32BiasMakesASumWrap) {
  constexpr double kMost = 0x1p31 - 1;
  // Odd channels have negative weights. The first 64 have ordinary biases.
  const auto sign = [](int64_t channel) { return channel % 2 == 0 ? 1.0 : -1.0; };
  const auto bias = [&](int64_t channel) {
    return sign(channel / 2) * (channel < 64 ? 1000 : kMost - 3);
  };
  const Values values = [&](int operand, const Dims& at) {
    return operand == 0 ? 255 : operand == 1 ? 127 * sign(at[0]) : bias(at[0]);
  };
  for (const int64_t groups : {1, 96}) {
    for (const DType dtype : {DType::kInt32, DType::kFp32, DType::kInt8}) {
      ConvProblem problem = Must(
          MakeConvProblem(TensorView::ChannelsLast(nullptr, DType::kUint8, {1, 96, 18, 18}),
                          TensorView::ChannelsLast(nullptr, DType::kInt8, {96, 96 / groups, 3, 3}),
                          nullptr, {.groups = groups}));
      *problem.mutable_bias() = SpecOf(TensorView::ChannelsFirst(nullptr, DType::kInt32, {96}));
      SetResult(TensorView::ChannelsLast(nullptr, dtype, {1, 96, 16, 16}), problem);
      const double scale = dtype == DType::kInt8 ? 0x1p-25 : 1;
      if (scale != 1) problem.mutable_epilogue()->set_scale(static_cast<float>(scale));
      const std::vector<double> result = Result(Create(problem), values);
      for (int64_t i = 0; i < std::ssize(result); ++i) {
        const int64_t channel = i / 256;
        const int64_t terms = 9 * 96 / groups;
        const double sum = static_cast<double>(terms) * 255 * 127 * sign(channel) + bias(channel);
        ASSERT_NEAR(
            result[i],
            dtype == DType::kInt32 ? std::clamp(sum, -kMost - 1, kMost) : std::round(scale * sum),
            dtype == DType::kFp32 ? 0x1p-22 * std::abs(sum) : 0)
            << Name(dtype) << ", groups " << groups << ", channel " << channel;
      }
    }
  }
}

TEST_F(Contract, AnEmptyBatchHasAZeroWeightGradient) {
  const ConvProblem problem = Problem(DType::kFp32, {0, 3, 100, 50}, {16, 3, 3, 3});
  EXPECT_THAT(Result(Create(problem), Ones), testing::IsEmpty());
  EXPECT_EQ(Result(Create(WithPass(problem, ConvProblem::WEIGHT_GRADIENT)), Ones),
            std::vector<double>(432));
}

TEST_F(Contract, OneNanReachesOnlyItsOwnOutputs) {
  const Values values = [](int operand, const Dims& at) {
    return operand == 0 && at == Dims{2, 77, 13, 9} ? std::nan("") : Noise(operand, at);
  };
  const auto nans = [&](DType dtype, int64_t groups) {
    const Operator op = Create(Problem(dtype, {4, 128, 28, 28}, {128, 128 / groups, 3, 3},
                                       {.padding = {1}, .groups = groups}));
    return std::ranges::count_if(Result(op, values),
                                 [](double value) { return std::isnan(value); });
  };
  EXPECT_EQ(nans(DType::kFp32, 1), 1152);
  EXPECT_EQ(nans(DType::kBf16, 1), 1152);
  EXPECT_EQ(nans(DType::kBf16, 32), 36);
}

TEST_F(Contract, BatchInvariantSamplesKeepTheirBits) {
  for (DType dtype : {DType::kFp32, DType::kBf16}) {
    const auto run = [&](int64_t batch) {
      return Result(
          Create(Problem(dtype, {batch, 128, 64, 64}, {128, 128, 3, 3}, {.batch_invariant = true})),
          Noise);
    };
    const std::vector<double> alone = run(1);
    EXPECT_TRUE(std::ranges::equal(alone, absl::MakeConstSpan(run(3)).first(alone.size())));
  }
}

TEST_F(Contract, TheThreadCountChangesNoBit) {
  if (!on_cpu()) GTEST_SKIP() << "only a CPU has threads";
  for (const ConvProblem& layer :
       {Problem(DType::kFp32, {5, 150, 40, 41}, {70, 150, 3, 3}),
        Problem(DType::kFp32, {1, 256, 7, 7}, {256, 256, 3, 3}),
        Problem(DType::kFp32, {2, 40, 30, 30}, {48, 40, 3, 3}, {.stride = {2}}),
        Problem(DType::kFp32, {3, 72, 40, 41}, {72, 1, 5, 5}, {.groups = 72})}) {
    for (auto pass :
         {ConvProblem::FORWARD, ConvProblem::DATA_GRADIENT, ConvProblem::WEIGHT_GRADIENT}) {
      const auto run = [&](int threads) {
        DeviceDescription description = device().description();
        description.mutable_cpu()->set_threads(threads);
        const Plan plan = Must(registry_.MakePlan("conv", WithPass(layer, pass), description));
        return Result(Must(Operator::Create(plan)), Noise);
      };
      const std::vector<double> single = run(1);
      EXPECT_TRUE(single == run(2));
      EXPECT_TRUE(single == run(61));
    }
  }
}

TEST_F(Contract, AForkedChildCanStillRun) {
  if (!on_cpu()) GTEST_SKIP() << "a GPU's driver does not survive a fork";
  const Operator op = Create(Problem(DType::kFp32, {2, 64, 40, 40}, {64, 64, 3, 3}));
  const std::vector<double> parents = Result(op, Noise);
  EXPECT_EXIT(_exit(Result(op, Noise) == parents ? 0 : 1), testing::ExitedWithCode(0), "");
}

TEST_F(Contract, ADirectSumKeepsALargeValueFromItsNeighbours) {
  const Values values = [](int operand, const Dims& at) {
    return operand == 0 && at == Dims{0, 5, 0, 0} ? 1e12 : 1;
  };
  const Operator op =
      Create(Problem(DType::kFp32, {1, 64, 34, 34}, {64, 64, 3, 3}, {.direct_sum = true}));
  EXPECT_EQ(std::ranges::count(Result(op, values), 576), 64 * (32 * 32 - 1));
}

TEST_F(Contract, AResultThatReadsOnlyZerosOrFaintValuesHasNoNoise) {
  if (!on_cpu()) GTEST_SKIP() << "only a CPU transforms its input";
  const Values masked = [](int operand, const Dims& at) {
    const int64_t width = at[at.size() - 1];
    const bool hole = operand == 0 && (at[2] + 3) % 13 < 9 && width % 19 > 7;
    const bool faint = (at[2] * 7 + width + at[1] * 30) % 960 == 0;
    return Noise(operand, at) * (!hole ? 1 : faint ? 1e-12 : 0);
  };
  const Dims image = {2, 40, 34, 71};
  for (ConvProblem problem : {
           Problem(DType::kFp32, image, {60, 40, 3, 3}),
           Problem(DType::kBf16, image, {34, 20, 3, 3},
                   {.padding = {2}, .dilation = {2}, .groups = 2}),
           Problem(DType::kFp32, image, {32, 40, 5, 5}, {.stride = {2}, .padding = {2}}),
           Problem(DType::kFp32, image, {40, 16, 4, 4}, {.stride = {2}, .transposed = true}),
           Problem(DType::kFp32, {1, 32, 14, 10, 38}, {32, 32, 3, 3, 3}, {.padding = {1}}),
       }) {
    SCOPED_TRACE(ToText(problem));
    const std::vector<double> found = Result(Create(problem, {.allow = {"cpu_winograd"}}), masked);
    problem.set_direct_sum(true);
    const std::vector<double> direct = Result(Create(problem), masked);
    EXPECT_GT(std::ranges::count(direct, 0), 1000);
    int64_t faint = 0;
    for (const auto [value, expected] : std::views::zip(found, direct)) {
      if (std::abs(expected) > 1e-10) continue;
      ASSERT_NEAR(value, expected, expected == 0 ? 0 : 1e-16 + std::abs(expected) / 100);
      faint += expected == 0 ? 0 : 1;
    }
    EXPECT_GT(faint, 1000);
  }
}

TEST_F(Contract, ASumThatOverflowsOnlyInATransformIsFinite) {
  if (!on_cpu()) GTEST_SKIP() << "only a CPU transforms its input";
  const Values values = [](int operand, const Dims& at) {
    return operand == 0 ? (at[3] % 4 < 2 ? 0x1p127 : -0x1p127) : at[2] + at[3] == 0 ? 0x1p-10 : 0;
  };
  const Operator op = Create(Problem(DType::kFp32, {1, 64, 34, 34}, {64, 64, 3, 3}));
  EXPECT_THAT(Result(op, values), testing::Each(testing::ResultOf(
                                      [](double value) { return std::abs(value) * 0x1p-123; },
                                      testing::DoubleNear(1, 1e-5))));
}

TEST_F(Contract, AResultThatOverflowsTheCachesIsRight) {
  if (!on_cpu()) GTEST_SKIP() << "only a CPU stores around its caches";
  ExpectAccurate(Problem(DType::kFp32, {1, 3, 520, 520}, {32, 3, 3, 3}));
  ExpectAccurate(Problem(DType::kFp32, {1, 32, 520, 520}, {32, 32, 3, 3}));
  ExpectAccurate(Problem(DType::kFp32, {1, 32, 520, 520}, {32, 1, 3, 3}, {.groups = 32}));
}

TEST_F(Contract, LongSumsStayAccurate) {
  for (DType dtype : {DType::kFp32, DType::kFp16, DType::kBf16}) {
    ExpectAccurate(Problem(dtype, {1, 7280, 6, 6}, {16, 7280, 3, 3}));
    ExpectAccurate(Problem(dtype, {1, 19200, 4, 4, 4}, {16, 19200, 3, 3, 3}));
    ExpectAccurate(
        WithPass(Problem(dtype, {2, 2, 1200, 1200}, {4, 2, 3, 3}), ConvProblem::WEIGHT_GRADIENT));
  }
}

TEST_F(Contract, ATightWorkspaceChangesNoExactResult) {
  if (on_cpu()) GTEST_SKIP() << "only the GPU copies its source";
  const Values integers = [](int operand, const Dims& at) {
    return std::round(2 * Noise(operand, at));
  };
  // These copy their channels-first source in windows: of samples, planes, rows and columns.
  for (const Dims& input : {Dims{9, 32, 1, 70, 70}, Dims{2, 32, 30, 40, 40},
                            Dims{1, 32, 4, 300, 80}, Dims{1, 32, 3, 3, 30000}}) {
    for (bool transposed : {false, true}) {
      const ConvArguments arguments{
          .stride = {1, 2, 1}, .padding = {1}, .dilation = {1, 1, 2}, .transposed = transposed};
      const ConvProblem problem = Must(MakeConvProblem(
          TensorView::ChannelsFirst(nullptr, DType::kBf16, input),
          TensorView::ChannelsFirst(nullptr, DType::kBf16, {32, 32, 3, 3, 3}), nullptr, arguments));
      const Operator tight = Create(problem, {.allow = {"cuda_halo"}, .workspace_limit = 1500000});
      EXPECT_TRUE(Result(tight, integers) ==
                  Result(Create(problem, {.allow = {"cuda_gather"}}), integers))
          << ToText(tight.plan());
    }
  }
}

TEST_F(Contract, AnUnrolledCopyIsRightInWindows) {
  if (on_cpu()) GTEST_SKIP() << "only the GPU copies its source";
  const ConvProblem patches =
      Problem(DType::kBf16, {3, 3, 900, 700}, {32, 3, 14, 14}, {.stride = {14}, .padding = {5}});
  ExpectAccurate(patches, {.allow = {"cuda_halo"}, .workspace_limit = 1500000});
}

TEST_F(Contract, RunningOutOfMemoryLeavesTheDeviceUsable) {
  EXPECT_THAT(device().Allocate(int64_t{1} << 50), FailsWith("out of memory"));
  ExpectAccurate(Problem(DType::kFp32, {1, 8, 9, 9}, {8, 8, 3, 3}));
}

TEST_F(Contract, OffsetsPast32BitsAreRight) {
  if (on_cpu()) GTEST_SKIP() << "it takes 18 GB";
  // The last three have a tensor past 2^32 elements.
  ExpectAccurate(Problem(DType::kBf16, {1, 16, 140, 1000, 1000}, {16, 16, 1, 3, 3}));
  const ConvProblem thin =
      Problem(DType::kBf16, {1, 3, 24, 1008, 1792}, {128, 3, 3, 3, 3}, {.padding = {1}});
  ExpectAccurate(thin);
  ExpectAccurate(thin, {.allow = {"cuda_gather"}});
  ExpectAccurate(WithPass(thin, ConvProblem::DATA_GRADIENT));
}

}  // namespace
}  // namespace haloconv
