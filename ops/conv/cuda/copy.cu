// Copies between a view of any strides and a dense channels-last tensor: see
// tiling/cuda/source_copy.h.
//
// In the view, neighbouring threads take neighbouring pixels, which suits channels-first. In the
// dense tensor they take neighbouring vectors of channels. A tile turns in shared memory.
#include <type_traits>

#include "ops/conv/cuda/copy_params.h"
#include "ops/conv/cuda/ptx.cuh"

namespace haloconv::cuda {
namespace {

constexpr int kVector = 8;
constexpr int kRounds = kCopyTileVectors / kCopyThreads;

// In the view, a thread takes kPixels neighbouring pixels at a time.
template <int kPixels>
class Tile {
 public:
  struct Place {
    uint32_t pixel;
    uint32_t vector;
    // In the tile, in row-major order.
    int index;
  };

  __device__ Tile(const CopyParams& p, uint4* shared)
      : width_log2_(p.tile_width_log2), shared_(shared) {
    uint32_t block = blockIdx.x;
    first_vector_ = p.tiles_across.Peel(block) << width_log2_;
    first_pixel_ = block * (kCopyTileVectors >> width_log2_);
  }

  __device__ uint32_t first_vector() const { return first_vector_; }

  __device__ Place InDense(int round) const {
    const int unit = round * kCopyThreads + threadIdx.x;
    return At(unit >> width_log2_, unit & ((1 << width_log2_) - 1));
  }

  __device__ Place InView(int round) const {
    const int unit = (round * kCopyThreads + threadIdx.x) * kPixels;
    return At(unit & ((kCopyTileVectors >> width_log2_) - 1),
              (unit << width_log2_) / kCopyTileVectors);
  }

  // The swizzle spreads a column of the tile over all banks.
  __device__ uint4& Vector(const Place& place, int next_pixels = 0) const {
    const int index = place.index + (next_pixels << width_log2_);
    const int step_log2 = width_log2_ + kPixels / 2;
    return shared_[index ^ (index >> max(step_log2, 3) & ((1 << min(step_log2, 3)) - 1))];
  }

 private:
  __device__ Place At(int row, int column) const {
    return {first_pixel_ + row, first_vector_ + column, (row << width_log2_) + column};
  }

