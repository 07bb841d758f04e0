// What the shared property test is too small to show of the tuned CUDA weight gradients.

#include <cmath>
#include <limits>
#include <string_view>
#include <vector>

#include "platform/element.h"
#include "proto/conv_tiling.pb.h"
#include "tests/conformance/on_device.h"
#include "tiling/shape_rules.h"
#include "tools/conformance/trial.h"
#include "tools/workload.h"

namespace haloconv {
namespace {

constexpr const char* kKernel = "cuda_halo_weight_gradient";

ConvProblem Gradient(ConvProblem problem, DType stored) {
  problem.set_pass(ConvProblem::WEIGHT_GRADIENT);
  problem.mutable_bias();
  if (stored == DType::kFp32) problem.mutable_weight()->set_dtype(FP32);
  return problem;
}

ConvProblem ChannelsFirstGradient(const Dims& input, const Dims& weight,
                                  const ConvArguments& arguments, DType dtype = DType::kBf16) {
  ConvProblem problem =
      Must(MakeConvProblem(TensorView::ChannelsFirst(nullptr, dtype, input),
                           TensorView::ChannelsFirst(nullptr, dtype, weight), nullptr, arguments));
  const Dims strides = ChannelsFirstStrides(Must(ResultShape(problem)));
  problem.mutable_output()->mutable_strides()->Assign(strides.begin(), strides.end());
  return Gradient(problem, DType::kFp32);
}

class WeightGradient : public OnDevice {
 protected:
  void SetUp() override {
    OnDevice::SetUp();
    if (IsSkipped()) return;
    if (device().description().cuda().compute_capability() != 90) GTEST_SKIP() << "needs Hopper";
  }

  // The same plan with the fields that `edit` sets.
  static Operator Edited(const Operator& op, std::string_view edit) {
    Plan plan = op.plan();
    ConvTiling tiling;
    EXPECT_TRUE(plan.tiling().UnpackTo(&tiling));
    tiling.MergeFrom(FromText<ConvTiling>(edit));
    plan.mutable_tiling()->PackFrom(tiling);
    return Must(Operator::Create(plan));
  }

