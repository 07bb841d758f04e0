// Copies a dense channels-last result into a view of any strides.
//
// Neighbouring threads read neighbouring vectors of channels. The tile turns in shared memory, and
// neighbouring threads write neighbouring pixels, which suits channels-first.
#include "ops/conv/cuda/copy_params.h"
#include "ops/conv/cuda/ptx.cuh"

namespace haloconv::cuda {
namespace {

constexpr int kVector = 8;

// Zeros past the last channel or pixel.
__device__ __forceinline__ uint4 Read(const ResultCopyParams& p, uint32_t pixel, int channel) {
  const uint16_t* const from = p.copy + int64_t{pixel} * p.channels + channel;
  const int count = pixel < p.pixels ? p.channels - channel : 0;
  if (p.channels % kVector == 0) return count > 0 ? *reinterpret_cast<const uint4*>(from) : uint4{};
  alignas(16) uint16_t values[kVector];
#pragma unroll
  for (int i = 0; i < kVector; ++i) values[i] = i < count ? from[i] : 0;
  return reinterpret_cast<const uint4&>(values);
}

// Each thread writes kPixels pixels of eight channels at a time.
template <int kPixels>
__global__ void __launch_bounds__(kCopyThreads, 4)
    CopyResult(const __grid_constant__ ResultCopyParams p) {
  constexpr int kRounds = kCopyTileVectors / kCopyThreads;
  __shared__ uint4 tile[kCopyTileVectors];
  const int width = 1 << p.tile_width_log2;
  const int height = kCopyTileVectors >> p.tile_width_log2;
  uint32_t block = blockIdx.x;
  const int first_channel = p.tiles_across.Peel(block) * width * kVector;
  const uint32_t first_pixel = block * height;
  // Spreads a column of the tile over all banks.
  const auto swizzled = [&](int index) {
    return index ^ (index >> (2 + kPixels) & (width * kPixels - 1) & 7);
  };
  JoinStream();

  uint4 vectors[kRounds];
#pragma unroll
  for (int round = 0; round < kRounds; ++round) {
    const int unit = round * kCopyThreads + threadIdx.x;
    vectors[round] = Read(p, first_pixel + (unit >> p.tile_width_log2),
                          first_channel + (unit & (width - 1)) * kVector);
  }
#pragma unroll
  for (int round = 0; round < kRounds; ++round)
    tile[swizzled(round * kCopyThreads + threadIdx.x)] = vectors[round];
  __syncthreads();
#pragma unroll
  for (int round = 0; round < kRounds / kPixels; ++round) {
    const int unit = (round * kCopyThreads + threadIdx.x) * kPixels;
    const int row = unit & (height - 1);
    const int column = (unit << p.tile_width_log2) / kCopyTileVectors;
    uint32_t pixel = first_pixel + row;
    const int channel = first_channel + column * kVector;
    const int count = pixel < p.pixels ? p.channels - channel : 0;
    int64_t offset = channel * p.layout.channel;
#pragma unroll
    for (int i = kAxes - 1; i >= 0; --i) offset += p.sizes[i].Peel(pixel) * p.layout.space[i];
    uint16_t* to = p.result + offset + pixel * p.layout.outer;
    alignas(16) uint16_t values[kPixels][kVector];
#pragma unroll
    for (int i = 0; i < kPixels; ++i)
      reinterpret_cast<uint4&>(values[i]) = tile[swizzled((row + i) * width + column)];
#pragma unroll
    for (int i = 0; i < kVector; ++i, to += p.layout.channel) {
      if (i >= count) continue;
      if constexpr (kPixels == 2) {
        *reinterpret_cast<uint32_t*>(to) = values[0][i] | values[1][i] << 16;
      } else {
        *to = values[0][i];
      }
    }
  }
}

}  // namespace

const void* ResultCopyKernel(bool pairs) {
  return reinterpret_cast<const void*>(pairs ? CopyResult<2> : CopyResult<1>);
}

}  // namespace haloconv::cuda
