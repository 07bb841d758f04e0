// What two spare warps of the halo kernel do to a stage of the source before it is multiplied.
#ifndef HALOCONV_OPS_CONV_CUDA_HALO_PREPARING_CUH_
#define HALOCONV_OPS_CONV_CUDA_HALO_PREPARING_CUH_

#include <cstdint>

#include "ops/conv/cuda/halo_params.h"
#include "ops/conv/cuda/split.cuh"

namespace haloconv::cuda {

inline constexpr int kPreparingThreads = 64;

// Writes the plane of corrections. An element keeps its place, so the swizzle does not matter.
template <int kInFlight>
__device__ __forceinline__ void SplitStage(const HaloParams& p, uint8_t* stage) {
  const auto split = [&](uint8_t* at, uint4 bits) {
    const uint4 corrections = {SplitSource(bits.x), SplitSource(bits.y), SplitSource(bits.z),
                               SplitSource(bits.w)};
    *reinterpret_cast<uint4*>(at) = bits;
    *reinterpret_cast<uint4*>(at + p.input_stage_bytes / 2) = corrections;
  };
  // A plane is a multiple of this.
  constexpr int kRound = 16 * kPreparingThreads;
  uint8_t* at = stage + threadIdx.x % kPreparingThreads * 16;
  int left = p.input_stage_bytes / 2;
#pragma unroll 1
  for (; left >= kInFlight * kRound; left -= kInFlight * kRound, at += kInFlight * kRound) {
    uint4 loaded[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i)
      loaded[i] = *reinterpret_cast<const uint4*>(at + i * kRound);
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) split(at + i * kRound, loaded[i]);
  }
#pragma unroll 1
  for (; left > 0; left -= kRound, at += kRound) split(at, *reinterpret_cast<const uint4*>(at));
}

// Transposes each swizzled square of 32 channels by 32 pixels in place. A thread moves 4 x 4
// floats. Both ends of a move belong to one warp, and every eight threads touch all banks.
__device__ __forceinline__ void TurnStage(const HaloParams& p, uint8_t* stage) {
  constexpr int kRowBytes = 4 * kTurnedSide;
  const auto corner = [](int rows, int vector) {
    return 4 * kRowBytes * rows + 16 * (vector ^ rows % 2 * 4);
  };
  const int channels = threadIdx.x % 8;
  const int pixels = channels ^ threadIdx.x % kPreparingThreads / 8;
  const int end = p.box_bytes;
#pragma unroll 1
  for (int from = corner(channels, pixels), to = corner(pixels, channels); from < end;
       from += kTurnedSide * kRowBytes, to += kTurnedSide * kRowBytes) {
    const auto row = [&](int first, int i) -> uint4& {
      return *reinterpret_cast<uint4*>(stage + (first ^ i * (kRowBytes + 16)));
    };
    const uint4 a = row(from, 0), b = row(from, 1), c = row(from, 2), d = row(from, 3);
    __syncwarp();
    row(to, 0) = {a.x, b.x, c.x, d.x};
    row(to, 1) = {a.y, b.y, c.y, d.y};
    row(to, 2) = {a.z, b.z, c.z, d.z};
    row(to, 3) = {a.w, b.w, c.w, d.w};
  }
}

// Replaces the zeros that TMA has put in the padding of a box that begins at `start`. The swizzle
// keeps a pixel's bytes among themselves.
__device__ __forceinline__ void PadWithZeroPoint(const HaloParams& p, const int (&start)[kAxes],
                                                 uint8_t* stage) {
  const auto is_outside = [&](int axis, int index) {
    return static_cast<uint32_t>(start[axis] + index * p.axes[axis].in_stride) >=
           p.axes[axis].in_size;
  };
  bool padded = false;
#pragma unroll
  for (int i = 0; i < kAxes; ++i)
    padded |= is_outside(i, 0) | is_outside(i, p.axes[i].box.divisor() - 1);
  if (!padded) return;
  const uint32_t word = (p.epilogue.fusion.source_zero_point & 0xFF) * 0x01010101U;
#pragma unroll 1
  for (uint32_t pixel = threadIdx.x % kPreparingThreads; pixel * p.staged_channels < p.box_bytes;
       pixel += kPreparingThreads) {
    uint32_t rest = pixel;
    bool outside = false;
#pragma unroll
    for (int i = kAxes - 1; i >= 0; --i) outside |= is_outside(i, p.axes[i].box.Peel(rest));
#pragma unroll 1
    for (int byte = 0; outside && byte < p.staged_channels; byte += 16)
      *reinterpret_cast<uint4*>(stage + pixel * p.staged_channels + byte) = {word, word, word,
                                                                             word};
  }
}

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_HALO_PREPARING_CUH_
