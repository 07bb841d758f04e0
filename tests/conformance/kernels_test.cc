// The shared property test, on every kernel of a back end. A CPU has one device for each of its
// instruction sets.
#include "tests/conformance/on_device.h"
#include "tiling/shape_rules.h"
#include "tools/conformance/conformance.h"
#include "tools/conformance/trial.h"

namespace haloconv {
namespace {

using Kernels = OnDevice;

TEST_F(Kernels, Conform) {
  const DeviceList list = Must(registry_.ListDevices(HALOCONV_DEVICE_KIND));
  for (const DeviceDescription& description : list.devices()) {
    const Device device =
        Must(registry_.FindDevice(absl::StrCat(description.kind(), ":", description.index())));
    const std::vector<std::string> kernels = ConvKernels(registry_, device);
    ASSERT_GE(kernels.size(), 3);
    for (const std::string& kernel : kernels) {
      const std::string& set = description.cpu().instruction_set();
      const bool has_pairs = set == "AVX3_ZEN4" || set == "SSE2";
      if (kernel == "cpu_direct_bf16" && !has_pairs) continue;
      if (kernel == "cpu_direct_int8" && !has_pairs && set != "AVX3_DL") continue;
      if (kernel == "cpu_direct_int16" && !set.starts_with("AVX") && !set.starts_with("SSE"))
        continue;
      const auto seed = static_cast<uint64_t>(description.index()) + 1;
      for (const ConformanceOptions& options :
           {ConformanceOptions{seed, 120, 3e6},
            ConformanceOptions{seed + 100, 20, on_cpu() ? 4e7 : 3e8}}) {
        EXPECT_EQ(Must(CheckKernel(registry_, kernel, device, options)).problems, options.problems);
      }
    }
  }
}

// A window of one row or sample uses no odd stride, and yet lies where such a stride has put it.
TEST_F(Kernels, TakeWindowsAtAnyAddress) {
  for (const char* text : {
           R"(batch: 1 in_channels: 8 out_channels: 8 groups: 8
              axes { size: 2 kernel: 1 } axes { size: 3 kernel: 1 }
              input { dtype: FP16 strides: [64, 1, 26, 8] } output { strides: [64, 1, 25, 8] })",
           R"(batch: 1 in_channels: 16 out_channels: 16
              axes { size: 2 kernel: 1 } axes { size: 3 kernel: 1 }
              input { dtype: BF16 } output { strides: [128, 1, 49, 16] })",
           R"(batch: 2 in_channels: 1 out_channels: 3 axes { size: 89 kernel: 1 }
              input { dtype: BF16 })",
       }) {
    const auto problem = FromText<ConvProblem>(text);
    const Explanation explanation =
        Must(registry_.Explain("conv", problem, device().description(), {}, Candidates::kAll));
    Random random(1);
    for (const Proposal& proposal : explanation.proposals) {
      SCOPED_TRACE(ToText(proposal.plan));
      const Operator op = Must(Operator::Create(proposal.plan));
      Trial trial = Must(Trial::Create(op, Must(Resolve(problem)), Data::kRandom, random));
      ASSERT_EQ(trial.RunWhole(op), absl::OkStatus());
      for (int i = 0; i < 6; ++i) ASSERT_EQ(trial.RunInWindows(op, random), absl::OkStatus());
    }
  }
}

}  // namespace
}  // namespace haloconv
