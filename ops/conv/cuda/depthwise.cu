// Depthwise convolution, with sliding windows in registers.
//
// A block copies a slab of 32 channels, halo included, into shared memory. Each thread then owns
// two channels of a strip of 2 x 7 outputs: it reads a row of the slab once, and uses each value
// for up to seven taps in both of its rows. Several blocks share a multiprocessor and hide each
// other's loads.
#include <type_traits>

#include "ops/conv/cuda/depthwise_params.h"
#include "ops/conv/cuda/epilogue.cuh"
#include "ops/conv/cuda/full_epilogue.cuh"
#include "ops/conv/cuda/ptx.cuh"

namespace haloconv::cuda {
namespace {

constexpr int kPairs = kDepthwiseChannels / 2;

// How two channels of a dtype lie in shared memory, and what they are multiplied as. uint8_t stands
// for both kinds of bytes.
template <class T>
struct Pairs {
  static constexpr bool kBytes = sizeof(T) == 1;
  using Wide = std::conditional_t<kBytes, int2, float2>;
  using Source =
      std::conditional_t<kBytes, uint16_t, std::conditional_t<sizeof(T) == 2, uint32_t, float2>>;
  using Weights = std::conditional_t<sizeof(T) == 2, uint32_t, Wide>;
  using Sums = Wide[kStripRows][kStripWidth];
  // From one pixel to the next.
  static constexpr int kPitch = DepthwisePixelBytes(sizeof(T)) / sizeof(Source);

  template <class Pair>
  __device__ __forceinline__ static Wide Widen(const DepthwiseParams& p, Pair pair) {
    if constexpr (std::is_same_v<Pair, Wide>) {
      return pair;
    } else if constexpr (kBytes) {
      const int zero_point = p.epilogue.fusion.source_zero_point;
      return {WidenByte(pair, 0, p.signed_source) - zero_point,
              WidenByte(pair, 1, p.signed_source) - zero_point};
    } else {
      return WidenPair<T>(pair);
    }
  }
};

struct Item {
  __device__ explicit Item(const DepthwiseParams& p) {
    uint32_t index = blockIdx.x;
    first_channel = p.channel_tiles.Peel(index) * kDepthwiseChannels;
    phase = p.phase_count.Peel(index);
#pragma unroll
    for (int i = kAxes - 1; i >= 0; --i) origin[i] = p.axes[i].tiles.Peel(index) * p.axes[i].tile;
    first_sample = index * p.tile_batch;
  }

