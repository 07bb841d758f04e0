// The epilogue's arithmetic, for every kernel and dtype. See ConvProblem::Epilogue.
#ifndef HALOCONV_OPS_CONV_CPU_EPILOGUE_H_
#define HALOCONV_OPS_CONV_CPU_EPILOGUE_H_

#include <cstdint>

#include "tiling/fusion.h"

namespace haloconv::cpu {

enum class Sums : uint8_t {
  kFloats,
  // Floats that are exact integers.
  kWholeFloats,
  // The bits of int32 values.
  kIntegers,
};

// Every array is read, and `values` is written, in whole vectors.
struct EpilogueBlock {
  const Fusion& fusion;
  Sums kind;
  bool integer_result;
  const float* sums;
  int64_t sums_pitch;
  // For each column. The offsets join integer sums.
  const int32_t* offsets;
  const float* scales;
  const float* biases;
  // Holds the residual less its zero point, if there is one. Gets the results: for an exact fusion,
  // the bits of int32 values.
  float* values;
  int64_t values_pitch;
  int64_t rows;
  int64_t columns;
};

using EpilogueLoop = void (*)(const EpilogueBlock&);

EpilogueLoop EpilogueFor(int64_t target);

}  // namespace haloconv::cpu

#endif  // HALOCONV_OPS_CONV_CPU_EPILOGUE_H_
