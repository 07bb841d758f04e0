#include "platform/overlap.h"

#include <cstdlib>

#include "platform/arithmetic.h"

namespace haloconv {
namespace {

struct Bytes {
  int64_t begin;
  int64_t size;
};

// The bytes that a view touches, without the steps that are whole multiples of `period`.
Bytes Footprint(const TensorView& view, int64_t period) {
  const int64_t element = SizeOf(view.dtype);
  Bytes bytes{static_cast<int64_t>(reinterpret_cast<intptr_t>(view.data)), element};
  for (int i = 0; i < view.shape.size(); ++i) {
    const int64_t stride = view.strides[i] * element;
    if (period != 0 && stride % period == 0) continue;
    const int64_t reach = (view.shape[i] - 1) * stride;
    if (reach < 0) bytes.begin += reach;
    bytes.size += std::abs(reach);
  }
  return bytes;
}

// Interleaved views are disjoint if, modulo one of the strides, they fall into separate intervals.
bool ApartModuloStridesOf(const TensorView& a, const TensorView& b) {
  for (int64_t stride : a.strides) {
    const int64_t period = std::abs(stride) * SizeOf(a.dtype);
    if (period == 0) continue;
    const Bytes first = Footprint(a, period);
    const Bytes second = Footprint(b, period);
    const int64_t gap = FloorMod(second.begin - first.begin, period);
    if (gap >= first.size && gap + second.size <= period) return true;
  }
  return false;
}

}  // namespace

bool MayOverlapItself(const Dims& shape, const Dims& strides) {
  for (int64_t size : shape) {
    if (size == 0) return false;
  }
  for (int i = 0; i < shape.size(); ++i) {
    if (shape[i] == 1) continue;
    int64_t inner_reach = 0;
    for (int j = 0; j < shape.size(); ++j) {
      if (j != i && std::abs(strides[j]) <= std::abs(strides[i])) {
        inner_reach += (shape[j] - 1) * std::abs(strides[j]);
      }
    }
    if (std::abs(strides[i]) <= inner_reach) return true;
  }
  return false;
}

bool MayOverlap(const TensorView& a, const TensorView& b) {
  const Bytes first = Footprint(a, 0);
  const Bytes second = Footprint(b, 0);
  if (first.begin + first.size <= second.begin || second.begin + second.size <= first.begin) {
    return false;
  }
  if (a.empty() || b.empty()) return false;
  return !ApartModuloStridesOf(a, b) && !ApartModuloStridesOf(b, a);
}

}  // namespace haloconv
