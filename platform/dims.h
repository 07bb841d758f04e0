// A short list of sizes, strides or coordinates that never allocates.
#ifndef HALOCONV_PLATFORM_DIMS_H_
#define HALOCONV_PLATFORM_DIMS_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>

#include "absl/strings/str_join.h"
#include "absl/types/span.h"

namespace haloconv {

inline constexpr int kMaxRank = 8;

// Keeps the first kMaxRank values that it is given. No operator takes a rank that high.
class Dims {
 public:
  using value_type = int64_t;

  Dims() = default;
  Dims(std::initializer_list<int64_t> values) : Dims(absl::Span<const int64_t>(values)) {}
  explicit Dims(absl::Span<const int64_t> values) {
    for (int64_t value : values) push_back(value);
  }

  static Dims Filled(int size, int64_t value) {
    Dims dims;
    for (int i = 0; i < size; ++i) dims.push_back(value);
    return dims;
  }

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  int64_t* data() { return values_.data(); }
  const int64_t* data() const { return values_.data(); }
  const int64_t* begin() const { return data(); }
  const int64_t* end() const { return data() + size_; }
  int64_t& operator[](int i) { return values_[i]; }
  int64_t operator[](int i) const { return values_[i]; }

  void push_back(int64_t value) {
    if (size_ < kMaxRank) values_[size_++] = value;
  }

  int64_t Product() const {
    int64_t product = 1;
    for (int64_t value : *this) product *= value;
    return product;
  }

  int64_t Dot(const Dims& other) const {
    int64_t sum = 0;
    for (int i = 0; i < size_; ++i) sum += values_[i] * other[i];
    return sum;
  }

  friend bool operator==(const Dims&, const Dims&) = default;

  // Prints as 2x32x64.
  template <class Sink>
  friend void AbslStringify(Sink& sink, const Dims& dims) {
    sink.Append(absl::StrJoin(dims, "x"));
  }

 private:
  std::array<int64_t, kMaxRank> values_ = {};
  int size_ = 0;
};

// Calls visit(index) for every index of `shape`, the last dimension fastest.
template <class Visit>
void ForEachIndex(const Dims& shape, Visit visit) {
  Dims index = Dims::Filled(shape.size(), 0);
  for (int64_t left = shape.Product(); left > 0; --left) {
    visit(static_cast<const Dims&>(index));
    for (int i = shape.size() - 1; i >= 0 && ++index[i] == shape[i]; --i) index[i] = 0;
  }
}

}  // namespace haloconv

#endif  // HALOCONV_PLATFORM_DIMS_H_
