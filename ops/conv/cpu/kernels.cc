#include "ops/conv/cpu/kernels.h"

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>
#include <type_traits>
#include <utility>

#include "ops/conv/cpu/prefetcher.h"
#include "tiling/cpu/geometry.h"

// The kernels keep arrays of vectors, which scalable targets cannot, and use nothing that the
// refinements of AVX3 add.
#define HWY_DISABLED_TARGETS                                                                       \
  (HWY_AVX10_2 | HWY_AVX3_SPR | HWY_AVX3_ZEN4 | HWY_AVX3_DL | HWY_SSE4 | HWY_SSSE3 | HWY_ALL_SVE | \
   HWY_RVV | HWY_SCALAR)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/conv/cpu/kernels.cc"
// clang-format off
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "ops/conv/cpu/direct-inl.h"
#include "ops/conv/cpu/weight_gradient-inl.h"
// clang-format on

namespace haloconv::cpu::HWY_NAMESPACE {

constexpr InstructionSet kInstructionSet = {
    "", kLanes, HWY_REGISTERS, PackPanels, RunDirect, RunWeightGradient, MergeWeightGradient};

}  // namespace haloconv::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace haloconv::cpu {

const std::vector<InstructionSet>& InstructionSets() {
  static const auto& sets = *[] {
    std::vector<std::pair<int64_t, InstructionSet>> compiled;
#define HALOCONV_ADD(TARGET, NAMESPACE) compiled.emplace_back(TARGET, NAMESPACE::kInstructionSet);
    HWY_VISIT_TARGETS(HALOCONV_ADD)
#undef HALOCONV_ADD
    // Highway numbers better targets lower.
    std::ranges::sort(compiled, {}, [](const auto& entry) { return entry.first; });
    auto* supported = new std::vector<InstructionSet>;
    for (auto [target, set] : compiled) {
      set.name = hwy::TargetName(target);
      // The fallback target is visited twice.
      const bool repeated = !supported->empty() && supported->back().name == set.name;
      if ((hwy::SupportedTargets() & target) != 0 && !repeated) supported->push_back(set);
    }
    return supported;
  }();
  return sets;
}

}  // namespace haloconv::cpu
#endif
