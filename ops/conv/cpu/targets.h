// Compiles a file once for each instruction set. The file defines HWY_TARGET_INCLUDE and includes
// this header, then hwy/foreach_target.h, then vectors-inl.h.
#ifndef HALOCONV_OPS_CONV_CPU_TARGETS_H_
#define HALOCONV_OPS_CONV_CPU_TARGETS_H_

// The kernels keep arrays of vectors, which scalable targets cannot. Of what the refinements of
// AVX3 add, they use only dot products, in a file that defines HALOCONV_WITH_DOT_PRODUCTS.
#ifdef HALOCONV_WITH_DOT_PRODUCTS
#define HALOCONV_UNUSED_TARGETS 0
#else
#define HALOCONV_UNUSED_TARGETS (HWY_AVX3_ZEN4 | HWY_AVX3_DL)
#endif
#define HWY_DISABLED_TARGETS                                                                   \
  (HALOCONV_UNUSED_TARGETS | HWY_AVX10_2 | HWY_AVX3_SPR | HWY_SSE4 | HWY_SSSE3 | HWY_ALL_SVE | \
   HWY_RVV | HWY_SCALAR)

// The body of a function that returns the file's kTable for its argument `target`.
#define HALOCONV_RETURN_TABLE_OF_TARGET()     \
  HWY_VISIT_TARGETS(HALOCONV_RETURN_TABLE_IF) \
  return HWY_STATIC_DISPATCH(kTable)
#define HALOCONV_RETURN_TABLE_IF(TARGET, NAMESPACE) \
  if (target == (TARGET)) return NAMESPACE::kTable;

#endif  // HALOCONV_OPS_CONV_CPU_TARGETS_H_
