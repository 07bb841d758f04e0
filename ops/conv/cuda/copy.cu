// Copies a source of any strides into the layout of tiling/cuda/source_copy.h.
//
// Neighbouring threads read neighbouring pixels, which suits channels-first. The tile turns in
// shared memory, and neighbouring threads write neighbouring vectors of channels.
#include "ops/conv/cuda/copy_params.h"
#include "ops/conv/cuda/ptx.cuh"

namespace haloconv::cuda {
namespace {

constexpr int kVector = 8;
constexpr int kRounds = kCopyTileVectors / kCopyThreads;

__device__ __forceinline__ void Read(const CopyParams& p, uint32_t pixel, uint32_t vector,
                                     uint16_t (&values)[kVector]) {
  const bool exists = pixel < p.pixels && vector < p.pixel_vectors;
  const int channel = p.group_vectors.Peel(vector) * kVector;
  int64_t offset = static_cast<int>(vector * p.channels + channel) * p.layout.channel;
#pragma unroll
  for (int i = kAxes - 1; i >= 0; --i) offset += p.sizes[i].Peel(pixel) * p.layout.space[i];
  const uint16_t* from = static_cast<const uint16_t*>(p.source) + offset + pixel * p.layout.outer;
  const int count = exists ? p.channels - channel : 0;
#pragma unroll
  for (int i = 0; i < kVector; ++i, from += p.layout.channel) values[i] = i < count ? *from : 0;
}

// How far one channel of an unrolled copy reads from its pixel's first tap.
struct alignas(16) Shift {
  int at[kAxes];
  int exists;
  int64_t offset;
};

__device__ __forceinline__ Shift FindShift(const CopyParams& p, uint32_t channel) {
  const Unrolling::Origin origin = p.unrolling.Find(channel);
  Shift shift{.exists = origin.exists, .offset = origin.channel * p.layout.channel};
#pragma unroll
  for (int i = 0; i < kAxes; ++i) {
    shift.at[i] = origin.tap[i] * p.reach[i].tap_distance;
    shift.offset += shift.at[i] * p.layout.space[i];
  }
  return shift;
}

__device__ __forceinline__ void ReadUnrolled(const CopyParams& p, uint32_t pixel,
                                             const Shift* shifts, uint16_t (&values)[kVector]) {
  const bool exists = pixel < p.pixels;
  int at[kAxes];
  const auto* from = static_cast<const uint16_t*>(p.source);
#pragma unroll
  for (int i = kAxes - 1; i >= 0; --i) {
    at[i] = p.sizes[i].Peel(pixel) * p.reach[i].stride - p.reach[i].padding;
    from += at[i] * p.layout.space[i];
  }
  from += pixel * p.layout.outer;
#pragma unroll
  for (int k = 0; k < kVector; ++k) {
    const Shift shift = shifts[k];
    bool inside = exists & shift.exists;
#pragma unroll
    for (int i = 0; i < kAxes; ++i)
      inside &= static_cast<uint32_t>(at[i]) + shift.at[i] < p.reach[i].in_size;
    values[k] = inside ? from[shift.offset] : 0;
  }
}

template <bool kUnrolled>
__global__ void __launch_bounds__(kCopyThreads, 4) Copy(const __grid_constant__ CopyParams p) {
  __shared__ uint4 tile[kCopyTileVectors];
  const int width = 1 << p.tile_width_log2;
  const int height = kCopyTileVectors >> p.tile_width_log2;
  uint32_t block = blockIdx.x;
  const uint32_t first_vector = p.tiles_across.Peel(block) * width;
  const uint32_t first_pixel = block * height;
  // Spreads a column of the tile over all banks.
  const auto swizzled = [&](int index) { return index ^ (index >> 3 & (width - 1)); };
  __shared__ Shift shifts[8 * kVector];
  if constexpr (kUnrolled) {
    if (threadIdx.x < width * kVector)
      shifts[threadIdx.x] = FindShift(p, first_vector * kVector + threadIdx.x);
    __syncthreads();
  }
  AdmitNextKernel();
  // One block waits, so that this kernel does not end before the packing does.
  if (!p.follows_packing || blockIdx.x == gridDim.x - 1) WaitForPreviousKernel();

  alignas(16) uint16_t values[kRounds][kVector];
  int places[kRounds];
#pragma unroll
  for (int round = 0; round < kRounds; ++round) {
    const int unit = round * kCopyThreads + threadIdx.x;
    const int row = unit & (height - 1);
    const int column = (unit << p.tile_width_log2) / kCopyTileVectors;
    if constexpr (kUnrolled) {
      ReadUnrolled(p, first_pixel + row, shifts + column * kVector, values[round]);
    } else {
      Read(p, first_pixel + row, first_vector + column, values[round]);
    }
    places[round] = swizzled(row * width + column);
  }
#pragma unroll
  for (int round = 0; round < kRounds; ++round)
    tile[places[round]] = reinterpret_cast<const uint4&>(values[round]);
  __syncthreads();
#pragma unroll
  for (int round = 0; round < kRounds; ++round) {
    const int unit = round * kCopyThreads + threadIdx.x;
    const uint32_t pixel = first_pixel + (unit >> p.tile_width_log2);
    const uint32_t vector = first_vector + (unit & (width - 1));
    if (pixel >= p.pixels || vector >= p.pixel_vectors) continue;
    static_cast<uint4*>(p.copy)[pixel * p.pixel_vectors + vector] = tile[swizzled(unit)];
  }
}

}  // namespace

const void* CopyKernel(bool unrolled) {
  return reinterpret_cast<const void*>(unrolled ? Copy<true> : Copy<false>);
}

}  // namespace haloconv::cuda
