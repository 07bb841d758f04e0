// libFuzzer's hooks. HALOCONV_FUZZ_TARGET names the target, and HALOCONV_FUZZ_CORPUS a folder for
// its seeds.
#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "absl/strings/string_view.h"
#include "tests/fuzz/target.h"

namespace haloconv::fuzz {
namespace {

const Target* target = nullptr;
std::vector<std::string> seeds;

}  // namespace

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t capacity);

extern "C" int LLVMFuzzerInitialize(int* /*count*/, char*** /*arguments*/) {
  const std::string_view name = absl::NullSafeStringView(std::getenv("HALOCONV_FUZZ_TARGET"));
  const auto* found = std::ranges::find(kTargets, name, &Target::name);
  Require(found != std::end(kTargets), "there is no target '", name, "'");
  target = *found;
  seeds = target->seeds();
  const char* corpus = std::getenv("HALOCONV_FUZZ_CORPUS");
  for (size_t i = 0; corpus != nullptr && i < seeds.size(); ++i) {
    std::ofstream(absl::StrCat(corpus, "/seed_", i)) << seeds[i];
  }
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity,
                                          unsigned seed) {
  Random random(seed);
  if (random.OneIn(6)) return LLVMFuzzerMutate(data, size, capacity);
  const std::string& donor = seeds[random.Between(0, std::ssize(seeds) - 1)];
  return Mutate({data, data + size}, donor, random).copy(reinterpret_cast<char*>(data), capacity);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  target->run({reinterpret_cast<const char*>(data), size});
  return 0;
}

}  // namespace haloconv::fuzz