  int first_channel;
  int phase;
  int origin[kAxes];
  int first_sample;
};

// A thread takes every few pixels of one row of the box, kBytes of each.
template <class T, int kBytes>
__device__ __forceinline__ void LoadBox(const DepthwiseParams& p, const Item& item,
                                        const DepthwiseSlab& slab, uint8_t* box) {
  constexpr int kParts = kDepthwiseChannels * sizeof(T) / kBytes;
  constexpr int kPitch = DepthwisePixelBytes(sizeof(T));
  // Single floats may have any stride. Neighbouring threads then take neighbouring pixels.
  constexpr bool kElements = kBytes == sizeof(T);
  const DepthwiseAxis& across = p.axes[2];
  const int step = p.row_loaders.divisor();
  const int units =
      p.tile_batch * p.axes[0].box.divisor() * p.axes[1].box.divisor() * step * kParts;
  for (uint32_t unit = threadIdx.x; unit < units; unit += blockDim.x) {
    uint32_t row = kElements ? unit : unit / kParts;
    const int first = p.row_loaders.Peel(row);
    const int part = (kElements ? row : unit) % kParts;
    if (kElements) row /= kParts;
    const int channel = item.first_channel + part * (kBytes / sizeof(T));
    uint8_t* to = box + (row * across.box.divisor() + first) * kPitch + part * kBytes;
    uint32_t x = (item.origin[2] + first) * across.in_stride + slab.in_offset[2];
    int64_t offset = channel * (kElements ? p.source_channel_stride : 1) +
                     static_cast<int>(x) * across.source_stride;
    bool inside = channel < p.epilogue.channels;
#pragma unroll
    for (int i = 1; i >= 0; --i) {
      const uint32_t at =
          (item.origin[i] + p.axes[i].box.Peel(row)) * p.axes[i].in_stride + slab.in_offset[i];
      inside &= at < p.axes[i].in_size;
      offset += at * p.axes[i].source_stride;
    }
    inside &= item.first_sample + row < p.batch;
    const auto* from = static_cast<const T*>(p.source) + offset +
                       (item.first_sample + row) * p.source_batch_stride;
    const uint32_t width = inside ? across.in_size : 0;
    const int64_t source_step = step * across.in_stride * across.source_stride;
#pragma unroll 1
    for (int column = first; column < across.box.divisor(); column += step) {
      if (sizeof(T) > 1 || x < width) {
        CopyAsync<kBytes>(to, from, x < width);
      } else {
#pragma unroll
        for (int i = 0; i < kBytes / 4; ++i)
          reinterpret_cast<uint32_t*>(to)[i] =
              (p.epilogue.fusion.source_zero_point & 0xFF) * 0x01010101U;
      }
      to += step * kPitch;
      from += source_step;
      x += step * across.in_stride;
    }
  }
}

// As [tap][channel], with the taps of staged.taps in row-major order.
template <class T>
__device__ __forceinline__ void LoadWeights(const DepthwiseParams& p, const Item& item,
                                            const DepthwiseSlab& slab,
                                            typename Pairs<T>::Weights* weights) {
  using Element = std::conditional_t<sizeof(T) == 2, uint16_t, T>;
  const int taps = slab.taps[0] * p.axes[1].staged_taps.divisor() * p.axes[2].staged_taps.divisor();
  for (uint32_t unit = threadIdx.x; unit < taps * kPairs; unit += blockDim.x) {
    const int channel = item.first_channel + unit % kPairs * 2;
    uint32_t tap = unit / kPairs;
    const int column = p.axes[2].staged_taps.Peel(tap);
    const int row = p.axes[1].staged_taps.Peel(tap);
    if (column >= slab.taps[2] || row >= slab.taps[1] || channel >= p.epilogue.channels) continue;
    const auto* from = static_cast<const Element*>(p.weights) + slab.weight_offset +
                       channel * p.weight_channel_stride + tap * p.axes[0].weight_stride +
                       row * p.axes[1].weight_stride + column * p.axes[2].weight_stride;
    const int second = channel + 1 < p.epilogue.channels;
    const Element low = from[0];
    const Element high = from[second * p.weight_channel_stride];
    if constexpr (sizeof(T) == 1) {
      const auto center = [&](uint8_t byte, int of) {
        return WidenByte(byte, 0, p.weight_dtype == DType::kInt8) -
               WeightZeroPoint(p.epilogue, p.weight_dtype, of);
      };
      weights[unit] = {center(low, channel), center(high, channel + second)};
    } else if constexpr (sizeof(T) == 2) {
      weights[unit] = low | high << 16;
    } else {
      weights[unit] = {low, high};
    }
  }
}

// One row of the box serves the strip's first row with `upper`, and its second with `lower`.
template <class T, int kRun, bool kFirst, bool kSecond, class Wide>
__device__ __forceinline__ void MultiplyRow(const DepthwiseParams& p,
                                            const typename Pairs<T>::Source* row,
                                            const Wide (&upper)[kRun], const Wide (&lower)[kRun],
                                            typename Pairs<T>::Sums& sums) {
#pragma unroll
  for (int x = 0; x < kStripWidth + kRun - 1; ++x) {
    const Wide value = Pairs<T>::Widen(p, row[x * Pairs<T>::kPitch]);
    const auto add = [&](Wide& sum, const Wide& weight) {
      sum = {value.x * weight.x + sum.x, value.y * weight.y + sum.y};
    };
#pragma unroll
    for (int tap = 0; tap < kRun; ++tap) {
      if (x < tap || x - tap >= kStripWidth) continue;
      if (kFirst) add(sums[0][x - tap], upper[tap]);
      if (kSecond) add(sums[1][x - tap], lower[tap]);
    }
  }
}

// kRun neighbouring taps of each of `rows` filter rows. Two sets of weights take turns as the
// newer.
template <class T, int kRun>
__device__ __forceinline__ void MultiplyRun(const DepthwiseParams& p,
                                            const typename Pairs<T>::Source* box, int box_pitch,
                                            const typename Pairs<T>::Weights* weights,
                                            int weight_pitch, int rows,
                                            typename Pairs<T>::Sums& sums) {
  typename Pairs<T>::Wide even[kRun];
  typename Pairs<T>::Wide odd[kRun];
  const auto load = [&](auto& to) {
#pragma unroll
    for (int tap = 0; tap < kRun; ++tap) to[tap] = Pairs<T>::Widen(p, weights[tap * kPairs]);
    weights += weight_pitch;
  };
  load(even);
  MultiplyRow<T, kRun, true, false>(p, box, even, even, sums);
#pragma unroll 1
  for (; rows > 2; rows -= 2) {
    load(odd);
    MultiplyRow<T, kRun, true, true>(p, box += box_pitch, odd, even, sums);
    load(even);
    MultiplyRow<T, kRun, true, true>(p, box += box_pitch, even, odd, sums);
  }
  if (rows == 2) {
    load(odd);
    MultiplyRow<T, kRun, true, true>(p, box += box_pitch, odd, even, sums);
#pragma unroll
    for (int tap = 0; tap < kRun; ++tap) even[tap] = odd[tap];
  }
  MultiplyRow<T, kRun, false, true>(p, box + box_pitch, even, even, sums);
}

template <class T, int kRun = kMaxTapRun, class... Arguments>
__device__ __forceinline__ void MultiplyUpTo(int run, Arguments&&... arguments) {
  if constexpr (kRun > 1) {
    if (run < kRun) return MultiplyUpTo<T, kRun - 1>(run, arguments...);
  }
  MultiplyRun<T, kRun>(arguments...);
}

// Where a strip begins in the block's tile: depth, height and width. Returns the sample.
__device__ __forceinline__ int LocateStrip(const DepthwiseParams& p, uint32_t strip,
                                           int (&at)[kAxes]) {
  at[2] = p.axes[2].strips.Peel(strip) * kStripWidth;
  at[1] = p.axes[1].strips.Peel(strip) * kStripRows;
  at[0] = p.axes[0].strips.Peel(strip);
  return strip;
}

template <class T, StripEnd kEnd>
__device__ __forceinline__ void StoreStrip(const DepthwiseParams& p, const Item& item,
                                           const typename Pairs<T>::Sums& sums) {
  const PhaseEntry& phase = p.phases[item.phase];
  int at[kAxes];
  const int sample = item.first_sample + LocateStrip(p, threadIdx.x / kPairs, at);
  const int channel = item.first_channel + threadIdx.x % kPairs * 2;
  int64_t offset = phase.result_offset + sample * p.result_batch_stride;
  int left[kAxes];
#pragma unroll
  for (int i = 0; i < kAxes; ++i) {
    left[i] = phase.outputs[i] - item.origin[i] - at[i];
    offset += (item.origin[i] + at[i]) * p.axes[i].result_stride;
  }
  if (sample >= p.batch || left[0] <= 0 || channel >= p.epilogue.channels) return;
  if constexpr (kEnd == StripEnd::kPairs) {
    float values[2 * kStripRows * kStripWidth];
#pragma unroll
    for (int i = 0; i < kStripRows * kStripWidth; ++i) {
      values[2 * i] = sums[i / kStripWidth][i % kStripWidth].x;
      values[2 * i + 1] = sums[i / kStripWidth][i % kStripWidth].y;
    }
    offset += channel;
    PairEpilogue<T>(p.epilogue, channel).Finish(values, [&](int pixel) {
      const int row = pixel / kStripWidth;
      const int column = pixel % kStripWidth;
      return ResultRow{offset + row * p.axes[1].result_stride + column * p.axes[2].result_stride,
                       row < left[1] && column < left[2]};
    });
  } else {
#pragma unroll
    for (int row = 0; row < kStripRows && row < left[1]; ++row) {
      StoreChannelPairs<T>(p.epilogue, p.pair_stores, sums[row], left[2], channel,
                           offset + row * p.axes[1].result_stride, p.axes[2].result_stride);
    }
  }
}

// A strip as a fragment: its two rows are the halves, and each has a pixel to spare.
__device__ __forceinline__ FragmentRows LocateFragment(const DepthwiseParams& p, const Item& item,
                                                       int tile) {
  const PhaseEntry& phase = p.phases[item.phase];
  const int pixel = threadIdx.x % 32 / 4;
  int at[kAxes];
  const int in_tile = LocateStrip(p, threadIdx.x / 32 * 2 + tile, at);
  const int sample = item.first_sample + in_tile;
  at[2] += pixel;
  bool valid = pixel < kStripWidth && in_tile < p.tile_batch && sample < p.batch;
  int64_t result = phase.result_offset + sample * p.result_batch_stride;
  int64_t residual = phase.residual_offset + sample * p.epilogue.fusion.residual.layout.outer;
#pragma unroll
  for (int i = 0; i < kAxes; ++i) {
    at[i] += item.origin[i];
    valid &= at[i] < phase.outputs[i];
    result += at[i] * p.axes[i].result_stride;
    residual += at[i] * p.axes[i].residual_stride;
  }
  return {
      {{result, valid}, {result + p.axes[1].result_stride, valid && at[1] + 1 < phase.outputs[1]}},
      {residual, residual + p.axes[1].residual_stride}};
}

// Turns a warp's two strips into fragments, through shared memory that nothing else needs now.
template <class T, class Wide>
__device__ __forceinline__ void FinishStrips(const DepthwiseParams& p, const Item& item,
                                             const Wide (&sums)[kStripRows][kStripWidth],
                                             void* shared) {
  constexpr int kPitch = kStagedSumsPitch / 2;
  const int lane = threadIdx.x % 32;
  Wide* const staged = static_cast<Wide*>(shared) + threadIdx.x / 32 * 32 * kPitch;
#pragma unroll
  for (int i = 0; i < kStripRows * kStripWidth; ++i) {
    staged[(lane / kPairs * 16 + i / kStripWidth * 8 + i % kStripWidth) * kPitch + lane % kPairs] =
        sums[i / kStripWidth][i % kStripWidth];
  }
  __syncwarp();
  std::conditional_t<std::is_same_v<Wide, int2>, uint32_t, float> fragments[2][16];
#pragma unroll
  for (int i = 0; i < 16; ++i) {
    const Wide pair =
        staged[(i / 8 * 16 + i % 2 * 8 + lane / 4) * kPitch + i % 8 / 2 * 4 + lane % 4];
    fragments[i / 8][i % 8 * 2] = pair.x;
    fragments[i / 8][i % 8 * 2 + 1] = pair.y;
  }
  FinishFragments<kDepthwiseChannels / 8, T>(
      p.epilogue, fragments, {0, item.first_channel},
      [&](int tile) { return LocateFragment(p, item, tile); });
}

template <class T, StripEnd kEnd>
__global__ void __maxnreg__(DepthwiseRegisters(kEnd, sizeof(T)))
    Depthwise(const __grid_constant__ DepthwiseParams p) {
  extern __shared__ __align__(16) uint8_t shared[];
  constexpr int kPitch = Pairs<T>::kPitch;
  auto* const box = reinterpret_cast<typename Pairs<T>::Source*>(shared);
  const int row_pitch = p.axes[2].box.divisor() * kPitch;
  const int plane_pitch = p.axes[1].box.divisor() * row_pitch;
  const int sample_pitch = p.axes[0].box.divisor() * plane_pitch;
  auto* const weights =
      reinterpret_cast<typename Pairs<T>::Weights*>(box + p.tile_batch * sample_pitch);
  const int weight_pitch = p.axes[2].staged_taps.divisor() * kPairs;
  const Item item(p);
  int at[kAxes];
  // A spare half of the last warp repeats a strip.
  const int sample = min(LocateStrip(p, threadIdx.x / kPairs, at), p.tile_batch - 1);
  const int pair = threadIdx.x % kPairs;
  const auto* const strip =
      box + sample * sample_pitch + at[0] * plane_pitch + at[1] * row_pitch + at[2] * kPitch + pair;
  JoinStream();
  if (kEnd != StripEnd::kPlain && p.epilogue.fusion.residual) {
#pragma unroll 1
    for (int tile = 0; tile < 2; ++tile) {
      PrefetchResidual(p.epilogue, LocateFragment(p, item, tile), item.first_channel,
                       min(p.epilogue.channels - item.first_channel, kDepthwiseChannels));
    }
  }

  typename Pairs<T>::Sums sums = {};
  const PhaseEntry& phase = p.phases[item.phase];
  for (int index = phase.first_slab; index < phase.end_slab; ++index) {
    const DepthwiseSlab& slab = p.slabs[index];
    if (index > phase.first_slab) __syncthreads();
    p.vector_loads ? LoadBox<T, 16>(p, item, slab, shared) : LoadBox<T, 4>(p, item, slab, shared);
    LoadWeights<T>(p, item, slab, weights);
    WaitForCopies();
    __syncthreads();
    for (int plane = 0; plane < slab.taps[0]; ++plane) {
      for (int column = 0; column < slab.taps[2]; column += kMaxTapRun) {
        MultiplyUpTo<T>(slab.taps[2] - column, p, strip + plane * plane_pitch + column * kPitch,
                        row_pitch,
                        weights + plane * p.axes[1].staged_taps.divisor() * weight_pitch +
                            column * kPairs + pair,
                        weight_pitch, slab.taps[1], sums);
      }
    }
  }
  if constexpr (kEnd != StripEnd::kFragments) {
    StoreStrip<T, kEnd>(p, item, sums);
  } else {
    __syncthreads();
    FinishStrips<T>(p, item, sums, shared);
  }
}

template <class T>
const void* Find(StripEnd end) {
  auto kernel = Depthwise<T, StripEnd::kFragments>;
  if constexpr (sizeof(T) > 1) {
    if (end == StripEnd::kPairs) kernel = Depthwise<T, StripEnd::kPairs>;
  }
  if constexpr (sizeof(T) == 2) {
    if (end == StripEnd::kPlain) kernel = Depthwise<T, StripEnd::kPlain>;
  }
  return reinterpret_cast<const void*>(kernel);
}

}  // namespace

const void* DepthwiseKernel(const LoweredConv& conv) {
  const auto find = conv.dtype == DType::kBf16   ? Find<__nv_bfloat16>
                    : conv.dtype == DType::kFp16 ? Find<__half>
                    : IsByte(conv.dtype)         ? Find<uint8_t>
                                                 : Find<float>;
  return find(StripEndOf(conv));
}

}  // namespace haloconv::cuda
