// tests/plugins/scripted.cc has the times and the faults that these tests expect.
#include "tools/tuner.h"

#include <filesystem>

#include "tests/support.h"

namespace haloconv {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class TunerTest : public testing::Test {
 protected:
  TunerTest() {
    Must(registry_.AddLinkedPlugins());
    Must(registry_.Load("tests/plugins/libscripted.so"));
    std::filesystem::remove(file_);
  }

  Tuner Open() { return Must(Tuner::Open(file_, registry_)); }

  Plan Choose(int64_t batch = 1) const {
    return Must(registry_.MakePlan("conv", Problem(DType::kFp32, {batch, 2, 8}, {2, 2, 3}),
                                   Must(registry_.FindDevice("scripted")).description()));
  }

  std::vector<std::string> SavedTilings() const {
    std::vector<std::string> tilings;
    for (const TuningEntry& entry : Must(ReadTuning(file_, registry_))) {
      tilings.push_back(entry.tiling());
    }
    return tilings;
  }

  Registry registry_;
  const std::filesystem::path file_ = std::filesystem::path(testing::TempDir()) / "tuning.txtpb";
};

TEST_F(TunerTest, TheFastestRightCandidateWins) {
  EXPECT_FALSE(Open().HasTuned(Choose()));
  const TuneResult result = Must(Open().Tune(Choose()));
  EXPECT_EQ(result.default_microseconds, 100);
  EXPECT_EQ(result.microseconds, 50);
  EXPECT_EQ(result.gain(), 2);
  EXPECT_EQ(result.candidates, 6);
  EXPECT_THAT(result.failures,
              ElementsAre(HasSubstr("rows: 3 } }: wrong result: it left 12 elements"),
                          HasSubstr("rows: 4 } }: wrong result: element 0 is 1000")));
  EXPECT_THAT(SavedTilings(), ElementsAre("registers { rows: 6 }"));
  EXPECT_EQ(TilingLine(Choose(), registry_), "registers { rows: 6 }");
  EXPECT_TRUE(Open().HasTuned(Choose()));
  EXPECT_FALSE(Must(Tuner::Open(std::nullopt, registry_)).HasTuned(Choose()));
}

TEST_F(TunerTest, TheDefaultOutlastsASmallGainAndALuckyTime) {
  EXPECT_EQ(Must(Open().Tune(Choose(), {.candidates = 5})).gain(), 1);
  EXPECT_THAT(SavedTilings(), ElementsAre("registers { rows: 1 }"));
}

TEST_F(TunerTest, AnEarlierWinnerCompetesInAShorterTune) {
  Must(Open().Tune(Choose()));
  EXPECT_EQ(Must(Open().Tune(Choose(), {.candidates = 1})).gain(), 2);
  EXPECT_THAT(SavedTilings(), ElementsAre("registers { rows: 6 }"));
}

TEST_F(TunerTest, AWrongDefaultIsNeverSaved) {
  EXPECT_THAT(Open().Tune(Choose(13), {.candidates = 1}), FailsWith("every candidate failed"));
  EXPECT_THAT(SavedTilings(), ElementsAre());
  EXPECT_EQ(Must(Open().Tune(Choose(13), {.candidates = 2})).gain(), std::nullopt);
  EXPECT_THAT(SavedTilings(), ElementsAre("registers { rows: 2 }"));
}

TEST_F(TunerTest, AnInterruptKeepsTheEarlierEntries) {
  Tuner tuner = Open();
  Must(tuner.Tune(Choose(1)));
  int timings = 0;
  const auto interrupt = [&] {
    return ++timings < 10 ? absl::OkStatus() : absl::CancelledError("interrupted");
  };
  EXPECT_THAT(tuner.Tune(Choose(2), {.check_interrupt = interrupt}), FailsWith("interrupted"));
  EXPECT_THAT(SavedTilings(), ElementsAre("registers { rows: 6 }"));
}

}  // namespace
}  // namespace haloconv
