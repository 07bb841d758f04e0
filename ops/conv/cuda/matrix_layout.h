// How wgmma finds a matrix in shared memory.
#ifndef HALOCONV_OPS_CONV_CUDA_MATRIX_LAYOUT_H_
#define HALOCONV_OPS_CONV_CUDA_MATRIX_LAYOUT_H_

#include <cstdint>

namespace haloconv::cuda {

// A wgmma descriptor's low word is a shared-memory address in units of 16 bytes. Its high word is
// this, for rows of `row_bytes` as TMA swizzles them, in groups of eight that are `group_bytes`
// apart.
//
// The swizzle is a function of the address, so a matrix may begin at any row of a TMA box and its
// groups may be any number of rows apart. NVIDIA does not promise this; the conformance test checks
// it.
constexpr uint32_t MatrixLayout(uint32_t row_bytes, uint32_t group_bytes) {
  const uint32_t swizzle = row_bytes == 128 ? 1 : row_bytes == 64 ? 2 : 3;
  return group_bytes / 16 | swizzle << 30;
}

// For a transposed matrix wider than its rows: the bytes from one set of rows to the next. It is a
// part of the low word.
constexpr uint32_t LeadingOffset(uint32_t bytes) { return bytes / 16 << 16; }

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_MATRIX_LAYOUT_H_
