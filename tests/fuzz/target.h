// What libFuzzer explores, and what the seeded replay repeats.
#ifndef HALOCONV_TESTS_FUZZ_TARGET_H_
#define HALOCONV_TESTS_FUZZ_TARGET_H_

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tools/conformance/draw.h"

namespace haloconv::fuzz {

struct Target {
  std::string_view name;
  // Inputs that are accepted.
  std::vector<std::string> (*seeds)();
  // Returns whether the input was accepted. Throws if the library broke a promise.
  bool (*run)(std::string_view input);
};

extern const Target kProblem, kPlan, kTuning, kTable, kBoundary;
inline constexpr const Target* kTargets[] = {&kProblem, &kPlan, &kTuning, &kTable, &kBoundary};

template <class... Parts>
void Require(bool holds, const Parts&... complaint) {
  if (!holds) throw std::logic_error(absl::StrCat(complaint...));
}

// Makes a few edits, most of which keep a text proto or a table well formed.
std::string Mutate(std::string text, std::string_view donor, Random& random);

}  // namespace haloconv::fuzz

#endif  // HALOCONV_TESTS_FUZZ_TARGET_H_
