// A short seeded run of each fuzz target, and the inputs that once broke one.
#include <filesystem>
#include <fstream>
#include <sstream>

#include "tests/fuzz/target.h"
#include "tests/support.h"

namespace haloconv::fuzz {
namespace {

using Replay = testing::TestWithParam<const Target*>;

TEST_P(Replay, SeedsAreAcceptedAndTheirMutantsBreakNothing) {
  constexpr int kMutants = 1500;
  const Target& target = *GetParam();
  const std::vector<std::string> seeds = target.seeds();
  for (const std::string& seed : seeds) EXPECT_TRUE(target.run(seed)) << seed;
  Random random(1);
  const auto any_seed = [&] { return seeds[random.Between(0, std::ssize(seeds) - 1)]; };
  int accepted = 0;
  for (int i = 0; i < kMutants; ++i) {
    const std::string donor = any_seed();
    const std::string mutant = Mutate(any_seed(), donor, random);
    ASSERT_NO_THROW(accepted += target.run(mutant) ? 1 : 0) << mutant;
  }
  EXPECT_GT(accepted, kMutants / 20);
  EXPECT_LT(accepted, kMutants);
}

TEST_P(Replay, FindingsStayFixed) {
  for (const auto& file : std::filesystem::directory_iterator("tests/fuzz/findings")) {
    if (!file.path().filename().native().starts_with(GetParam()->name)) continue;
    std::ostringstream input;
    input << std::ifstream(file.path()).rdbuf();
    EXPECT_NO_THROW(GetParam()->run(input.str())) << file.path();
  }
}

INSTANTIATE_TEST_SUITE_P(Fuzz, Replay, testing::ValuesIn(kTargets),
                         [](const auto& test) { return std::string(test.param->name); });

}  // namespace
}  // namespace haloconv::fuzz
