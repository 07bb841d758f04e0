#include "ops/conv/cpu/copy.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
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

// Loads or stores elements that are kStep apart. A step of 2 serves strided and transposed layers
// whose channels come first.
template <int kStep, class D, class T>
HWY_INLINE hn::Vec<D> LoadSpaced(D d, const T* from) {
  if constexpr (kStep == 1) {
    return LoadAsFloat(d, from);
  } else {
    const auto upper = LoadAsFloat(d, from + HWY_MAX_LANES_D(D) - 1);
    return hn::ConcatEven(d, hn::Reverse2(d, upper), LoadAsFloat(d, from));
  }
}

template <int kStep, class D, class T>
HWY_INLINE void StoreSpaced(hn::Vec<D> values, D d, T* to) {
  if constexpr (kStep == 1) {
    StoreFromFloat(values, d, to);
  } else {
    const auto even = hn::Eq(hn::OddEven(hn::Set(d, 1), hn::Zero(d)), hn::Zero(d));
    hn::BlendedStore(hn::InterleaveWholeLower(d, values, values), even, d, to);
    hn::BlendedStore(hn::InterleaveWholeUpper(d, values, values), hn::Not(even), d,
                     to + HWY_MAX_LANES_D(D) - 1);
  }
}

// Neighbours are kFromStep apart in a row of `from`, and kToStep apart in a column of `to`. It goes
// by squares, of which the last overlap their neighbours.
template <int kSide, int kFromStep = 1, int kToStep = 1, class From, class To>
HWY_NOINLINE void CopyTransposing(Matrix<const From> from, Matrix<To> to, int64_t rows,
                                  int64_t columns) {
  if (rows < kSide || columns < kSide) {
    if constexpr (kSide > 4) return CopyTransposing<4, kFromStep, kToStep>(from, to, rows, columns);
    return CopyElements(from, to, rows, columns);
  }
  constexpr int kRounds = std::countr_zero<unsigned>(kSide);
  const hn::FixedTag<float, kSide> d;
  // The inner loop follows the lines of the matrix that lies more widely, which is the tensor.
  const bool down = std::abs(to.column_stride) > std::abs(from.row_stride);
  for (int64_t outer = 0; outer < (down ? columns : rows); outer += kSide) {
    for (int64_t inner = 0; inner < (down ? rows : columns); inner += kSide) {
      const int64_t row = std::min(down ? inner : outer, rows - kSide);
      const int64_t column = std::min(down ? outer : inner, columns - kSide);
      hn::Vec<decltype(d)> square[kSide];
      HWY_UNROLL(16)
      for (int i = 0; i < kSide; ++i)
        square[i] = LoadSpaced<kFromStep>(d, from.At(row + i, 0) + column * kFromStep);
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
      for (int i = 0; i < kSide; ++i)
        StoreSpaced<kToStep>(square[i], d, to.At(0, column + i) + row * kToStep);
    }
  }
}

template <class From, class To>
HWY_NOINLINE void CopyMatrix(Matrix<const From> from, Matrix<To> to, int64_t rows,
                             int64_t columns) {
  const auto transpose = [&] {
    from = from.Transposed();
    to = to.Transposed();
    std::swap(rows, columns);
  };
  if (from.column_stride != 1 && from.row_stride == 1) transpose();
  if (from.column_stride == 1 && to.column_stride == 1) return CopyRows(from, to, rows, columns);
  if (from.column_stride == 1 && to.row_stride == 1) {
    return CopyTransposing<kLanes>(from, to, rows, columns);
  }
  if constexpr (std::is_same_v<From, To>) {
    if (from.row_stride == 2 && to.column_stride == 1) {
      transpose();
      return CopyTransposing<kLanes, 2, 1>(from, to, rows, columns);
    }
    // Only masked stores leave the elements in between to other threads.
    if (kLanes == kBlock && from.column_stride == 1 && to.row_stride == 2) {
      return CopyTransposing<kLanes, 1, 2>(from, to, rows, columns);
    }
  }
  if (std::abs(from.row_stride) + std::abs(to.row_stride) <
      std::abs(from.column_stride) + std::abs(to.column_stride)) {
    transpose();
  }
  CopyElements(from, to, rows, columns);
}

void Fetch(const TensorMatrix& from, float* to, int64_t pitch, int64_t rows, int64_t columns) {
  WithElement(from.dtype, [&]<class T>() HWY_ATTR {
    CopyMatrix<T, float>(
        {static_cast<const T*>(from.data) + from.offset, from.row_stride, from.column_stride},
        {to, pitch, 1}, rows, columns);
  });
  if (from.zero_point == 0) return;
  const auto zero_point = static_cast<float>(from.zero_point);
  for (int64_t row = 0; row < rows; ++row, to += pitch) {
    for (int64_t column = 0; column < columns; ++column) to[column] -= zero_point;
  }
}

