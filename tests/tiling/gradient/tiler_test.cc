#include <algorithm>
#include <stdexcept>
#include <string_view>
#include <utility>
#include <vector>

#include "tests/support.h"
#include "tiling/cuda/gradient/rules.h"
#include "tiling/cuda/gradient/tilers.h"
#include "tiling/shape_rules.h"
#include "tools/conformance/draw.h"

namespace haloconv {
namespace {

const Tiler& kTiler = cuda::kHaloGradientTiler;

LoweredConv Gradient(ConvProblem problem) {
  problem.set_pass(ConvProblem::WEIGHT_GRADIENT);
  return Lower(Must(Resolve(problem)));
}

LoweredConv Gradient(const Dims& input, const Dims& weight, const ConvArguments& arguments = {}) {
  return Gradient(Problem(DType::kBf16, input, weight, arguments));
}

LoweredConv ChannelsFirst(const Dims& input, const Dims& weight) {
  ConvProblem problem =
      Must(MakeConvProblem(TensorView::ChannelsFirst(nullptr, DType::kBf16, input),
                           TensorView::ChannelsFirst(nullptr, DType::kBf16, weight), nullptr));
  const Dims strides = ChannelsFirstStrides(Must(ResultShape(problem)));
  problem.mutable_output()->mutable_strides()->Assign(strides.begin(), strides.end());
  return Gradient(problem);
}

absl::Status Validate(const LoweredConv& conv, const ConvTiling& proto) {
  HALOCONV_ASSIGN_OR_RETURN(const Tiling tiling, FromProto(proto, kTiler.fields));
  return kTiler.validate(conv, H100(), tiling);
}

// Checks every proposal, and returns them.
std::vector<Candidate> Propose(const LoweredConv& conv, int64_t limit = kDefaultWorkspaceLimit) {
  std::vector<Candidate> all = kTiler.enumerate({conv, H100(), false, true, limit});
  for (const Candidate& candidate : all) {
    const ConvTiling proto = ToProto(candidate.tiling);
    EXPECT_EQ(Validate(conv, proto), absl::OkStatus()) << ToText(proto);
    EXPECT_LE(kTiler.footprint(conv, candidate.tiling).workspace_bytes, limit) << ToText(proto);
    EXPECT_GT(candidate.microseconds, 0);
  }
  return all;
}

Tiling Best(const LoweredConv& conv) {
  const std::vector<Candidate> all = Propose(conv);
  if (all.empty()) throw std::runtime_error("it proposed nothing");
  return std::ranges::min(all, {}, &Candidate::microseconds).tiling;
}

// Validates a plain tiling with the fields that `edit` sets.
absl::Status With(const LoweredConv& conv, std::string_view edit) {
  auto tiling = FromText<ConvTiling>(R"(
      work { batch: 1 pixels { depth: 1 height: 2 width: 8 } channels: 16 workers: 132
             reduction_splits: 1 }
      registers { columns: 16 }
      staged { channels: 16 taps { depth: 1 height: 1 width: 1 } slabs: 1 }
      stages { input: 2 })");
  tiling.MergeFrom(FromText<ConvTiling>(edit));
  return Validate(conv, tiling);
}

TEST(GradientTiler, TakesEveryDrawnProblemWithinTheWorkspaceLimit) {
  Random random(7);
  for (int taken = 0; taken < 400 && !HasFailure();) {
    ConvProblem problem = DrawProblem(random, 1e11);
    problem.set_batch(std::max<int64_t>(problem.batch(), 1) * random.Among({1, 1, 64}));
    auto& last = *problem.mutable_axes()->rbegin();
    last.set_size(last.size() * random.Among({1, 1, 1, 40, 10000}));
    SCOPED_TRACE(ToText(problem));
    const LoweredConv conv = Lower(Must(Resolve(problem)));
    if (!kTiler.supports(conv, H100()).ok()) continue;
    ++taken;
    EXPECT_FALSE(Propose(conv).empty());
    Propose(conv, random.Among({0, 1 << 20, 3000000, 20000000}));
  }
}

TEST(GradientTiler, TakesLayersOfAnyImageAndFilterSize) {
  for (const LoweredConv& conv :
       {Gradient({1, 8, 1, 1}, {1, 8, 1, 1}), Gradient({1, 16, 300, 300}, {16, 16, 127, 127}),
        Gradient({2, 16, 50000}, {16, 16, 9000}),
        Gradient({1, 32, 9000}, {32, 32, 3}, {.dilation = {4000}}),
        Gradient({1, 64, 900, 900}, {64, 1, 3, 3}, {.stride = {20}, .groups = 64}),
        Gradient({1, 128, 40000, 40000}, {128, 128, 3, 3}),
        Gradient({64, 8192, 14, 14}, {8192, 8192, 3, 3}),
        ChannelsFirst({1, 128, 40000, 40000}, {128, 128, 3, 3}),
        ChannelsFirst({8, 8192, 14, 14}, {8192, 8192, 3, 3})}) {
    EXPECT_EQ(kTiler.supports(conv, H100()), absl::OkStatus());
    EXPECT_FALSE(Propose(conv).empty()) << conv.in_channels << " " << conv.axes[2].kernel;
  }
}

TEST(GradientTiler, NeedsNoWorkspaceForChannelsLastTensors) {
  EXPECT_FALSE(Propose(Gradient({8, 64, 56, 56}, {64, 64, 3, 3}), 0).empty());
}

TEST(GradientTiler, ReadsPatchesWhereTheyLie) {
  const Tiling patches = Best(Gradient({32, 3, 224, 224}, {384, 3, 16, 16}, {.stride = {16}}));
  EXPECT_EQ(patches.unrolled_axes, 1);
  EXPECT_EQ(patches.source_copy_mib, 0);
}

TEST(GradientTiler, ReadsAlignedPlanesOfAPointwiseLayerWhereTheyLie) {
  const auto grid = [](int64_t side) {
    const LoweredConv conv = ChannelsFirst({64, 256, side, side}, {64, 256, 1, 1});
    const Tiling tiling = Best(conv);
    EXPECT_EQ(tiling.source_copy_mib == 0, side * side % 8 == 0);
    return kTiler.grid(conv, tiling);
  };
  EXPECT_EQ(grid(56), (Extent{1, 1, 8}));
  EXPECT_EQ(grid(28), (Extent{1, 28, 28}));
  EXPECT_EQ(grid(14), (Extent{1, 1, 1}));
}

TEST(GradientTiler, SaysWhyItDeclines) {
  const auto supports = [](const LoweredConv& conv) { return kTiler.supports(conv, H100()); };
  EXPECT_THAT(supports(Lower(Must(Resolve(Problem(DType::kBf16, {1, 8, 9}, {8, 8, 3}))))),
              FailsWith("only weight gradients"));
  EXPECT_THAT(supports(Gradient(Problem(DType::kFp64, {1, 8, 9}, {8, 8, 3}))), FailsWith("fp64"));
  EXPECT_THAT(kTiler.supports(Gradient({1, 8, 9}, {8, 8, 3}), *StoredDevice("a100")),
              FailsWith("compute capability 9.0"));
  EXPECT_EQ(supports(Gradient({1, 1 << 22, 9}, {8, 1 << 22, 4})), absl::OkStatus());
  EXPECT_THAT(supports(Gradient({1, 1 << 22, 9}, {8, 1 << 22, 5})), FailsWith("2^24 weights"));
  EXPECT_THAT(supports(Gradient({1, 1056, 9}, {196, 264, 1}, {.groups = 4})),
              FailsWith("multiple of 8"));
}

TEST(GradientRules, BoundAnItem) {
  const LoweredConv conv = Gradient({2, 512, 64, 64}, {512, 512, 3, 3});
  EXPECT_EQ(With(conv, ""), absl::OkStatus());
  EXPECT_THAT(With(conv, "registers { columns: 24 }"), FailsWith("must be one of"));
  EXPECT_THAT(With(conv, "staged { channels: 48 }"), FailsWith("16, 32 or 64"));
  EXPECT_THAT(With(conv, "work { channels: 24 }"), FailsWith("multiple of the 16 channels"));
  EXPECT_EQ(With(conv, "work { channels: 240 }"), absl::OkStatus());
  EXPECT_THAT(With(conv, "work { channels: 256 }"), FailsWith("may have 15 products"));
  EXPECT_EQ(With(conv, "work { channels: 512 } registers { columns: 256 }"), absl::OkStatus());
  EXPECT_THAT(With(conv, "work { channels: 768 } registers { columns: 256 }"),
              FailsWith("may have 2 products"));
  EXPECT_EQ(With(conv, "staged { slabs: 32 }"), absl::OkStatus());
  EXPECT_THAT(With(conv, "staged { slabs: 33 }"), FailsWith("32 boxes of the input"));
  EXPECT_EQ(With(conv, "work { channels: 240 } registers { columns: 48 }"), absl::OkStatus());
  EXPECT_THAT(With(conv, "work { channels: 288 } registers { columns: 48 }"),
              FailsWith("16 of the output gradient"));
  EXPECT_THAT(With(conv, "registers { rows: 64 }"), FailsWith("does not read it"));
}

TEST(GradientRules, BoundAFold) {
  const LoweredConv conv = Gradient({2, 64, 64, 64}, {64, 64, 3, 3}, {.stride = {1, 2}});
  const auto folded = [&](std::string_view axis, int columns, int taps) {
    return With(conv,
                absl::StrCat("registers { folded_axis: ", axis, " columns: ", columns,
                             "} staged { weight_taps: 3 taps { width: 3 height: ", taps, "}}"));
  };
  EXPECT_EQ(folded("HEIGHT", 48, 3), absl::OkStatus());
  EXPECT_THAT(folded("WIDTH", 48, 3), FailsWith("needs stride 1"));
  EXPECT_THAT(folded("HEIGHT", 48, 2), FailsWith("in whole staged.weight_taps"));
  EXPECT_THAT(folded("HEIGHT", 64, 3), FailsWith("16, 32 or 64 times"));
  EXPECT_THAT(With(conv, "staged { weight_taps: 2 }"), FailsWith("unset without"));
}

TEST(GradientRules, BoundATile) {
  const LoweredConv conv = Gradient({2, 16, 600, 600}, {16, 16, 3, 3}, {.stride = {1, 2}});
  EXPECT_EQ(With(conv, "work { batch: 8 pixels { height: 2 width: 3 } }"), absl::OkStatus());
  EXPECT_THAT(With(conv, "work { pixels { height: 4 width: 4 } }"), FailsWith("multiple of 8"));
  EXPECT_THAT(With(conv, "work { pixels { height: 3 } }"), FailsWith("multiple of 16"));
  EXPECT_EQ(With(conv, "work { pixels { height: 128 } }"), absl::OkStatus());
  EXPECT_THAT(With(conv, "work { pixels { height: 130 } }"), FailsWith("up to 1024"));
  EXPECT_EQ(With(conv, "work { pixels { width: 128 } }"), absl::OkStatus());
  EXPECT_THAT(With(conv, "work { pixels { width: 128 } } staged { taps { width: 3 } }"),
              FailsWith("at most 256 elements"));
  EXPECT_EQ(With(conv, "work { pixels { height: 128 } } stages { input: 3 }"), absl::OkStatus());
  EXPECT_THAT(With(conv, "work { pixels { height: 128 } } stages { input: 4 }"),
              FailsWith("have room for 3"));
  EXPECT_THAT(With(conv, "stages { input: 1 }"), FailsWith("at least 2"));
  EXPECT_EQ(With(Gradient({2, 16, 99, 99}, {16, 16, 1, 1}, {.stride = {8}}), ""), absl::OkStatus());
  EXPECT_THAT(With(Gradient({2, 16, 99, 99}, {16, 16, 1, 1}, {.stride = {9}}), ""),
              FailsWith("stride of at most 8"));
}

TEST(GradientRules, BoundGroupsAndCopies) {
  const LoweredConv grouped = Gradient({2, 48, 20, 20}, {48, 4, 3, 3}, {.groups = 12});
  EXPECT_EQ(With(grouped, "merged_groups: 4"), absl::OkStatus());
  EXPECT_THAT(With(grouped, "merged_groups: 3"), FailsWith("multiple of 8"));
  EXPECT_THAT(With(grouped, "merged_groups: 6"), FailsWith("hold all the merged groups"));
  EXPECT_THAT(With(grouped, "merged_groups: 14"), FailsWith("the number of groups"));
  EXPECT_THAT(With(grouped, "merged_groups: 4 unrolled_axes: 1"), FailsWith("needs one group"));
  EXPECT_THAT(With(grouped, "merged_groups: 4 source_copy_mib: 1"), FailsWith("only if"));
  const LoweredConv copied = ChannelsFirst({1, 4096, 20, 20}, {16, 4096, 12, 12});
  EXPECT_THAT(With(copied, ""), FailsWith("source_copy_mib must be set"));
  EXPECT_THAT(With(copied, "source_copy_mib: 1"), FailsWith("room for one output"));
  EXPECT_EQ(With(copied, "source_copy_mib: 2"), absl::OkStatus());
}

TEST(GradientRules, BoundPlanarBoxes) {
  const auto with = [](int width, int channels, int columns) {
    return With(
        ChannelsFirst({2, 64, 32, 32}, {96, 64, 1, 1}),
        absl::StrCat("work { pixels { width: ", width, "} channels: ", columns,
                     "} staged { channels: ", channels, "} registers { columns: ", columns, "}"));
  };
  EXPECT_EQ(with(64, 64, 32), absl::OkStatus());
  EXPECT_THAT(with(32, 64, 32), FailsWith("width of 64"));
  EXPECT_THAT(with(64, 32, 32), FailsWith("staged.channels of 64"));
  EXPECT_THAT(with(64, 64, 96), FailsWith("one of 32, 64, 128, 192"));
}

TEST(GradientRules, BoundTheLengthOfASum) {
  const auto stored_as_fp32 = [](int64_t rows) {
    LoweredConv conv = Gradient({1, 16, rows, 1 << 14}, {16, 16, 1, 1});
    conv.weight_dtype = DType::kFp32;
    return conv;
  };
  EXPECT_EQ(With(stored_as_fp32(1536), ""), absl::OkStatus());
  EXPECT_THAT(With(stored_as_fp32(1537), ""), FailsWith("reduction_splits must be at least 2"));
  const auto with_rows = [](int64_t rows) {
    return With(Gradient({1, 16, rows, 1 << 19}, {16, 16, 1, 1}), "work { reduction_splits: 8 }");
  };
  EXPECT_EQ(with_rows((1 << 16) - 2), absl::OkStatus());
  EXPECT_THAT(with_rows(1 << 16), FailsWith("under 2^31 tiles"));
}

// Folded taps shift the output gradient, so tiles cover the input and not its padding.
TEST(GradientSweep, CoversWhatAFoldedAxisReads) {
  const auto rows = [](int64_t padding) {
    const LoweredConv conv = Gradient({1, 16, 20, 16}, {16, 16, 3, 1}, {.padding = {padding, 0}});
    const Tiling tiling{
        .work = {.channels = 16},
        .registers = {.columns = 48, .folded_axis = 1},
        .staged = {.channels = 16, .taps = {1, 3, 1}, .slabs = 1, .weight_taps = 3}};
    const cuda::gradient::Sweep sweep(conv, cuda::gradient::ItemShape(conv, tiling));
    return std::pair(sweep.first[1], sweep.size[1]);
  };
  EXPECT_THAT(rows(0), testing::Pair(0, 20));
  EXPECT_THAT(rows(1), testing::Pair(1, 20));
  // The bias needs all 28 rows of the output, of which the first tile's halo has two.
  EXPECT_THAT(rows(5), testing::Pair(2, 26));
}

}  // namespace
}  // namespace haloconv
