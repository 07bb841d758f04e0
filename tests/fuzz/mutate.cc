#include <algorithm>

#include "tests/fuzz/target.h"

namespace haloconv::fuzz {
namespace {

constexpr std::string_view kDigits = "0123456789";

std::string AnyNumber(Random& random) {
  switch (random.Between(0, 9)) {
    case 0:
      return random.Among(
          {"0", "-1", "9223372036854775807", "-9223372036854775808", "1e38", "nan"});
    case 1:
    case 2:
    case 3:
      return absl::StrCat((int64_t{1} << random.Between(0, random.OneIn(4) ? 62 : 31)) +
                          random.Between(-1, 1));
    case 4:
      return absl::StrCat(random.Between(1, 5000));
    default:
      return absl::StrCat(random.Between(1, random.OneIn(2) ? 8 : 70));
  }
}

size_t AnyPlace(std::string_view text, Random& random) {
  return random.Between(0, std::ssize(text));
}

std::string_view LineAt(std::string_view text, size_t place) {
  const size_t begin = text.substr(0, place).rfind('\n') + 1;
  return text.substr(begin, std::min(text.find('\n', begin), text.size() - 1) + 1 - begin);
}

void ReplaceNumber(std::string& text, Random& random) {
  const size_t digit = text.find_first_of(kDigits, AnyPlace(text, random));
  if (digit == std::string::npos) return;
  const size_t begin = text.find_last_not_of(kDigits, digit) + 1;
  text.replace(begin, text.find_first_not_of(kDigits, digit) - begin, AnyNumber(random));
}

// Puts a donor's line before one of the same depth, or in its place.
void GraftLine(std::string& text, std::string_view donor, Random& random) {
  const std::string_view line = LineAt(text, AnyPlace(text, random));
  for (int attempt = 0; attempt < 16; ++attempt) {
    const std::string_view graft = LineAt(donor, AnyPlace(donor, random));
    if (graft.find_first_not_of(' ') != line.find_first_not_of(' ')) continue;
    text.replace(line.data() - text.data(), random.OneIn(2) ? line.size() : 0, graft);
    return;
  }
}

}  // namespace

std::string Mutate(std::string text, std::string_view donor, Random& random) {
  for (int64_t edits = random.Among({1, 1, 2, 3, 5}); edits > 0 && !text.empty(); --edits) {
    const size_t place = AnyPlace(text, random) % text.size();
    const std::string_view line = LineAt(text, place);
    switch (random.Between(0, 15)) {
      case 0:
        text[place] = static_cast<char>(random.Between(0, 255));
        break;
      case 1:
        text[place] = static_cast<char>(text[place] ^ (1 << random.Between(0, 7)));
        break;
      case 2:
        text.erase(line.data() - text.data(), line.size());
        break;
      case 3:
      case 4:
        GraftLine(text, donor, random);
        break;
      default:
        ReplaceNumber(text, random);
    }
  }
  return text;
}

}  // namespace haloconv::fuzz
