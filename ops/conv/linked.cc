// The built-in plugin `conv`: the operator and its reference.
#include "ops/conv/conv_operator.h"
#include "ops/conv/reference/reference_kernel.h"
#include "ops/plugin.h"
#include "ops/registry.h"

namespace haloconv {
namespace {

const LinkedPlugin kConv([] { return plugin::Make<ConvOperator, ReferenceKernel>("conv"); });

}  // namespace
}  // namespace haloconv
