// Copies between a view of any strides and a dense channels-last tensor: see
// tiling/cuda/source_copy.h.
//
// In the view, neighbouring threads take neighbouring pixels, which suits channels-first. In the
// dense tensor they take neighbouring vectors of channels. A tile turns in shared memory.
#include <type_traits>

#include "ops/conv/cuda/copy_params.h"
#include "ops/conv/cuda/gradient/pieces.cuh"
#include "ops/conv/cuda/ptx.cuh"

namespace haloconv::cuda {
namespace {

template <class Bits>
constexpr int kElements = 16 / sizeof(Bits);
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

// Only 16-bit elements go in pairs.
template <class Bits, int kPixels>
using Word = std::conditional_t<kPixels == 2, uint32_t, Bits>;

// Sets `count` to the channels that exist from there on.
template <class Bits, int kVector>
__device__ __forceinline__ Bits* FindInView(const CopyParams& p, uint32_t pixel, uint32_t vector,
                                            int& count) {
  const bool exists = pixel < p.pixels && vector < p.pixel_vectors;
  const int channel = p.group_vectors.Peel(vector) * kVector;
  int64_t offset = static_cast<int>(vector * p.channels + channel) * p.layout.channel;
#pragma unroll
  for (int i = kAxes - 1; i >= 0; --i) offset += p.sizes[i].Peel(pixel) * p.layout.space[i];
  count = exists ? p.channels - channel : 0;
  return HiddenPointer(static_cast<Bits*>(p.view) + offset + pixel * p.layout.outer);
}

// Calls visit(i, word) for each channel of a vector that exists.
template <class Bits, int kVector, int kPixels, class Visit>
__device__ __forceinline__ void ForEachChannel(const CopyParams& p, uint32_t pixel, uint32_t vector,
                                               Visit visit) {
  int count;
  Bits* element = FindInView<Bits, kVector>(p, pixel, vector, count);
#pragma unroll
  for (int i = 0; i < kVector; ++i, element += p.layout.channel) {
    if (i < count) visit(i, *reinterpret_cast<Word<Bits, kPixels>*>(element));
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

template <class Bits, int kVector>
__device__ __forceinline__ void ReadUnrolled(const CopyParams& p, uint32_t pixel,
                                             const Shift* shifts, Bits (&values)[kVector]) {
  const bool exists = pixel < p.pixels;
  int at[kAxes];
  const Bits* from = static_cast<const Bits*>(p.view);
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
    values[k] = inside ? from[shift.offset] : p.padding_value;
  }
}

template <class Bits, int kVector>
__device__ __forceinline__ uint4 Join(const Bits (&elements)[kVector]) {
  uint32_t words[4] = {};
#pragma unroll
  for (int i = 0; i < kVector; ++i)
    words[i * 4 / kVector] |= uint32_t{elements[i]} << 8 * (i * sizeof(Bits) % 4);
  return {words[0], words[1], words[2], words[3]};
}

// A vector of eight floats is cut into pieces.
template <class Bits, int kVector, int kPixels, bool kUnrolled>
__global__ void __launch_bounds__(kCopyThreads, kVector * sizeof(Bits) > 16 ? 3
                                                : kVector > 8               ? 2
                                                                            : 4)
    CopyIn(const __grid_constant__ CopyParams p) {
  constexpr bool kCuts = kVector > kElements<Bits>;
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

  // A channels-last view is read as it is written.
  const auto place = [&](int round) {
    return kPixels == 1 && !kUnrolled && p.layout.channel == 1 ? tile.InDense(round)
                                                               : tile.InView(round);
  };
  Word<Bits, kPixels> words[kRounds / kPixels][kVector] = {};
#pragma unroll
  for (int round = 0; round < kRounds / kPixels; ++round) {
    const auto [pixel, vector, index] = place(round);
    if constexpr (kUnrolled) {
      ReadUnrolled(p, pixel, shifts + (vector - tile.first_vector()) * kVector, words[round]);
    } else if (kCuts && p.vectors) {
      int count;
      const auto* from =
          reinterpret_cast<const uint4*>(FindInView<Bits, kVector>(p, pixel, vector, count));
#pragma unroll
      for (int i = 0; i < kVector; i += 4) {
        const uint4 four = i < count ? from[i / 4] : uint4{};
        words[round][i] = four.x, words[round][i + 1] = four.y, words[round][i + 2] = four.z,
        words[round][i + 3] = four.w;
      }
    } else {
      ForEachChannel<Bits, kVector, kPixels>(p, pixel, vector,
                                             [&](int i, auto word) { words[round][i] = word; });
    }
  }
  const auto take = [&](int i, int piece) -> uint4 {
    if constexpr (kCuts) {
      return piece + 1 < p.pieces ? gradient::TakePiece(words[i]) : gradient::LastPiece(words[i]);
    } else if constexpr (kPixels == 1) {
      return Join(words[i]);
    } else {
      const auto join = [&](int channel) {
        return __byte_perm(words[i / 2][channel], words[i / 2][channel + 1],
                           i % 2 == 0 ? 0x5410 : 0x7632);
      };
      return {join(0), join(2), join(4), join(6)};
    }
  };
  uint4* dense = static_cast<uint4*>(p.dense);
#pragma unroll 1
  for (int piece = 0; piece < (kCuts ? p.pieces : 1);
       ++piece, dense += p.pixels * p.pixel_vectors) {
    if (piece > 0) __syncthreads();
#pragma unroll
    for (int i = 0; i < kRounds; ++i) tile.Vector(place(i / kPixels), i % kPixels) = take(i, piece);
    __syncthreads();
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const auto to = tile.InDense(round);
      if (to.pixel >= p.pixels || to.vector >= p.pixel_vectors) continue;
      dense[to.pixel * p.pixel_vectors + to.vector] = tile.Vector(to);
    }
  }
}

// A result's copy has no padding between its pixels.
template <class Bits>
__device__ __forceinline__ uint4 ReadDense(const CopyParams& p, uint32_t pixel, int channel) {
  constexpr int kVector = kElements<Bits>;
  const Bits* const from =
      static_cast<const Bits*>(p.dense) + int64_t{pixel} * p.channels + channel;
  const int count = pixel < p.pixels ? p.channels - channel : 0;
  if (p.channels % kVector == 0) return count > 0 ? *reinterpret_cast<const uint4*>(from) : uint4{};
  Bits values[kVector];
#pragma unroll
  for (int i = 0; i < kVector; ++i) values[i] = i < count ? from[i] : 0;
  return Join(values);
}

template <class Bits, int kPixels>
__global__ void __launch_bounds__(kCopyThreads, 4) CopyOut(const __grid_constant__ CopyParams p) {
  constexpr int kVector = kElements<Bits>;
  __shared__ uint4 shared[kCopyTileVectors];
  const Tile<kPixels> tile(p, shared);
  JoinStream();

  uint4 vectors[kRounds];
#pragma unroll
  for (int round = 0; round < kRounds; ++round)
    vectors[round] =
        ReadDense<Bits>(p, tile.InDense(round).pixel, tile.InDense(round).vector * kVector);
#pragma unroll
  for (int round = 0; round < kRounds; ++round) tile.Vector(tile.InDense(round)) = vectors[round];
  __syncthreads();
#pragma unroll
  for (int round = 0; round < kRounds / kPixels; ++round) {
    const auto place = tile.InView(round);
    const uint4 pixels[2] = {tile.Vector(place), tile.Vector(place, kPixels - 1)};
    const auto& words = reinterpret_cast<const uint32_t (&)[2][4]>(pixels);
    ForEachChannel<Bits, kVector, kPixels>(p, place.pixel, place.vector, [&](int i, auto& word) {
      word = kPixels == 2
                 ? __byte_perm(words[0][i / 2], words[1][i / 2], i % 2 == 0 ? 0x5410 : 0x7632)
                 : words[0][i * 4 / kVector] >> 8 * (i * sizeof(Bits) % 4);
    });
  }
}

template <class Bits, int kVector = kElements<Bits>>
const void* FindCopyIn(bool unrolled) {
  return reinterpret_cast<const void*>(unrolled ? CopyIn<Bits, kVector, 1, true>
                                                : CopyIn<Bits, kVector, 1, false>);
}

}  // namespace

const void* CopyKernel(int64_t element_bytes, bool cuts, bool unrolled, bool pairs) {
  if (cuts) return FindCopyIn<uint32_t, 8>(unrolled);
  if (element_bytes == 4) return FindCopyIn<uint32_t>(unrolled);
  if (element_bytes == 1) return FindCopyIn<uint8_t>(unrolled);
  return pairs && !unrolled ? reinterpret_cast<const void*>(CopyIn<uint16_t, 8, 2, false>)
                            : FindCopyIn<uint16_t>(unrolled);
}

const void* ResultCopyKernel(int64_t element_bytes, bool pairs) {
  return reinterpret_cast<const void*>(element_bytes == 4   ? CopyOut<uint32_t, 1>
                                       : element_bytes == 1 ? CopyOut<uint8_t, 1>
                                       : pairs              ? CopyOut<uint16_t, 2>
                                                            : CopyOut<uint16_t, 1>);
}

}  // namespace haloconv::cuda
