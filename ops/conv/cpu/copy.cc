#include "ops/conv/cpu/copy.h"

#include <algorithm>
#include <bit>
#include <type_traits>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/conv/cpu/copy.cc"
// clang-format off
#include "ops/conv/cpu/targets.h"
#include "hwy/foreach_target.h"
#include "ops/conv/cpu/vectors-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace haloconv::cpu::HWY_NAMESPACE {
namespace {

// Calls visit.operator()<T>() with the element type.
template <class Visit>
HWY_INLINE void WithElement(DType dtype, Visit visit) {
  if (dtype == DType::kFp32) return visit.template operator()<float>();
  if (dtype == DType::kFp16) return visit.template operator()<hwy::float16_t>();
  visit.template operator()<hwy::bfloat16_t>();
}

// Where the processor cannot convert fp16, Highway's vector emulation loses NaN and infinity.
template <class T>
inline constexpr bool kConvertsByLane =
    std::is_same_v<T, hwy::float16_t> && (HWY_TARGET & (HWY_AVX2 | HWY_AVX3 | HWY_ALL_NEON)) == 0;

template <class D, class T>
HWY_INLINE hn::Vec<D> LoadAsFloat(D d, const T* from) {
  if constexpr (std::is_same_v<T, float>) {
    return hn::LoadU(d, from);
  } else if constexpr (kConvertsByLane<T>) {
    float lanes[HWY_MAX_LANES_D(D)];
    std::transform(from, from + std::size(lanes), lanes, hwy::F32FromF16);
    return hn::LoadU(d, lanes);
  } else {
    return hn::PromoteTo(d, hn::LoadU(hn::Rebind<T, D>(), from));
  }
}

template <class D, class T>
HWY_INLINE void StoreFromFloat(hn::Vec<D> values, D d, T* to) {
  if constexpr (std::is_same_v<T, float>) {
    hn::StoreU(values, d, to);
  } else if constexpr (kConvertsByLane<T>) {
    float lanes[HWY_MAX_LANES_D(D)];
    hn::StoreU(values, d, lanes);
    std::ranges::transform(lanes, to, hwy::F16FromF32);
  } else {
    const hn::Rebind<T, D> narrow;
    hn::StoreU(hn::DemoteTo(narrow, values), narrow, to);
  }
}

template <class T>
struct Matrix {
  T* data;
  int64_t row_stride;
  int64_t column_stride;

  HWY_INLINE T* At(int64_t row, int64_t column) const {
    return data + row * row_stride + column * column_stride;
  }
  HWY_INLINE Matrix From(int64_t row, int64_t column) const {
    return {At(row, column), row_stride, column_stride};
  }
  HWY_INLINE Matrix Transposed() const { return {data, column_stride, row_stride}; }
};

// One-lane vectors round exactly as whole ones do, so a result's bits do not depend on its path.
template <class From, class To>
HWY_INLINE void CopyElements(Matrix<const From> from, Matrix<To> to, int64_t rows,
                             int64_t columns) {
  const hn::CappedTag<float, 1> one;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      StoreFromFloat(LoadAsFloat(one, from.At(row, column)), one, to.At(row, column));
    }
  }
}

// Both have contiguous rows.
template <class From, class To>
HWY_INLINE void CopyRows(Matrix<const From> from, Matrix<To> to, int64_t rows, int64_t columns) {
  const Tag d;
  const int64_t whole = columns / kLanes * kLanes;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < whole; column += kLanes) {
      StoreFromFloat(LoadAsFloat(d, from.At(row, 0) + column), d, to.At(row, 0) + column);
    }
  }
  if (whole == columns) return;
  if constexpr (std::is_same_v<From, To>) {
    for (int64_t row = 0; row < rows; ++row) {
      hn::SafeCopyN(columns - whole, d, from.At(row, whole), to.At(row, whole));
    }
  } else {
    CopyElements(from.From(0, whole), to.From(0, whole), rows, columns - whole);
  }
}

// `from` has contiguous rows and `to` contiguous columns. It goes by squares, of which the last
// overlap their neighbours.
template <int kSide, class From, class To>
HWY_INLINE void CopyTransposing(Matrix<const From> from, Matrix<To> to, int64_t rows,
                                int64_t columns) {
  if (rows < kSide || columns < kSide) {
    if constexpr (kSide > 4) return CopyTransposing<4>(from, to, rows, columns);
    return CopyElements(from, to, rows, columns);
  }
  constexpr int kRounds = std::countr_zero<unsigned>(kSide);
  const hn::FixedTag<float, kSide> d;
  for (int64_t top = 0; top < rows; top += kSide) {
    const int64_t row = std::min(top, rows - kSide);
    for (int64_t left = 0; left < columns; left += kSide) {
      const int64_t column = std::min(left, columns - kSide);
      hn::Vec<decltype(d)> square[kSide];
      HWY_UNROLL(16)
      for (int i = 0; i < kSide; ++i) square[i] = LoadAsFloat(d, from.At(row + i, 0) + column);
      HWY_UNROLL(4)
      for (int round = 0; round < kRounds; ++round) {
        hn::Vec<decltype(d)> zipped[kSide];
        HWY_UNROLL(8)
        for (int i = 0; i < kSide / 2; ++i) {
          zipped[2 * i] = hn::InterleaveWholeLower(d, square[i], square[i + kSide / 2]);
          zipped[2 * i + 1] = hn::InterleaveWholeUpper(d, square[i], square[i + kSide / 2]);
        }
        HWY_UNROLL(16)
        for (int i = 0; i < kSide; ++i) square[i] = zipped[i];
      }
      HWY_UNROLL(16)
      for (int i = 0; i < kSide; ++i) StoreFromFloat(square[i], d, to.At(0, column + i) + row);
    }
  }
}

template <class From, class To>
HWY_NOINLINE void CopyMatrix(Matrix<const From> from, Matrix<To> to, int64_t rows,
                             int64_t columns) {
  if (from.column_stride != 1 && from.row_stride == 1) {
    from = from.Transposed();
    to = to.Transposed();
    std::swap(rows, columns);
  }
  if (from.column_stride == 1 && to.column_stride == 1) return CopyRows(from, to, rows, columns);
  if (from.column_stride == 1 && to.row_stride == 1)
    return CopyTransposing<kLanes>(from, to, rows, columns);
  CopyElements(from, to, rows, columns);
}

void Fetch(const TensorMatrix& from, float* to, int64_t pitch, int64_t rows, int64_t columns) {
  WithElement(from.dtype, [&]<class T>() HWY_ATTR {
    CopyMatrix<T, float>(
        {static_cast<const T*>(from.data) + from.offset, from.row_stride, from.column_stride},
        {to, pitch, 1}, rows, columns);
  });
}

void Deliver(const float* from, int64_t pitch, const TensorMatrix& to, int64_t rows,
             int64_t columns) {
  WithElement(to.dtype, [&]<class T>() HWY_ATTR {
    CopyMatrix<float, T>(
        {from, pitch, 1},
        {static_cast<T*>(const_cast<void*>(to.data)) + to.offset, to.row_stride, to.column_stride},
        rows, columns);
  });
}

constexpr Copies kTable = {Fetch, Deliver};

}  // namespace
}  // namespace haloconv::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace haloconv::cpu {

const Copies& CopiesFor(int64_t target) { HALOCONV_RETURN_TABLE_OF_TARGET(); }

}  // namespace haloconv::cpu
#endif
