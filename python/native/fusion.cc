// The numbers of haloconv.Fusion, as fields of a problem.
#include <string>
#include <string_view>

#include "absl/strings/ascii.h"
#include "nanobind/stl/string.h"
#include "python/native/bindings.h"
#include "python/native/conversions.h"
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

Epilogue::Activation ReadActivation(std::string_view name, nb::handle value) {
  const auto text = Read<std::string>(name, value, "a name");
  Epilogue::Activation activation = Epilogue::NO_ACTIVATION;
  if (!Epilogue::Activation_Parse(absl::AsciiStrToUpper(text), &activation))
    Must(Invalid("there is no activation '", text, "'"));
  return activation;
}

Dims ReadPaddingModes(nb::handle value) {
  Dims modes;
  const bool many = nb::isinstance<nb::tuple>(value) || nb::isinstance<nb::list>(value);
  for (const nb::handle each : many ? nb::tuple(value) : nb::make_tuple(value))
    modes.push_back(Must(ParsePaddingMode(Read<std::string>("padding_mode", each, "a name"))));
  return modes;
}

// Returns false for any other name.
bool SetStep(std::string_view name, nb::handle value, FusedNumbers& numbers) {
  ConvProblem& fields = numbers.fields;
  if (name == "padding_mode") {
    numbers.padding_mode = ReadPaddingModes(value);
  } else if (name == "upsample") {
    numbers.upsampling = ToDims(value, "upsample");
  } else if (name == "crop") {
    numbers.crop = ToDims(value, "crop");
  } else if (name == "rms_epsilon") {
    fields.mutable_normalization()->set_rms_epsilon(Read<float>(name, value, "a number"));
  } else if (name == "input_activation") {
    fields.mutable_normalization()->set_activation(ReadActivation(name, value));
  } else if (name == "input_slope") {
    fields.mutable_normalization()->set_slope(Read<float>(name, value, "a number"));
  } else if (name == "return_cache") {
    numbers.next_cache = Read<bool>(name, value, "True or False");
  } else if (name == "return_statistics") {
    fields.set_statistics(Read<bool>(name, value, "True or False"));
  } else if (name == "channels_last") {
    numbers.channels_last = true;
  } else {
    return false;
  }
  return true;
}

void Set(std::string_view name, nb::handle value, FusedNumbers& numbers) {
  if (SetStep(name, value, numbers)) return;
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
  epilogue.set_activation(ReadActivation(name, value));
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
