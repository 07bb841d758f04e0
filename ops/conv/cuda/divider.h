// Division by a run-time constant, as a multiplication and a shift.
#ifndef HALOCONV_OPS_CONV_CUDA_DIVIDER_H_
#define HALOCONV_OPS_CONV_CUDA_DIVIDER_H_

#include <algorithm>
#include <bit>
#include <cstdint>
#include <type_traits>

namespace haloconv::cuda {

// Word is uint32_t or uint64_t, and dividends leave its top bit clear.
template <class Word>
class Divider {
 public:
  Divider() = default;
  // A divisor of 0, as an empty tensor gives, counts as 1.
  explicit constexpr Divider(int64_t divisor)
      : divisor_(std::max<int64_t>(divisor, 1)), shift_(std::bit_width<Word>(divisor_ - 1)) {
    multiplier_ = static_cast<Word>((((Wide{1} << shift_) - divisor_) << kBits) / divisor_ + 1);
  }

  constexpr Word divisor() const { return divisor_; }

  // Replaces `value` by the quotient, and returns the remainder.
  constexpr Word Peel(Word& value) const {
    const auto high = static_cast<Word>(Wide{value} * multiplier_ >> kBits);
    const Word quotient = (high + value) >> shift_;
    const Word remainder = value - quotient * divisor_;
    value = quotient;
    return remainder;
  }

 private:
  static constexpr int kBits = 8 * sizeof(Word);
  using Wide = std::conditional_t<kBits == 32, uint64_t, unsigned __int128>;

  Word divisor_;
  Word multiplier_;
  int shift_;
};

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_DIVIDER_H_
