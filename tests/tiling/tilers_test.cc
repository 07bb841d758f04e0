#include "tiling/cpu/tilers.h"

#include <algorithm>

#include "tests/support.h"
#include "tiling/cuda/gradient/tilers.h"
#include "tiling/cuda/tilers.h"
#include "tiling/shape_rules.h"
#include "tools/conformance/draw.h"

namespace haloconv {
namespace {

DeviceDescription Cpu(int lanes, int registers, int threads) {
  return FromText<DeviceDescription>(absl::StrCat(
      "kind: 'cpu' cpu { instruction_set: 'AVX3_ZEN4' l2_bytes: 1048576 lanes: ", lanes,
      " vector_registers: ", registers, " threads: ", threads, "}"));
}

absl::Status Validate(const Tiler& tiler, const LoweredConv& conv, const DeviceDescription& device,
                      const ConvTiling& proto) {
  HALOCONV_ASSIGN_OR_RETURN(const Tiling tiling, FromProto(proto, tiler.fields));
  return tiler.validate(conv, device, tiling);
}

Candidate Best(const Tiler& tiler, const TilerQuery& query) {
  return std::ranges::min(tiler.enumerate(query), {}, &Candidate::microseconds);
}

// Calls visit(conv) on small and on huge problems that the tiler supports.
template <class Visit>
void ForEachProblem(const Tiler& tiler, const DeviceDescription& device, Visit visit) {
  Random random(7);
  const bool fusions = device.has_cuda();
  for (int taken = 0; taken < 300;) {
    ConvProblem problem = DrawProblem(random, 1e11, {.fusions = fusions, .tf32 = true});
    problem.set_batch(std::max<int64_t>(problem.batch(), 1) * random.Among({1, 1, 64}));
    auto& last = *problem.mutable_axes()->rbegin();
    last.set_size(last.size() * random.Among({1, 1, 1, 40, 10000}));
    SCOPED_TRACE(ToText(problem));
    const absl::StatusOr<ConvShape> shape = Resolve(problem);
    // Growing it may pass a limit.
    if (!shape.ok()) continue;
    const LoweredConv conv = Lower(*shape);
    if (!tiler.supports(conv, device).ok()) continue;
    ++taken;
    visit(conv);
    if (testing::Test::HasFailure()) return;
  }
}

struct Case {
  const char* name;
  const Tiler* tiler;
  DeviceDescription device;
  bool takes_everything;
};

class TilerTest : public testing::TestWithParam<Case> {};

TEST_P(TilerTest, ProposesOnlyValidTilingsAndPrunesNoWinner) {
  const auto& [name, tiler, device, takes_everything] = GetParam();
  ForEachProblem(*tiler, device, [&](const LoweredConv& conv) {
    const std::vector<Candidate> all = tiler->enumerate({conv, device, false, true});
    ASSERT_TRUE(!all.empty() || !takes_everything);
    for (const Candidate& candidate : all) {
      const ConvTiling proto = ToProto(candidate.tiling);
      ASSERT_EQ(Validate(*tiler, conv, device, proto), absl::OkStatus()) << ToText(proto);
      ASSERT_GT(candidate.microseconds, 0);
    }
    if (all.empty()) return;
    const Candidate best = Best(*tiler, {conv, device});
    EXPECT_EQ(best.microseconds, std::ranges::min(all, {}, &Candidate::microseconds).microseconds);
    EXPECT_LE(tiler->footprint(conv, best.tiling).prepacked_workspace_bytes,
              kDefaultWorkspaceLimit);
  });
}

INSTANTIATE_TEST_SUITE_P(
    All, TilerTest,
    testing::Values(
        Case{"halo", &cuda::kHaloTiler, H100(), false},
        Case{"thin", &cuda::kThinTiler, H100(), false},
        Case{"banded", &cuda::kBandedTiler, H100(), false},
        Case{"depthwise", &cuda::kDepthwiseTiler, H100(), false},
        Case{"depthwise_3x3", &cuda::kDepthwise3x3Tiler, H100(), false},
        Case{"depthwise_gradient", &cuda::kDepthwiseGradientTiler, H100(), false},
        Case{"gather", &cuda::kGatherTiler, H100(), true},
        Case{"gather_gradient", &cuda::kGatherWeightGradientTiler, H100(), true},
        Case{"direct_wide", &cpu::kDirectTiler, Cpu(16, 32, 256), true},
        Case{"direct_narrow", &cpu::kDirectTiler, Cpu(4, 16, 1), true},
        Case{"direct_pairs", &cpu::kDirectPairsTiler, Cpu(16, 32, 4), false},
        Case{"winograd_wide", &cpu::kWinogradTiler, Cpu(16, 32, 64), false},
        Case{"winograd_narrow", &cpu::kWinogradTiler, Cpu(8, 16, 1), false},
        Case{"sliding", &cpu::kSlidingTiler, Cpu(16, 32, 8), false},
        Case{"sliding_gradient", &cpu::kSlidingWeightGradientTiler, Cpu(8, 16, 3), false},
        Case{"winograd_gradient", &cpu::kWinogradWeightGradientTiler, Cpu(16, 32, 5), false},
        Case{"cpu_gradient", &cpu::kWeightGradientTiler, Cpu(8, 16, 12), true}),
    [](const auto& info) { return info.param.name; });

TEST(HaloTiler, TakesDenseLayersOfAnyImageAndFilterSize) {
  for (const auto& [input, weight] : {std::pair<Dims, Dims>{{1, 8, 1, 1}, {1, 8, 1, 1}},
                                      {{3, 24, 13, 1001}, {40, 24, 5, 3}},
                                      {{1, 64, 200, 200}, {64, 64, 31, 31}},
                                      {{1, 16, 300, 300}, {16, 16, 127, 127}},
                                      {{1, 32, 20, 20, 20}, {32, 32, 9, 9, 9}},
                                      {{1, 16, 100, 4, 4}, {16, 16, 75, 1, 1}},
                                      {{2, 16, 50000}, {16, 16, 1024}},
                                      {{1, 128, 40000, 40000}, {128, 128, 3, 3}}}) {
    const LoweredConv conv = Lower(Must(Resolve(Problem(DType::kBf16, input, weight))));
    EXPECT_EQ(cuda::kHaloTiler.supports(conv, H100()), absl::OkStatus());
    EXPECT_FALSE(cuda::kHaloTiler.enumerate({conv, H100()}).empty()) << absl::StrCat(weight);
  }
}

TEST(HaloTiler, NamesTheRuleThatAnEditBreaks) {
  const LoweredConv conv =
      Lower(Must(Resolve(Problem(DType::kBf16, {2, 64, 64, 64}, {128, 64, 3, 3}))));
  const auto with = [&](std::string_view edit) {
    auto tiling = FromText<ConvTiling>(R"(
        work { batch: 1 pixels { depth: 1 height: 16 width: 16 } workers: 132 }
        registers { rows: 64 columns: 64 warpgroups: 4 pixel_order: PATCHES }
        staged { channels: 64 taps { depth: 1 height: 3 width: 3 } }
        stages { input: 2 } resident_weights: true)");
    tiling.MergeFrom(FromText<ConvTiling>(edit));
    return Validate(cuda::kHaloTiler, conv, H100(), tiling);
  };
  EXPECT_EQ(with(""), absl::OkStatus());
  EXPECT_THAT(with("stages { input: 9 }"), FailsWith("bytes of shared memory"));
  EXPECT_THAT(with("stages { input: -1 }"), FailsWith("stages.input must be from 1"));
  EXPECT_THAT(with("stages { weights: 2 }"), FailsWith("either resident_weights"));
  EXPECT_THAT(with("registers { columns: 56 }"), FailsWith("must be one of"));
  EXPECT_THAT(with("registers { folded_axis: DEPTH }"), FailsWith("a folded axis needs 3 taps"));
  EXPECT_THAT(with("work { pixels { height: 17 } }"), FailsWith("must fit the 256 rows"));
  EXPECT_THAT(with("work { pixels { width: 12 } }"), FailsWith("multiple of 8"));
  EXPECT_THAT(with("work { workers: 131 }"), FailsWith("multiple of the 2 tiles"));
  EXPECT_THAT(with("staged { channels: 48 }"), FailsWith("16, 32 or 64"));
  EXPECT_THAT(with("merged_groups: 2"), FailsWith("divide the groups"));
  EXPECT_THAT(with("staged { slabs: 2 }"),
              FailsWith("staged.slabs is set, but this kernel does not"));
}

TEST(WinogradTiler, NamesTheRuleThatAnEditBreaks) {
  const LoweredConv conv =
      Lower(Must(Resolve(Problem(DType::kFp32, {1, 64, 20, 20, 20}, {64, 64, 3, 3, 3}))));
  const auto with = [&](std::string_view edit) {
    auto tiling = FromText<ConvTiling>(R"(
        work { batch: 1 pixels { depth: 4 height: 8 width: 20 } channels: 64 workers: 1 }
        registers { rows: 6 columns: 64 }
        staged { channels: 64 taps { depth: 3 height: 3 width: 3 } }
        transform_tile { depth: 2 height: 4 width: 4 })");
    tiling.MergeFrom(FromText<ConvTiling>(edit));
    return Validate(cpu::kWinogradTiler, conv, Cpu(16, 32, 1), tiling);
  };
  EXPECT_EQ(with(""), absl::OkStatus());
  EXPECT_THAT(with("transform_tile { depth: 4 }"), FailsWith("accuracy contract"));
  EXPECT_THAT(with("staged { channels: 128 }"), FailsWith("accuracy contract"));
  EXPECT_THAT(with("transform_tile { depth: 3 }"), FailsWith("add up to 5 or 7"));
  EXPECT_THAT(with("work { pixels { width: 18 } }"), FailsWith("multiple of transform_tile"));
  EXPECT_THAT(with("work { batch: 4000 }"), FailsWith("at most 1 GiB"));
}

}  // namespace
}  // namespace haloconv
