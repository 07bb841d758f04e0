// Applies a weight map, and writes the layout of tiling/cuda/weights.h, 16 bytes to a thread.
//
// Two neighbouring threads write one sector. Beyond that, threads follow the order in which the
// caller's weights lie.
#include "ops/conv/cuda/pack_params.h"
#include "ops/conv/cuda/ptx.cuh"
#include "ops/conv/cuda/split.cuh"

namespace haloconv::cuda {
namespace {

struct Place {
  int64_t group;
  int64_t out_channel;
  Extent tap;
  int64_t vector;
};

__device__ __forceinline__ Place Locate(const PackParams& p, uint64_t index) {
  Place place{.vector = static_cast<int64_t>(index % 2)};
  index /= 2;
  const auto peel_taps = [&] {
#pragma unroll
    for (int i = kAxes - 1; i >= 0; --i) place.tap[i] = p.kernel[i].Peel(index);
  };
  if (p.across_taps) peel_taps();
  if (p.across_outputs) place.out_channel = p.out_channels.Peel(index);
  place.vector += 2 * p.row_sectors.Peel(index);
  if (!p.across_taps) peel_taps();
  if (!p.across_outputs) place.out_channel = p.out_channels.Peel(index);
  place.group = index;
  return place;
}

template <class Bits>
__global__ void __launch_bounds__(kPackThreads) Pack(const __grid_constant__ PackParams p) {
  constexpr int kVector = 16 / sizeof(Bits);
  // In this order, so that the next kernel may begin without waiting: see CopyParams.
  WaitForPreviousKernel();
  AdmitNextKernel();
  for (uint64_t index = uint64_t{blockIdx.x} * kPackThreads + threadIdx.x; index < p.threads;
       index += uint64_t{gridDim.x} * kPackThreads) {
    if (sizeof(Bits) == 1 && index < p.zero_points.count)
      p.zero_points.to[index] =
          p.zero_points.from[static_cast<int64_t>(index) * p.zero_points.stride];
    const Place place = Locate(p, index);
    if (place.vector * kVector >= p.packed_map.tap[2]) continue;
    uint32_t block = place.out_channel;
    const Unrolling::Origin column = p.patch.Find(p.own_out_channels.Peel(block));
    const Bits* const from = static_cast<const Bits*>(p.weights) +
                             (place.group * p.merged_groups + block) * p.map.group +
                             column.channel * p.map.out_channel + Dot(column.tap, p.map.tap) +
                             Dot(place.tap, p.map.tap);
    const int first = place.vector * kVector - block * p.own_in_channels;
    alignas(16) Bits values[kVector];
    if (p.unrolled) {
#pragma unroll
      for (int i = 0; i < kVector; ++i) {
        const Unrolling::Origin origin = p.unrolling.Find(first + i);
        values[i] = origin.exists
                        ? from[origin.channel * p.map.in_channel + Dot(origin.tap, p.map.tap)]
                        : 0;
      }
    } else {
#pragma unroll
      for (int i = 0; i < kVector; ++i) {
        const bool exists = first + i >= 0 && first + i < p.own_in_channels;
        values[i] = exists ? from[(first + i) * p.map.in_channel] : 0;
      }
    }
    const int64_t row = place.group * p.packed_map.group +
                        place.out_channel * p.packed_map.out_channel +
                        Dot(place.tap, p.packed_map.tap);
    static_cast<uint4*>(p.packed)[row / kVector + place.vector] =
        reinterpret_cast<const uint4&>(values);
    if (sizeof(Bits) == 4 && p.corrections != nullptr) {
      static_cast<uint4*>(p.corrections)[row / kVector + place.vector] = {
          WeightCorrection(values[0]), WeightCorrection(values[1]), WeightCorrection(values[2]),
          WeightCorrection(values[3])};
    }
  }
}

__global__ void __launch_bounds__(kPackThreads)
    SumWeights(const __grid_constant__ WeightSumParams p) {
  const int64_t channels = p.conv.groups * p.conv.out_channels;
  const auto row_words = static_cast<uint32_t>(p.map.tap[2] / 4);
  WaitForPreviousKernel();
  AdmitNextKernel();
  for (int64_t index = (int64_t{blockIdx.x} * kPackThreads + threadIdx.x) / 32; index < p.count;
       index += int64_t{gridDim.x} * kPackThreads / 32) {
    const Phase phase = p.conv.PhaseAt(index / channels);
    const int8_t* const filter = p.packed + index % channels * p.map.out_channel;
    const int64_t words = phase[0].taps * phase[1].taps * phase[2].taps * row_words;
    int sum = 0;
    for (uint32_t word = threadIdx.x % 32; word < words; word += 32) {
      const int8_t* row = filter;
      uint32_t tap = word / row_words;
#pragma unroll
      for (int i = kAxes - 1; i >= 0; --i) {
        const auto taps = static_cast<uint32_t>(phase[i].taps);
        row += (phase[i].first_tap + tap % taps * p.conv.axes[i].tap_step) * p.map.tap[i];
        tap /= taps;
      }
      sum = __dp4a(reinterpret_cast<const int*>(row)[word % row_words], 0x01010101, sum);
    }
    sum = __reduce_add_sync(~0U, sum);
    if (threadIdx.x % 32 == 0) p.sums[index] = sum;
  }
}

}  // namespace

const void* PackKernel(int64_t element_bytes) {
  if (element_bytes == 1) return reinterpret_cast<const void*>(Pack<uint8_t>);
  return element_bytes == 2 ? reinterpret_cast<const void*>(Pack<uint16_t>)
                            : reinterpret_cast<const void*>(Pack<uint32_t>);
}

const void* WeightSumKernel() { return reinterpret_cast<const void*>(SumWeights); }

}  // namespace haloconv::cuda
