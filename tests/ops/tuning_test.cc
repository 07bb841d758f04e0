#include <filesystem>
#include <fstream>
#include <thread>
#include <vector>

#include "absl/strings/str_replace.h"
#include "tests/support.h"
#include "tools/conformance/draw.h"

namespace haloconv {
namespace {

using testing::HasSubstr;

constexpr const char* kScripted = "tests/plugins/libscripted.so";
constexpr const char* kPooling = "examples/plugin/libpooling.so";

ConvProblem Layer(int64_t batch = 1, const ConvArguments& arguments = {}) {
  return Problem(DType::kFp32, {batch, 4, 8, 8}, {4, 4, 3, 3}, arguments);
}

class TuningTest : public testing::Test {
 protected:
  TuningTest() {
    Must(registry_.AddLinkedPlugins());
    Must(registry_.Load(kScripted));
    std::filesystem::remove(file_);
  }

  DeviceDescription Describe(std::string_view device = "scripted") const {
    return Must(registry_.FindDevice(device)).description();
  }

  // One that differs from the default plan, and needs 1024 bytes of workspace.
  TuningEntry Entry(const ConvProblem& problem, std::string_view device = "scripted") const {
    const Plan plan = Must(registry_.MakePlan("conv", problem, Describe(device)));
    TuningEntry entry = Must(MakeTuningEntry(plan, false, 50, registry_));
    entry.set_tiling("registers { rows: 6 }");
    return entry;
  }

  // "tuned", or why not.
  std::string Verdict(const ConvProblem& problem, const PlanOptions& options = {},
                      std::string_view device = "scripted", std::string_view name = "conv") const {
    const Explanation explanation =
        Must(registry_.Explain(name, problem, Describe(device), options));
    const bool tuned = !explanation.proposals.empty() && explanation.proposals.front().tuned;
    return tuned ? "tuned" : explanation.why_not_tuned;
  }

  void Write(std::string_view text) const { std::ofstream(file_, std::ios::binary) << text; }

