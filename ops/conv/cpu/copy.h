// Copies and converts strided matrices: the one way in and out of the kernels' fp32 scratch memory.
#ifndef HALOCONV_OPS_CONV_CPU_COPY_H_
#define HALOCONV_OPS_CONV_CPU_COPY_H_

#include <cstdint>

#include "platform/dtype.h"

namespace haloconv::cpu {

// Part of a tensor whose dtype is known only at run time.
struct TensorMatrix {
  DType dtype;
  const void* data;
  int64_t offset;
  int64_t row_stride;
  int64_t column_stride;
  // Fetching subtracts it.
  int32_t zero_point = 0;

  TensorMatrix From(int64_t row, int64_t column) const {
    TensorMatrix part = *this;
    part.offset += row * row_stride + column * column_stride;
    return part;
  }

  template <class T>
  T* Row(int64_t row) const {
    return static_cast<T*>(const_cast<void*>(data)) + offset + row * row_stride;
  }
  // Only for fp32.
  float* Floats() const { return Row<float>(0); }
};

// Scratch matrices have contiguous rows, `pitch` apart.
struct Copies {
  void (*fetch)(const TensorMatrix& from, float* to, int64_t pitch, int64_t rows, int64_t columns);
  // Into [block of columns][row][kBlock].
  void (*fetch_blocks)(const TensorMatrix& from, float* to, int64_t block_stride, int64_t rows,
                       int64_t columns);
  // The same for bytes, four columns to a word. Signed ones are raised by 128. Bytes past the last
  // column get any value.
  void (*fetch_quads)(const TensorMatrix& from, float* to, int64_t block_stride, int64_t rows,
                      int64_t columns);
  // The same, two columns to a word, as int16 less the zero point.
  void (*fetch_shorts)(const TensorMatrix& from, float* to, int64_t block_stride, int64_t rows,
                       int64_t columns);
  void (*deliver)(const float* from, int64_t pitch, const TensorMatrix& to, int64_t rows,
                  int64_t columns);
};

const Copies& CopiesFor(int64_t target);

}  // namespace haloconv::cpu

#endif  // HALOCONV_OPS_CONV_CPU_COPY_H_
