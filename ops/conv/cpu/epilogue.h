// The epilogue's arithmetic, for every kernel and dtype. See ConvProblem::Epilogue.
#ifndef HALOCONV_OPS_CONV_CPU_EPILOGUE_H_
#define HALOCONV_OPS_CONV_CPU_EPILOGUE_H_

#include <cstdint>

#include "ops/conv/cpu/copy.h"
#include "tiling/fusion.h"

namespace haloconv::cpu {

enum class Sums : uint8_t {
  kFloats,
  // Floats that are exact integers.
  kWholeFloats,
  // The bits of int32 values.
  kIntegers,
};

// Every array is read, and the results are written, in whole vectors.
struct EpilogueBlock {
  const Fusion& fusion;
  Sums kind;
  bool integer_result;
  const float* sums;
  int64_t sums_pitch;
  // For each column. The offsets join integer sums. An exact fusion's biases are int32 bits.
  const int32_t* offsets;
  const float* scales;
  const float* biases;
  // Both have contiguous rows and one dtype. An exact fusion stores the bits of int32 values.
  TensorMatrix residual;
  TensorMatrix results;
  bool stream;
  int64_t rows;
  int64_t columns;
};

using EpilogueLoop = void (*)(const EpilogueBlock&);

EpilogueLoop EpilogueFor(int64_t target);

}  // namespace haloconv::cpu

#endif  // HALOCONV_OPS_CONV_CPU_EPILOGUE_H_
