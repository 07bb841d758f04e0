// The parts of the module haloconv._native. _native.pyi describes them.
#ifndef HALOCONV_PYTHON_NATIVE_BINDINGS_H_
#define HALOCONV_PYTHON_NATIVE_BINDINGS_H_

#include "nanobind/nanobind.h"

namespace haloconv::python {

void BindArrays(nanobind::module_& module);
void BindFusion(nanobind::module_& module);
void BindHalos(nanobind::module_& module);
void BindTorch(nanobind::module_& module);
void BindTuning(nanobind::module_& module);

}  // namespace haloconv::python

#endif  // HALOCONV_PYTHON_NATIVE_BINDINGS_H_
