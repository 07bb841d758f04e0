// The built-in plugin `conv`: the operators and the reference.
#include "ops/conv/conv_operator.h"
#include "ops/conv/normalization.h"
#include "ops/conv/reference/reference_kernel.h"
#include "ops/plugin.h"
#include "ops/registry.h"

namespace haloconv {
namespace {

const LinkedPlugin kConv([] {
  return plugin::Make<ConvOperator, LoneStepOperator<StatisticsProblem>,
                      LoneStepOperator<NormalizeProblem>, ReferenceKernel>("conv");
});

}  // namespace
}  // namespace haloconv