  // The weight gradient in logical order, when fill(operand, tensor) gives the inputs.
  template <class Fill>
  std::vector<double> Weights(const Operator& op, Fill fill) const {
    const Tensors tensors = Must(CreateTensors(device(), op.operands(), 0));
    for (int i = 0; i < 2; ++i) {
      fill(i, tensors[i]);
      Must(tensors[i].Upload());
    }
    const Buffer workspace = Must(device().Allocate(op.workspace_bytes()));
    Must(op.Run(DeviceViews(tensors), {.workspace = {workspace.get(), op.workspace_bytes()}}));
    Must(tensors[2].Download());
    const TensorView& view = tensors[2].host();
    std::vector<double> weights;
    ForEachIndex(view.shape, [&](const Dims& at) {
      weights.push_back(LoadElement(view.dtype, view.data, at.Dot(view.strides)));
    });
    return weights;
  }
};

TEST_F(WeightGradient, SumsOverMillionsOfPixelsStayAccurate) {
  for (DType dtype : {DType::kBf16, DType::kFp16}) {
    for (DType stored : {dtype, DType::kFp32}) {
      for (const ConvProblem& layer :
           {Problem(dtype, {2, 16, 1100, 1000}, {16, 16, 3, 3}, {.padding = {1}}),
            Problem(dtype, {1, 16, 130, 130, 130}, {16, 1, 3, 3, 3}, {.groups = 16})}) {
        const Operator op = Create(Gradient(layer, stored), {.allow = {kKernel}});
        const Workload workload = Must(Workload::Create(op, false, 1));
        EXPECT_EQ(workload.Check(op).status(), absl::OkStatus()) << ToText(op.plan());
        // One block then takes every pixel.
        const Operator unsplit = Edited(op, "work { reduction_splits: 1 }");
        EXPECT_EQ(workload.Check(unsplit).status(), absl::OkStatus()) << ToText(unsplit.plan());
      }
    }
  }
}

TEST_F(WeightGradient, CutStagesStayAccurateWhenOneBlockTakesMillionsOfPixels) {
  const ConvProblem problem = Gradient(
      Problem(DType::kFp32, {2, 16, 1100, 1000}, {16, 16, 3, 3}, {.padding = {1}}), DType::kFp32);
  const Operator op = Edited(Create(problem, {.allow = {kKernel}}), "work { reduction_splits: 1 }");
  EXPECT_THAT(ToText(op.plan()), testing::HasSubstr("cuts_stages"));
  EXPECT_EQ(Must(Workload::Create(op, false, 1)).Check(op).status(), absl::OkStatus());
}

TEST_F(WeightGradient, DepthwiseFp32KeepsTheContractOnLongColumnsAndWideFilters) {
  Random random(6);
  for (const ConvProblem& problem :
       {ChannelsFirstGradient({2, 2, 1100, 1000}, {2, 1, 3, 3}, {.groups = 2}, DType::kFp32),
        ChannelsFirstGradient({70, 3, 300}, {3, 1, 4}, {.groups = 3}, DType::kFp32),
        Gradient(Problem(DType::kFp32, {2, 37, 150, 20}, {37, 1, 9, 11},
                         {.stride = {2}, .padding = {4}, .groups = 37}),
                 DType::kFp32)}) {
    const Operator op = Create(problem, {.allow = {"cuda_depthwise_weight_gradient"}});
    for (Data data : {Data::kRandom, Data::kNonFinite}) {
      EXPECT_EQ(Must(Trial::Create(op, Must(Resolve(problem)), data, random)).RunWhole(op),
                absl::OkStatus())
          << ToText(op.plan());
    }
  }
}

TEST_F(WeightGradient, IsRightInWindowsOfATightWorkspace) {
  constexpr int64_t kLimit = 1500000;
  Random random(3);
  // Windows of samples, planes, rows and columns; and of an unrolled copy.
  for (const ConvProblem& problem :
       {ChannelsFirstGradient({9, 8, 80, 80}, {3, 8, 3, 3}, {.padding = {1}}),
        ChannelsFirstGradient({1, 8, 60, 32, 32}, {2, 8, 3, 1, 3}, {.padding = {1}}),
        ChannelsFirstGradient({1, 8, 3, 300, 80}, {2, 8, 3, 3, 1},
                              {.stride = {1, 2, 1}, .padding = {1}}),
        ChannelsFirstGradient({1, 8, 2, 40000}, {2, 8, 3, 3}, {.padding = {1}}),
        ChannelsFirstGradient({1, 3, 500, 400}, {4, 3, 5, 5}, {.stride = {2}, .padding = {1}})}) {
    const Operator op = Create(problem, {.allow = {kKernel}, .workspace_limit = kLimit});
    EXPECT_LE(op.workspace_bytes(), kLimit);
    EXPECT_GT(Create(problem, {.allow = {kKernel}}).workspace_bytes(), kLimit);
    for (Data data : {Data::kIntegers, Data::kNonFinite}) {
      EXPECT_EQ(Must(Trial::Create(op, Must(Resolve(problem)), data, random)).RunWhole(op),
                absl::OkStatus())
          << ToText(op.plan());
    }
  }
}

TEST_F(WeightGradient, ReadsAPointwiseLayerChannelsFirst) {
  Random random(5);
  for (const ConvProblem& problem :
       {ChannelsFirstGradient({3, 72, 24, 40}, {200, 72, 1, 1}, {}),
        ChannelsFirstGradient({5, 130, 28, 28}, {37, 130, 1, 1}, {}, DType::kFp16),
        ChannelsFirstGradient({2, 19, 5, 6, 16}, {400, 19, 1, 1, 1}, {}),
        ChannelsFirstGradient({3, 130, 14, 18}, {37, 130, 1, 1}, {}, DType::kFp32),
        ChannelsFirstGradient({1, 96, 9000}, {48, 16, 1}, {.groups = 6}),
        ChannelsFirstGradient({4, 24, 30, 16}, {8, 24, 1, 1}, {.stride = {2, 1}})}) {
    const Explanation all = Must(registry_.Explain("conv", problem, device().description(),
                                                   {.allow = {kKernel}}, Candidates::kAll));
    const Operator best = Must(Operator::Create(all.proposals.at(0).plan));
    EXPECT_THAT(ToText(best.plan()), testing::Not(testing::HasSubstr("source_copy_mib")));
    for (Data data : {Data::kIntegers, Data::kNonFinite}) {
      Trial trial = Must(Trial::Create(best, Must(Resolve(problem)), data, random));
      for (const Proposal& proposal : all.proposals) {
        const Operator op = Must(Operator::Create(proposal.plan));
        EXPECT_EQ(trial.RunWhole(op), absl::OkStatus()) << ToText(op.plan());
        EXPECT_EQ(trial.RunInWindows(op, random), absl::OkStatus()) << ToText(op.plan());
      }
    }
  }
}

TEST_F(WeightGradient, CutsFp32InStagesWithEveryCandidate) {
  constexpr DType kFp32 = DType::kFp32;
  Random random(7);
  for (ConvProblem problem :
       {Gradient(Problem(kFp32, {2, 64, 19, 21}, {64, 64, 3, 3}, {.padding = {1}}), kFp32),
        Gradient(Problem(kFp32, {3, 136, 9, 30}, {200, 136, 1, 1}), kFp32),
        Gradient(Problem(kFp32, {1, 44, 7, 9, 12}, {12, 44, 3, 3, 3}, {.padding = {1}}), kFp32),
        Gradient(Problem(kFp32, {2, 48, 20, 20}, {96, 8, 3, 3}, {.stride = {2}, .groups = 6}),
                 kFp32),
        ChannelsFirstGradient({3, 72, 14, 14}, {200, 72, 1, 1}, {}, kFp32),
        ChannelsFirstGradient({2, 3, 40, 50}, {32, 3, 5, 5}, {.stride = {2}}, kFp32)}) {
    for (const bool tf32 : {false, true}) {
      problem.set_allow_tf32(tf32);
      std::vector<Operator> cutting;
      for (const Proposal& proposal :
           Must(registry_.Explain("conv", problem, device().description(), {.allow = {kKernel}},
                                  Candidates::kAll))
               .proposals) {
        if (ToText(proposal.plan).contains("cuts_stages"))
          cutting.push_back(Must(Operator::Create(proposal.plan)));
      }
      ASSERT_FALSE(cutting.empty());
      cutting.push_back(Edited(cutting.front(), "work { workers: 1 reduction_splits: 1 }"));
      for (Data data : {Data::kRandom, Data::kNonFinite}) {
        Trial trial = Must(Trial::Create(cutting.front(), Must(Resolve(problem)), data, random));
        for (const Operator& op : cutting)
          EXPECT_EQ(trial.RunWhole(op), absl::OkStatus()) << ToText(op.plan());
      }
    }
  }
}

// The last pixel of the input meets the zeros past the output's end, whatever the tiling.
TEST_F(WeightGradient, ANanInACornerReachesOnlyTheTapsThatReadIt) {
  const auto fill = [](int operand, const MirroredTensor& tensor) {
    const TensorView& view = tensor.host();
    ForEachIndex(view.shape, [&](const Dims& at) {
      const bool corner = operand == 0 && at == Dims{2, 5, 36, 44};
      StoreElement(view.dtype, view.data, at.Dot(view.strides),
                   corner ? std::numeric_limits<double>::quiet_NaN() : 1);
    });
  };
  const ConvProblem problem =
      Gradient(Problem(DType::kBf16, {3, 32, 37, 45}, {24, 32, 3, 3}), DType::kFp32);
  std::vector<testing::Matcher<double>> expected;
  ForEachIndex({24, 32, 3, 3}, [&](const Dims& at) {
    const bool reads_it = at[1] == 5 && at[2] == 2 && at[3] == 2;
    expected.push_back(reads_it ? testing::Matcher<double>(testing::IsNan()) : 3.0 * 35 * 43);
  });
  const Explanation all = Must(registry_.Explain("conv", problem, device().description(),
                                                 {.allow = {kKernel}}, Candidates::kAll));
  ASSERT_FALSE(all.proposals.empty());
  for (const Proposal& proposal : all.proposals) {
    const Operator op = Must(Operator::Create(proposal.plan));
    // The edit gives one block several items, and each of those several segments.
    for (const Operator& each : {op, Edited(op, "work { workers: 1 reduction_splits: 1 }")}) {
      EXPECT_THAT(Weights(each, fill), testing::ElementsAreArray(expected)) << ToText(each.plan());
    }
  }
}

// Its partial sums are many enough for the merge to discard them from the cache.
TEST_F(WeightGradient, HasTheSameBitsOnEveryRun) {
  const auto fill = [](int operand, const MirroredTensor& tensor) {
    Random random(operand);
    FillWithNoise(tensor.bytes(), DType::kBf16, 1, random);
  };
  const Operator op =
      Create(Gradient(Problem(DType::kBf16, {16, 64, 56, 56}, {64, 64, 3, 3}), DType::kFp32),
             {.allow = {kKernel}});
  EXPECT_EQ(Must(Workload::Create(op, false, 1)).Check(op).status(), absl::OkStatus());
  const std::vector<double> first = Weights(op, fill);
  for (int run = 0; run < 3; ++run) EXPECT_TRUE(Weights(op, fill) == first);
}

// Its first items fill the device and store the gradient themselves, and the rest are split.
TEST_F(WeightGradient, ALargeFilterIsRightWhereWholeAndSplitItemsMeet) {
  const ConvProblem problem =
      Gradient(Problem(DType::kBf16, {1, 328, 6, 6}, {1000, 328, 3, 3}), DType::kBf16);
  const Operator op =
      Edited(Create(problem, {.allow = {kKernel}}), "work { workers: 47 reduction_splits: 2 }");
  EXPECT_GT(op.workspace_bytes(), 0);
  EXPECT_LT(op.workspace_bytes(), 4 * 1000 * 328 * 9);
  Random random(4);
  EXPECT_EQ(Must(Trial::Create(op, Must(Resolve(problem)), Data::kIntegers, random)).RunWhole(op),
            absl::OkStatus());
}

}  // namespace
}  // namespace haloconv