  int width_log2_;
  uint4* shared_;
  uint32_t first_vector_;
  uint32_t first_pixel_;
};

template <int kPixels>
using Word = std::conditional_t<kPixels == 2, uint32_t, uint16_t>;

// Calls visit(i, word) for each channel of a vector that exists.
template <int kPixels, class Visit>
__device__ __forceinline__ void ForEachChannel(const CopyParams& p, uint32_t pixel, uint32_t vector,
                                               Visit visit) {
  const bool exists = pixel < p.pixels && vector < p.pixel_vectors;
  const int channel = p.group_vectors.Peel(vector) * kVector;
  int64_t offset = static_cast<int>(vector * p.channels + channel) * p.layout.channel;
#pragma unroll
  for (int i = kAxes - 1; i >= 0; --i) offset += p.sizes[i].Peel(pixel) * p.layout.space[i];
  uint16_t* element = HiddenPointer(p.view + offset + pixel * p.layout.outer);
  const int count = exists ? p.channels - channel : 0;
#pragma unroll
  for (int i = 0; i < kVector; ++i, element += p.layout.channel) {
    if (i < count) visit(i, *reinterpret_cast<Word<kPixels>*>(element));
  }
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
  const uint16_t* from = p.view;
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

template <int kPixels, bool kUnrolled>
__global__ void __launch_bounds__(kCopyThreads, 4) CopyIn(const __grid_constant__ CopyParams p) {
  __shared__ uint4 shared[kCopyTileVectors];
  __shared__ Shift shifts[8 * kVector];
  const Tile<kPixels> tile(p, shared);
  if constexpr (kUnrolled) {
    if (threadIdx.x < kVector << p.tile_width_log2)
      shifts[threadIdx.x] = FindShift(p, tile.first_vector() * kVector + threadIdx.x);
    __syncthreads();
  }
  AdmitNextKernel();
  // One block waits, so that this kernel does not end before the packing does.
  if (!p.follows_packing || blockIdx.x == gridDim.x - 1) WaitForPreviousKernel();

  // A channels-last view, whose vectors are only unaligned, is read as it is written.
  const auto place = [&](int round) {
    return kPixels == 1 && !kUnrolled && p.layout.channel == 1 ? tile.InDense(round)
                                                               : tile.InView(round);
  };
  Word<kPixels> words[kRounds / kPixels][kVector] = {};
#pragma unroll
  for (int round = 0; round < kRounds / kPixels; ++round) {
    const auto [pixel, vector, index] = place(round);
    if constexpr (kUnrolled) {
      ReadUnrolled(p, pixel, shifts + (vector - tile.first_vector()) * kVector, words[round]);
    } else {
      ForEachChannel<kPixels>(p, pixel, vector,
                              [&](int i, Word<kPixels> word) { words[round][i] = word; });
    }
  }
#pragma unroll
  for (int i = 0; i < kRounds; ++i) {
    const auto join = [&](int channel) {
      return __byte_perm(words[i / kPixels][channel], words[i / kPixels][channel + 1],
                         i % kPixels == 0 ? 0x5410 : 0x7632);
    };
    tile.Vector(place(i / kPixels), i % kPixels) = {join(0), join(2), join(4), join(6)};
  }
  __syncthreads();
#pragma unroll
  for (int round = 0; round < kRounds; ++round) {
    const auto to = tile.InDense(round);
    if (to.pixel >= p.pixels || to.vector >= p.pixel_vectors) continue;
    reinterpret_cast<uint4*>(p.dense)[to.pixel * p.pixel_vectors + to.vector] = tile.Vector(to);
  }
}

// A result's copy has no padding between its pixels.
__device__ __forceinline__ uint4 ReadDense(const CopyParams& p, uint32_t pixel, int channel) {
  const uint16_t* const from = p.dense + int64_t{pixel} * p.channels + channel;
  const int count = pixel < p.pixels ? p.channels - channel : 0;
  if (p.channels % kVector == 0) return count > 0 ? *reinterpret_cast<const uint4*>(from) : uint4{};
  alignas(16) uint16_t values[kVector];
#pragma unroll
  for (int i = 0; i < kVector; ++i) values[i] = i < count ? from[i] : 0;
  return reinterpret_cast<const uint4&>(values);
}

template <int kPixels>
__global__ void __launch_bounds__(kCopyThreads, 4) CopyOut(const __grid_constant__ CopyParams p) {
  __shared__ uint4 shared[kCopyTileVectors];
  const Tile<kPixels> tile(p, shared);
  JoinStream();

  uint4 vectors[kRounds];
#pragma unroll
  for (int round = 0; round < kRounds; ++round)
    vectors[round] = ReadDense(p, tile.InDense(round).pixel, tile.InDense(round).vector * kVector);
#pragma unroll
  for (int round = 0; round < kRounds; ++round) tile.Vector(tile.InDense(round)) = vectors[round];
  __syncthreads();
#pragma unroll
  for (int round = 0; round < kRounds / kPixels; ++round) {
    const auto place = tile.InView(round);
    const uint4 pixels[2] = {tile.Vector(place), tile.Vector(place, kPixels - 1)};
    const auto& pairs = reinterpret_cast<const uint32_t (&)[2][kVector / 2]>(pixels);
    ForEachChannel<kPixels>(p, place.pixel, place.vector, [&](int i, Word<kPixels>& word) {
      word = __byte_perm(pairs[0][i / 2], pairs[1][i / 2], i % 2 == 0 ? 0x5410 : 0x7632);
    });
  }
}

}  // namespace

const void* CopyKernel(bool unrolled, bool pairs) {
  return reinterpret_cast<const void*>(unrolled ? CopyIn<1, true>
                                       : pairs  ? CopyIn<2, false>
                                                : CopyIn<1, false>);
}

const void* ResultCopyKernel(bool pairs) {
  return reinterpret_cast<const void*>(pairs ? CopyOut<2> : CopyOut<1>);
}

}  // namespace haloconv::cuda
