#include "ops/conv/cpu/instruction_set.h"

#include <algorithm>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/conv/cpu/instruction_set.cc"
// clang-format off
#include "ops/conv/cpu/targets.h"
#include "hwy/foreach_target.h"
#include "ops/conv/cpu/vectors-inl.h"
// clang-format on

namespace haloconv::cpu::HWY_NAMESPACE {

constexpr int kRegisters = HWY_REGISTERS;

}  // namespace haloconv::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace haloconv::cpu {

const std::vector<InstructionSet>& InstructionSets() {
  static const auto& sets = *[] {
    struct Compiled {
      int64_t target;
      int lanes;
      int registers;
    };
    std::vector<Compiled> compiled;
#define HALOCONV_ADD(TARGET, NAMESPACE) \
  compiled.push_back({TARGET, NAMESPACE::kLanes, NAMESPACE::kRegisters});
    HWY_VISIT_TARGETS(HALOCONV_ADD)
#undef HALOCONV_ADD
    // Highway numbers better targets lower.
    std::ranges::sort(compiled, {}, &Compiled::target);
    auto* supported = new std::vector<InstructionSet>;
    for (auto [target, lanes, registers] : compiled) {
      const bool pairs = target == HWY_AVX3 && (hwy::SupportedTargets() & HWY_AVX3_ZEN4) != 0;
      const bool quads = target == HWY_AVX3 && (hwy::SupportedTargets() & HWY_AVX3_DL) != 0;
      const std::string_view name = pairs ? kPairSet : quads ? kQuadSet : hwy::TargetName(target);
      // The fallback target is visited twice.
      const bool repeated = !supported->empty() && supported->back().name == name;
      if ((hwy::SupportedTargets() & target) == 0 || repeated) continue;
      const auto of = [](int64_t owner, Words words) {
        return &MicrokernelsFor(owner)[std::to_underlying(words)];
      };
      const std::array microkernels = {
          of(target, Words::kFloats), of(pairs ? HWY_AVX3_ZEN4 : target, Words::kPairs),
          of(target, Words::kShorts), of(quads ? HWY_AVX3_DL : target, Words::kQuads)};
      supported->push_back({name, lanes, registers, &CopiesFor(target), microkernels,
                            &StripsFor(target), &TransformsFor(target), EpilogueFor(target)});
    }
    return supported;
  }();
  return sets;
}

}  // namespace haloconv::cpu
#endif
