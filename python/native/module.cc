#include <string>
#include <tuple>
#include <vector>

#include "haloconv.h"
#include "nanobind/stl/filesystem.h"
#include "nanobind/stl/string.h"
#include "nanobind/stl/tuple.h"
#include "nanobind/stl/vector.h"
#include "python/native/bindings.h"
#include "python/native/errors.h"

namespace haloconv::python {
namespace {

auto ListKernels() {
  std::vector<std::tuple<std::string, std::string, std::string, std::string>> kernels;
  for (const KernelEntry& kernel : Registry::Default().catalog().kernels) {
    kernels.emplace_back(kernel.name, kernel.operator_name, kernel.device_kind, kernel.plugin);
  }
  return kernels;
}

void Bind(nb::module_& module) {
  // Frozen modules and plans may outlive the interpreter's clean-up.
  nb::set_leak_warnings(false);
  Must(Registry::Default().startup_status());
  module.def("kernels", ListKernels);
  module.def("load_plugin",
             [](const std::filesystem::path& path) { Must(Registry::Default().Load(path)); });
  module.def("cpu_instruction_set", [] {
    return Must(Registry::Default().FindDevice(kHost)).description().cpu().instruction_set();
  });
  BindFusion(module);
  BindArrays(module);
  BindTorch(module);
  BindTuning(module);
  BindHalos(module);
}

}  // namespace
}  // namespace haloconv::python

NB_MODULE(_native, module) { haloconv::python::Bind(module); }  // NOLINT(performance-*)
