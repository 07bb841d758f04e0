// The tests in this folder are built once for each back end, with HALOCONV_DEVICE_KIND set.
#ifndef HALOCONV_TESTS_CONFORMANCE_ON_DEVICE_H_
#define HALOCONV_TESTS_CONFORMANCE_ON_DEVICE_H_

#include "tests/support.h"

namespace haloconv {

// Skips the test where there is no such device.
class OnDevice : public testing::Test {
 protected:
  void SetUp() override {
    if (!device_.ok()) GTEST_SKIP() << device_.status().message();
  }

  const Device& device() const { return *device_; }
  bool on_cpu() const { return device().description().has_cpu(); }

  Operator Create(const ConvProblem& problem, const PlanOptions& options = {}) const {
    return Must(Operator::Create(
        Must(registry_.MakePlan("conv", problem, device().description(), options))));
  }

  const Registry& registry_ = Registry::Default();

 private:
  const absl::StatusOr<Device> device_ = registry_.FindDevice(HALOCONV_DEVICE_KIND);
};

}  // namespace haloconv

#endif  // HALOCONV_TESTS_CONFORMANCE_ON_DEVICE_H_
