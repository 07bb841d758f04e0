#include "python/native/halos.h"

#include "nanobind/stl/pair.h"
#include "python/native/bindings.h"
#include "python/native/conversions.h"

namespace haloconv::python {
namespace {

// It needs no plan, so the layer may be too large for any device.
Halos Describe(nb::handle input, nb::handle weight, const nb::tuple& geometry) {
  const auto view = [](nb::handle shape) {
    return TensorView::ChannelsFirst(nullptr, DType::kFp32, ToDims(shape, "a shape"));
  };
  const ConvProblem problem =
      Must(MakeConvProblem(view(input), view(weight), nullptr, ToArguments(geometry)));
  const OperatorEntry* conv = Must(Registry::Default().catalog().FindOperator("conv"));
  const Signature signature = Must(conv->Describe("conv", problem.SerializeAsString()));
  return {Must(ReadOperands(signature)).front(), Box::Whole(Dims(signature.window()))};
}

}  // namespace

// A window has no axis for the channels.
int Halos::AxisOf(int dimension) const {
  if (dimension < 2 || dimension >= input_.shape.size()) {
    Must(Invalid("dimension ", dimension, " is not spatial"));
  }
  return dimension - 1;
}

int64_t Halos::OutputSize(int dimension) const { return whole_.shape[AxisOf(dimension)]; }

std::pair<int64_t, int64_t> Halos::InputRange(int dimension, int64_t begin, int64_t end) const {
  Box window = whole_;
  window.origin[AxisOf(dimension)] = begin;
  window.shape[AxisOf(dimension)] = end - begin;
  const Box touched = input_.Touched(window);
  return {touched.origin[dimension], touched.origin[dimension] + touched.shape[dimension]};
}

void BindHalos(nb::module_& module) {
  nb::class_<Halos>(module, "Halos")
      .def(nb::new_(&Describe))
      .def("output_size", &Halos::OutputSize)
      .def("input_range", &Halos::InputRange);
}

}  // namespace haloconv::python
