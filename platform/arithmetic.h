// Integer helpers for host and device code.
#ifndef HALOCONV_PLATFORM_ARITHMETIC_H_
#define HALOCONV_PLATFORM_ARITHMETIC_H_

#include <cstdint>

namespace haloconv {

// For a >= 0 and b > 0.
constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t RoundUp(int64_t a, int64_t b) { return CeilDiv(a, b) * b; }

// For any a, and b > 0.
constexpr int64_t FloorMod(int64_t a, int64_t b) { return a % b < 0 ? a % b + b : a % b; }
constexpr int64_t FloorDiv(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

// The smallest part size that cuts `total` into no more parts than `most` does.
constexpr int64_t EvenPart(int64_t total, int64_t most) {
  return total <= 0 ? 1 : CeilDiv(total, CeilDiv(total, most));
}

}  // namespace haloconv

#endif  // HALOCONV_PLATFORM_ARITHMETIC_H_
