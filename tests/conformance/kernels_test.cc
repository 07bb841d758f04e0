// The shared property test, on every kernel of a back end. A CPU has one device for each of its
// instruction sets.
#include "tests/conformance/on_device.h"
#include "tools/conformance/conformance.h"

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
      if (kernel == "cpu_direct_bf16" && set != "AVX3_ZEN4") continue;
      if (kernel == "cpu_direct_int8" && set != "AVX3_ZEN4" && set != "AVX3_DL") continue;
      const auto seed = static_cast<uint64_t>(description.index()) + 1;
      for (const ConformanceOptions& options :
           {ConformanceOptions{seed, 120, 3e6},
            ConformanceOptions{seed + 100, 20, on_cpu() ? 4e7 : 3e8}}) {
        EXPECT_EQ(Must(CheckKernel(registry_, kernel, device, options)).problems, options.problems);
      }
    }
  }
}

}  // namespace
}  // namespace haloconv
