// How tensor cores take each dtype, and how long a sum they may keep.
#ifndef HALOCONV_TILING_CUDA_FORMATS_H_
#define HALOCONV_TILING_CUDA_FORMATS_H_

#include <cstdint>

#include "tiling/lowering.h"

namespace haloconv::cuda {

// All but the first end in the full epilogue.
enum class Format : uint8_t {
  // bf16 or fp16, and at most a bias.
  kPlain,
  kFused,
  kTf32,
  // Strict fp32: see ops/conv/cuda/split.cuh.
  kSplit,
  kBytes,
};

constexpr Format FormatOf(const LoweredConv& conv) {
  if (IsByte(conv.dtype)) return Format::kBytes;
  if (conv.dtype == DType::kFp32) return conv.allow_tf32 ? Format::kTf32 : Format::kSplit;
  return conv.fusion.active ? Format::kFused : Format::kPlain;
}

// A split operand has a second plane, of corrections, which is as large as the first.
constexpr int Planes(Format format) { return format == Format::kSplit ? 2 : 1; }

// One step of a product takes this much of each operand's rows, whatever the dtype.
inline constexpr int kStepBytes = 32;

constexpr int64_t StepChannels(DType dtype) { return kStepBytes / SizeOf(dtype); }

// Tensor cores truncate as they add, so a running sum drifts by about 2e-8 a step. After this many,
// it must move to another for a result of that dtype to keep the contract.
constexpr int64_t MostSteps(DType result, bool allow_tf32) {
  if (result == DType::kBf16) return 1 << 15;
  return result == DType::kFp16 || allow_tf32 ? 1 << 12 : 96;
}

// A split product's errors leave room for fewer.
inline constexpr int kMostSplitSteps = 54;

// For a kernel that keeps one running sum, or with split operands one total of those.
constexpr int64_t MostTerms(const LoweredConv& conv) {
  if (IsByte(conv.dtype)) return int64_t{1} << 31;
  if (FormatOf(conv) == Format::kSplit) return 1 << 16;
  return MostSteps(conv.result_dtype, conv.allow_tf32) * StepChannels(conv.dtype);
}

// A weight gradient of fp32 tensors cuts them into this many pieces of bf16, each 2^8 times smaller
// than the last, and multiplies the pairs whose ranks add up to less.
constexpr int Pieces(const LoweredConv& conv) {
  return conv.dtype != DType::kFp32 ? 1 : conv.allow_tf32 ? 2 : 3;
}

// A piece is kept this many times larger than it is, for each rank, lest it underflow.
inline constexpr float kPieceScale = 256;

}  // namespace haloconv::cuda

#endif  // HALOCONV_TILING_CUDA_FORMATS_H_
