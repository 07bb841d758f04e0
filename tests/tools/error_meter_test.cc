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

}  // namespace
}  // namespace haloconv
