#include "tools/conformance/error_meter.h"

#include "tests/support.h"

namespace haloconv {
namespace {

bool Accepts(const Fusion& fusion, double actual, double expected) {
  ErrorMeter meter(DType::kInt32, fusion);
  meter.Add(0, actual, {expected, expected * expected});
  return meter.status().ok();
}

TEST(ErrorMeter, OnlyAnEpilogueMayMissALargeIntegerByOne) {
  EXPECT_TRUE(Accepts({}, 2e9, 2e9));
  EXPECT_FALSE(Accepts({}, 2e9 + 1, 2e9));
  EXPECT_FALSE(Accepts({.active = true, .exact = true}, 2e9 + 1, 2e9));
  EXPECT_TRUE(Accepts({.active = true}, 2e9 + 1, 2e9));
  EXPECT_FALSE(Accepts({.active = true}, 101, 100));
}

TEST(ErrorMeter, InfinityIsRightOnlyPastTheLargestValue) {
  const auto accepts = [](double actual, double expected) {
    ErrorMeter meter(DType::kFp16);
    meter.Add(0, actual, {expected, expected * expected});
    return meter.status().ok();
  };
  EXPECT_TRUE(accepts(INFINITY, 9e4));
  EXPECT_FALSE(accepts(-INFINITY, 9e4));
  EXPECT_FALSE(accepts(INFINITY, 6.5e4));
}

}  // namespace
}  // namespace haloconv
