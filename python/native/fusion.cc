// The numbers of haloconv.Fusion, as fields of a problem.
#include <string>
#include <string_view>

#include "absl/strings/ascii.h"
#include "nanobind/stl/string.h"
#include "python/native/bindings.h"
#include "python/native/errors.h"
#include "python/native/layer.h"

namespace haloconv::python {
namespace {

using Epilogue = ConvProblem::Epilogue;

template <class T>
T Read(std::string_view name, nb::handle value, const char* kind) {
  T result{};
  if (!nb::try_cast(value, result))
    Must(Invalid(name, " must be ", kind, ", not ", nb::repr(value).c_str()));
  return result;
}

void Set(std::string_view name, nb::handle value, FusedNumbers& numbers) {
  const auto integer = [&] { return Read<int32_t>(name, value, "an integer"); };
  const auto real = [&] { return Read<float>(name, value, "a number"); };
  const auto text = [&] { return Read<std::string>(name, value, "a name"); };
  ConvProblem& fields = numbers.fields;
  if (name == "input_zero_point") return fields.set_source_zero_point(integer());
  if (name == "weight_zero_point") return fields.set_weight_zero_point(integer());
  Epilogue& epilogue = *fields.mutable_epilogue();
  if (name == "scale") return epilogue.set_scale(real());
  if (name == "residual_scale") return epilogue.set_residual_scale(real());
  if (name == "residual_zero_point") return epilogue.set_residual_zero_point(integer());
  if (name == "low") return epilogue.set_low(real());
  if (name == "high") return epilogue.set_high(real());
  if (name == "slope") return epilogue.set_slope(real());
  if (name == "output_scale") return epilogue.set_result_scale(real());
  if (name == "output_zero_point") return epilogue.set_result_zero_point(integer());
  if (name == "output_dtype") {
    numbers.result_dtype = DTypeFromName(text());
    if (numbers.result_dtype == DType::kUnknown) Must(Invalid("output_dtype cannot be ", text()));
    return;
  }
  Epilogue::Activation activation = Epilogue::NO_ACTIVATION;
  if (!Epilogue::Activation_Parse(absl::AsciiStrToUpper(text()), &activation)) {
    Must(Invalid("there is no activation '", text(), "'"));
  }
  epilogue.set_activation(activation);
}

}  // namespace

void BindFusion(nb::module_& module) {
  nb::class_<FusedNumbers>(module, "Fusion").def(nb::new_([](const nb::dict& given) {
    FusedNumbers numbers;
    for (const auto [name, value] : given) Set(nb::cast<std::string>(name), value, numbers);
    return numbers;
  }));
}

}  // namespace haloconv::python
