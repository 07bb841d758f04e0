// The tuner, and tuning files.
#include <optional>
#include <string>
#include <vector>

#include "nanobind/stl/filesystem.h"
#include "nanobind/stl/optional.h"
#include "nanobind/stl/string.h"
#include "nanobind/stl/vector.h"
#include "python/native/bindings.h"
#include "python/native/errors.h"
#include "tools/tuner.h"

namespace haloconv::python {
namespace {

using nb::literals::operator""_a;

TuneResult Tune(Tuner& tuner, const Operator& op, int candidates, bool prepacked,
                const std::vector<std::string>& kernels, std::optional<int64_t> workspace_limit) {
  const TuneOptions options{
      .planning = {.allow = kernels,
                   .workspace_limit = workspace_limit.value_or(kDefaultWorkspaceLimit),
                   .prepacked = prepacked},
      .candidates = candidates,
      .check_interrupt = [] {
        const nb::gil_scoped_acquire gil;
        return PyErr_CheckSignals() == 0 ? absl::OkStatus() : absl::CancelledError();
      }};
  absl::StatusOr<TuneResult> result = WithoutGil([&] { return tuner.Tune(op.plan(), options); });
  // What a signal's handler raised, such as KeyboardInterrupt.
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  return Must(std::move(result));
}

}  // namespace

void BindTuning(nb::module_& module) {
  module.attr("DEFAULT_CANDIDATES") = kDefaultTuneCandidates;
  module.def("load_tuning", [](const std::filesystem::path& path) { Must(LoadTuning(path)); });
  nb::class_<TuneResult>(module, "TuneResult")
      .def_prop_ro("kernel", [](const TuneResult& result) { return result.plan.kernel(); })
      .def_ro("microseconds", &TuneResult::microseconds)
      .def_ro("default_microseconds", &TuneResult::default_microseconds)
      .def_prop_ro("gain", &TuneResult::gain)
      .def_ro("candidates", &TuneResult::candidates)
      .def_ro("failures", &TuneResult::failures);
  nb::class_<Tuner>(module, "Tuner")
      .def("tune", Tune, "operator"_a, "candidates"_a, "prepacked"_a, "kernels"_a,
           "workspace_limit"_a.none())
      .def("has_tuned", [](const Tuner& tuner, const Operator& op, bool prepacked) {
        return tuner.HasTuned(op.plan(), {.prepacked = prepacked});
      });
  module.def(
      "open_tuner",
      [](const std::optional<std::filesystem::path>& file) {
        return Must(WithoutGil([&] { return Tuner::Open(file); }));
      },
      "file"_a.none());
}

}  // namespace haloconv::python
