// Copies and converts strided matrices: the one way in and out of the kernels' fp32 scratch memory.
#if defined(HALOCONV_OPS_CONV_CPU_COPY_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef HALOCONV_OPS_CONV_CPU_COPY_INL_H_
#undef HALOCONV_OPS_CONV_CPU_COPY_INL_H_
#else
#define HALOCONV_OPS_CONV_CPU_COPY_INL_H_
#endif

#include "hwy/highway.h"
#include "tiling/cpu/geometry.h"

HWY_BEFORE_NAMESPACE();
namespace haloconv::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::CappedTag<float, kBlock>;
using Vector = hn::Vec<Tag>;
inline constexpr int kLanes = HWY_MAX_LANES_D(Tag);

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

// `from` has contiguous rows and `to` contiguous columns.
template <class From, class To>
HWY_INLINE void CopyTransposing(Matrix<const From> from, Matrix<To> to, int64_t rows,
                                int64_t columns) {
  const hn::FixedTag<float, 4> d;
  const int64_t whole_rows = rows / 4 * 4;
  const int64_t whole_columns = columns / 4 * 4;
  for (int64_t row = 0; row < whole_rows; row += 4) {
    for (int64_t column = 0; column < whole_columns; column += 4) {
      const auto r0 = LoadAsFloat(d, from.At(row, 0) + column);
      const auto r1 = LoadAsFloat(d, from.At(row + 1, 0) + column);
      const auto r2 = LoadAsFloat(d, from.At(row + 2, 0) + column);
      const auto r3 = LoadAsFloat(d, from.At(row + 3, 0) + column);
      const auto low02 = hn::InterleaveLower(d, r0, r2);
      const auto low13 = hn::InterleaveLower(d, r1, r3);
      const auto high02 = hn::InterleaveUpper(d, r0, r2);
      const auto high13 = hn::InterleaveUpper(d, r1, r3);
      StoreFromFloat(hn::InterleaveLower(d, low02, low13), d, to.At(0, column) + row);
      StoreFromFloat(hn::InterleaveUpper(d, low02, low13), d, to.At(0, column + 1) + row);
      StoreFromFloat(hn::InterleaveLower(d, high02, high13), d, to.At(0, column + 2) + row);
      StoreFromFloat(hn::InterleaveUpper(d, high02, high13), d, to.At(0, column + 3) + row);
    }
  }
  CopyElements(from.From(0, whole_columns), to.From(0, whole_columns), whole_rows,
               columns - whole_columns);
  CopyElements(from.From(whole_rows, 0), to.From(whole_rows, 0), rows - whole_rows, columns);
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
    return CopyTransposing(from, to, rows, columns);
  CopyElements(from, to, rows, columns);
}

// Part of a tensor whose dtype is known only at run time.
struct TensorMatrix {
  DType dtype;
  const void* data;
  int64_t offset;
  int64_t row_stride;
  int64_t column_stride;
};

// Scratch matrices have contiguous rows, `pitch` apart.
inline void Fetch(const TensorMatrix& from, float* to, int64_t pitch, int64_t rows,
                  int64_t columns) {
  WithElement(from.dtype, [&]<class T>() HWY_ATTR {
    CopyMatrix<T, float>(
        {static_cast<const T*>(from.data) + from.offset, from.row_stride, from.column_stride},
        {to, pitch, 1}, rows, columns);
  });
}

inline void Deliver(const float* from, int64_t pitch, const TensorMatrix& to, int64_t rows,
                    int64_t columns) {
  WithElement(to.dtype, [&]<class T>() HWY_ATTR {
    CopyMatrix<float, T>(
        {from, pitch, 1},
        {static_cast<T*>(const_cast<void*>(to.data)) + to.offset, to.row_stride, to.column_stride},
        rows, columns);
  });
}

}  // namespace haloconv::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