void FetchBlocks(const TensorMatrix& from, float* to, int64_t block_stride, int64_t rows,
                 int64_t columns) {
  // Going row by row reads each row's cache lines together.
  const int64_t whole =
      from.column_stride == 1 && from.zero_point == 0 ? columns / kBlock * kBlock : 0;
  if (whole > 0) {
    WithElement(from.dtype, [&]<class T>() HWY_ATTR {
      const T* row = static_cast<const T*>(from.data) + from.offset;
      const int64_t row_stride = from.row_stride;
      for (float* first = to; first != to + rows * kBlock; first += kBlock, row += row_stride) {
        float* block = first;
        for (const T* next = row; next != row + whole; next += kBlock, block += block_stride) {
          HWY_UNROLL(4)
          for (int i = 0; i < kBlock; i += kLanes)
            hn::StoreU(LoadAsFloat(Tag(), next + i), Tag(), block + i);
        }
      }
    });
  }
  for (int64_t column = whole; column < columns; column += kBlock) {
    Fetch(from.From(0, column), to + column / kBlock * block_stride, kBlock, rows,
          std::min(kBlock, columns - column));
  }
}

void FetchQuads(const TensorMatrix& from, float* to, int64_t block_stride, int64_t rows,
                int64_t columns) {
  constexpr int64_t kBytes = 4 * kBlock;
  constexpr int64_t kVectorBytes = int64_t{4} * kLanes;
  const hn::Repartition<uint8_t, Tag> d;
  const uint8_t flip = from.dtype == DType::kInt8 ? 0x80 : 0;
  const Matrix<const uint8_t> source{static_cast<const uint8_t*>(from.data) + from.offset,
                                     from.row_stride, from.column_stride};
  const auto place = [&](int64_t column) {
    return reinterpret_cast<uint8_t*>(to + column / kBytes * block_stride) + column % kBytes;
  };
  if (source.column_stride != 1) {
    for (int64_t column = 0; column < columns; ++column) {
      uint8_t* const first = place(column);
      for (int64_t row = 0; row < rows; ++row) first[row * kBytes] = *source.At(row, column) ^ flip;
    }
    return;
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; column += kVectorBytes) {
      const auto bytes =
          hn::LoadN(d, source.At(row, column), std::min(kVectorBytes, columns - column));
      hn::StoreU(hn::Xor(bytes, hn::Set(d, flip)), d, place(column) + row * kBytes);
    }
  }
}

void FetchShorts(const TensorMatrix& from, float* to, int64_t block_stride, int64_t rows,
                 int64_t columns) {
  constexpr int64_t kShorts = 2 * kBlock;
  constexpr int64_t kVectorShorts = int64_t{2} * kLanes;
  const hn::Repartition<int16_t, Tag> d;
  const hn::Rebind<uint8_t, decltype(d)> narrow;
  // Signed bytes are raised by 128, and so is their zero point.
  const uint8_t flip = from.dtype == DType::kInt8 ? 0x80 : 0;
  const auto zero_point = static_cast<int16_t>(from.zero_point + flip);
  const Matrix<const uint8_t> source{static_cast<const uint8_t*>(from.data) + from.offset,
                                     from.row_stride, from.column_stride};
  const auto place = [&](int64_t row, int64_t column) {
    return reinterpret_cast<int16_t*>(to + column / kShorts * block_stride) + column % kShorts +
           row * kShorts;
  };
  const int64_t whole = source.column_stride == 1 ? columns / kVectorShorts * kVectorShorts : 0;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < whole; column += kVectorShorts) {
      const auto bytes = hn::Xor(hn::LoadU(narrow, source.At(row, column)), hn::Set(narrow, flip));
      hn::StoreU(hn::Sub(hn::PromoteTo(d, bytes), hn::Set(d, zero_point)), d, place(row, column));
    }
  }
  for (int64_t column = whole; column < columns; ++column) {
    for (int64_t row = 0; row < rows; ++row) {
      const auto value = static_cast<int16_t>((*source.At(row, column) ^ flip) - zero_point);
      hwy::CopySameSize(&value, place(row, column));
    }
  }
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

constexpr Copies kTable = {Fetch, FetchBlocks, FetchQuads, FetchShorts, Deliver};

}  // namespace
}  // namespace haloconv::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace haloconv::cpu {

const Copies& CopiesFor(int64_t target) { HALOCONV_RETURN_TABLE_OF_TARGET(); }

}  // namespace haloconv::cpu
#endif