  Registry registry_;
  const std::filesystem::path file_ = std::filesystem::path(testing::TempDir()) / "tuning.txtpb";
};

TEST_F(TuningTest, ALoadedEntryReplacesTheCachedChoice) {
  PlanCache cache(registry_);
  const auto tiling = [&](const PlanOptions& options) {
    return TilingLine(Must(cache.Get("conv", Layer(), Describe(), options)).plan(), registry_);
  };
  EXPECT_EQ(tiling({}), "registers { rows: 1 }");
  Must(SaveTuning({Entry(Layer())}, file_, registry_));
  Must(LoadTuning(file_, registry_));
  EXPECT_EQ(tiling({}), "registers { rows: 6 }");
  EXPECT_EQ(tiling({.ignore_tuning = true}), "registers { rows: 1 }");
  EXPECT_EQ(tiling({.workspace_limit = 1000}), "registers { rows: 1 }");
}

TEST_F(TuningTest, AnEntryAppliesOnlyWhereItMay) {
  registry_.AddTuning({Entry(Layer())});
  EXPECT_EQ(Verdict(Layer(), {}, "scripted:1"), "tuned");
  EXPECT_THAT(Verdict(Layer(), {}, "scripted:2"), HasSubstr("for another device"));
  EXPECT_THAT(Verdict(Layer(2)), HasSubstr("no entry"));
  EXPECT_THAT(Verdict(Layer(), {.deny = {"scripted"}}), HasSubstr("the options leave it out"));
  EXPECT_THAT(Verdict(Layer(), {.workspace_limit = 1000}), HasSubstr("over the limit of 1000"));
  EXPECT_THAT(Verdict(Layer(), {.prepacked = true}), HasSubstr("without packed weights"));
}

TEST_F(TuningTest, AStaleEntryLeavesTheDefaultPlan) {
  for (const auto& [kernel, tiling, reason] :
       {std::tuple{"scripted_conv", "registers { rows: 7 }", "the script has no line 7"},
        {"scripted_conv", "retired_field: 1", "retired_field"},
        {"retired_kernel", "", "retired_kernel, is not loaded"}}) {
    TuningEntry entry = Entry(Layer());
    entry.set_kernel(kernel);
    entry.set_tiling(tiling);
    registry_.AddTuning({entry});
    EXPECT_THAT(Verdict(Layer()), HasSubstr(reason));
    EXPECT_EQ(TilingLine(Must(registry_.MakePlan("conv", Layer(), Describe())), registry_),
              "registers { rows: 1 }");
  }
}

TEST_F(TuningTest, TheReferenceStillNeedsItsName) {
  const PlanOptions named{.allow = {"reference"}};
  const Plan plan = Must(registry_.MakePlan("conv", Layer(), Describe("cpu"), named));
  registry_.AddTuning({Must(MakeTuningEntry(plan, false, 1, registry_))});
  EXPECT_EQ(Verdict(Layer(), named, "cpu"), "tuned");
  EXPECT_THAT(Verdict(Layer(), {}, "cpu"), HasSubstr("only for fp64"));
}

TEST_F(TuningTest, ABatchInvariantProblemTakesNoEntry) {
  const ConvProblem invariant = Layer(1, {.batch_invariant = true});
  TuningEntry forged = Entry(Layer());
  registry_.AddTuning({forged});
  forged.set_problem(ToLine(invariant));
  registry_.AddTuning({forged});
  EXPECT_THAT(Verdict(invariant), HasSubstr("batch_invariant"));
  EXPECT_THAT(SaveTuning({forged}, file_, registry_), FailsWith("batch_invariant"));
}

TEST_F(TuningTest, EverySpellingOfALayerFindsItsEntry) {
  const auto layer = [](std::string_view axis, std::string_view rest = "input { dtype: FP32 }") {
    return FromText<ConvProblem>(absl::StrCat(
        "batch: 1 in_channels: 4 out_channels: 4 axes { size: 1 kernel: 1 } axes { size: 8 "
        "kernel: 3 ",
        axis, " } ", rest));
  };
  constexpr std::string_view kAxis = "stride: 2 pad_after: 1";
  registry_.AddTuning({Entry(layer(kAxis))});
  for (const ConvProblem& same : {
           layer("stride: 2 same: true"),
           layer("stride: 2 dilation: 1 pad_after: 2"),
           layer("stride: 2", "input { dtype: FP32 } rounding: CEIL groups: 1"),
           layer(kAxis, "input { dtype: FP32 strides: [32, 1, 32, 4] alignment: 16 }"),
           layer(kAxis, "input { dtype: FP32 strides: [0, 1, 7, 4] alignment: 256 }"),
           layer(kAxis, "input { dtype: FP32 } weight { dtype: FP32 } output {}"),
       }) {
    EXPECT_EQ(Verdict(same), "tuned") << ToLine(same);
  }
  EXPECT_EQ(Verdict(layer(kAxis), {}, "scripted", "conv2d"), "tuned");
  for (const ConvProblem& other : {
           layer("stride: 2"),
           layer("stride: 2 pad_before: 1"),
           layer(kAxis, "input { dtype: BF16 }"),
           layer(kAxis, "input { dtype: FP32 strides: [32, 8, 8, 1] }"),
           layer(kAxis, "input { dtype: FP32 alignment: 4 }"),
           layer(kAxis, "input { dtype: FP32 } bias {}"),
           layer(kAxis, "input { dtype: FP32 } pass: DATA_GRADIENT"),
       }) {
    EXPECT_THAT(Verdict(other), HasSubstr("no entry")) << ToLine(other);
  }
}

TEST_F(TuningTest, TheCanonicalProblemHasTheSameOperands) {
  const OperatorEntry& conv = *Must(registry_.catalog().FindOperator("conv"));
  Random random(1);
  for (int i = 0; i < 2000; ++i) {
    ConvProblem problem = DrawProblem(random, 1e6);
    problem.clear_batch_invariant();
    const std::string drawn = problem.SerializeAsString();
    const std::string canonical = Must(conv.Canonicalize(drawn))->SerializeAsString();
    ASSERT_EQ(Must(conv.Canonicalize(canonical))->SerializeAsString(), canonical);
    const auto before = Must(ReadOperands(Must(conv.Describe("conv", drawn))));
    const auto after = Must(ReadOperands(Must(conv.Describe("conv", canonical))));
    ASSERT_TRUE(std::ranges::equal(before, after, {}, &Operand::shape, &Operand::shape))
        << ToLine(problem);
  }
}

TEST_F(TuningTest, AMergeReplacesOnlyTheSameProblemOnTheSameModel) {
  TuningEntry packed = Entry(Layer());
  packed.set_prepacked(true);
  Must(SaveTuning({Entry(Layer()), Entry(Layer(2)), Entry(Layer(), "scripted:2"), packed}, file_,
                  registry_));
  TuningEntry newer = Entry(Layer(), "scripted:1");
  newer.set_microseconds(7);
  Must(SaveTuning({newer}, file_, registry_));
  std::vector<double> times;
  for (const TuningEntry& entry : Must(ReadTuning(file_, registry_))) {
    times.push_back(entry.microseconds());
  }
  EXPECT_THAT(times, testing::ElementsAre(7, 50, 50, 50));
}

TEST_F(TuningTest, AnEntryOutlastsTheAbsenceOfItsPlugin) {
  Registry with_pooling;
  Must(with_pooling.AddLinkedPlugins());
  Must(with_pooling.Load(kPooling));
  const auto pool = Must(with_pooling.catalog().NewMessage("example.MaxPoolProblem"));
  Must(ParseText("batch: 1 channels: 1 height: 4 width: 4 kernel: 2 stride: 2", *pool));
  TuningEntry entry = Must(MakeTuningEntry(
      Must(with_pooling.MakePlan("max_pool", *pool, Describe("cpu"))), false, 1, with_pooling));
  entry.set_tiling("rows_per_task: 2");
  Must(SaveTuning({entry}, file_, with_pooling));

  Must(SaveTuning({Entry(Layer())}, file_, registry_));
  Must(LoadTuning(file_, registry_));
  Must(registry_.Load(kPooling));
  EXPECT_EQ(TilingLine(Must(registry_.MakePlan("max_pool", *pool, Describe("cpu"))), registry_),
            "rows_per_task: 2");
}

TEST_F(TuningTest, ConcurrentSavesLoseNothingAndReadersSeeWholeFiles) {
  constexpr int kWriters = 8;
  constexpr int kEach = 8;
  {
    std::vector<std::jthread> writers;
    writers.reserve(kWriters);
    for (int writer = 0; writer < kWriters; ++writer) {
      writers.emplace_back([this, writer] {
        for (int i = 1; i <= kEach; ++i) {
          Must(SaveTuning({Entry(Layer(writer * kEach + i))}, file_, registry_));
          EXPECT_GE(Must(ReadTuning(file_, registry_)).size(), i);
        }
      });
    }
  }
  EXPECT_EQ(Must(ReadTuning(file_, registry_)).size(), kWriters * kEach);
}

TEST_F(TuningTest, ABadFileIsRefusedAndKept) {
  Must(SaveTuning({Entry(Layer())}, file_, registry_));
  const std::string good = Must(ReadTextFile(file_));
  const auto edited = [&](std::string_view from, std::string_view to) {
    return absl::StrReplaceAll(good, {{from, to}});
  };
  for (const auto& [text, reason] : {
           std::pair{good.substr(0, good.size() - 10), "line "},
           {edited("format_version: 1", "format_version: 2 novelty: 1"), "newer than"},
           {edited("format_version: 1", ""), "no format_version"},
           {edited("batch:", "botch:"), "entry 1: problem: "},
           {edited("kernel: \"scripted_conv\"", ""), "entry 1: it needs"},
           {edited("microseconds: 50", "microseconds: nan"), "must be a time"},
           {"# Notes\n", "not a tuning file"},
       }) {
    Write(text);
    EXPECT_THAT(LoadTuning(file_, registry_), FailsWith(reason));
    EXPECT_THAT(SaveTuning({Entry(Layer(2))}, file_, registry_), FailsWith(reason));
    EXPECT_EQ(Must(ReadTextFile(file_)), text);
  }
  EXPECT_NE(Verdict(Layer()), "tuned");
}

TEST_F(TuningTest, ReadsAFileAsWindowsSavesIt) {
  Must(SaveTuning({Entry(Layer())}, file_, registry_));
  Write("\xEF\xBB\xBF\r\n" + absl::StrReplaceAll(Must(ReadTextFile(file_)), {{"\n", "\r\n\r\n"}}));
  Must(LoadTuning(file_, registry_));
  EXPECT_EQ(Verdict(Layer()), "tuned");
}

TEST_F(TuningTest, ReadsAFileWhoseLinesEndInCarriageReturns) {
  Must(SaveTuning({Entry(Layer())}, file_, registry_));
  Write("# Note\r" + absl::StrReplaceAll(Must(ReadTextFile(file_)), {{"\n", "\r"}}));
  Must(LoadTuning(file_, registry_));
  EXPECT_EQ(Verdict(Layer()), "tuned");
}

TEST_F(TuningTest, SavingKeepsALinkAndThePermissions) {
  using std::filesystem::perms;
  const std::filesystem::path link = file_.parent_path() / "link.txtpb";
  std::filesystem::remove(link);
  std::filesystem::create_symlink(file_, link);
  Must(SaveTuning({Entry(Layer())}, link, registry_));
  std::filesystem::permissions(file_, perms::owner_read | perms::owner_write);
  Must(SaveTuning({Entry(Layer(2))}, link, registry_));
  EXPECT_EQ(Must(ReadTuning(file_, registry_)).size(), 2);
  EXPECT_EQ(std::filesystem::status(file_).permissions(), perms::owner_read | perms::owner_write);
}

}  // namespace
}  // namespace haloconv
