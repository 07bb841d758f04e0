// Applies a weight map, and writes the layout of tiling/cuda/weights.h, 16 bytes to a thread.
#include "ops/conv/cuda/pack_params.h"
#include "ops/conv/cuda/ptx.cuh"

namespace haloconv::cuda {
namespace {

template <class Bits>
__global__ void __launch_bounds__(kPackThreads) Pack(const __grid_constant__ PackParams p) {
  constexpr int kVector = 16 / sizeof(Bits);
  JoinStream();
  for (uint64_t index = uint64_t{blockIdx.x} * kPackThreads + threadIdx.x; index < p.vectors;
       index += uint64_t{gridDim.x} * kPackThreads) {
    uint64_t rest = index;
    int64_t out_channel = p.across_outputs ? p.out_channels.Peel(rest) : 0;
    const int64_t vector = p.row_vectors.Peel(rest);
    Extent tap;
#pragma unroll
    for (int i = kAxes - 1; i >= 0; --i) tap[i] = p.kernel[i].Peel(rest);
    if (!p.across_outputs) out_channel = p.out_channels.Peel(rest);
    const int64_t channel = vector * kVector;
    const auto row = [&](const WeightMap& map, int64_t group, int64_t column) {
      return group * map.group + column * map.out_channel + Dot(tap, map.tap);
    };
    uint64_t block = out_channel;
    const int64_t own_column = p.own_out_channels.Peel(block);
    const Bits* from = static_cast<const Bits*>(p.weights) +
                       row(p.map, rest * p.merged_groups + block, own_column);
    alignas(16) Bits values[kVector];
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
      const int64_t own_channel = channel + i - block * p.own_in_channels;
      const Unrolling::Origin origin = p.unrolling.Find(own_channel);
      values[i] = own_channel >= 0 && origin.exists
                      ? from[origin.channel * p.map.in_channel + Dot(origin.tap, p.map.tap)]
                      : 0;
    }
    static_cast<uint4*>(p.packed)[row(p.packed_map, rest, out_channel) / kVector + vector] =
        reinterpret_cast<const uint4&>(values);
  }
}

}  // namespace

const void* PackKernel(int64_t element_bytes) {
  return element_bytes == 2 ? reinterpret_cast<const void*>(Pack<uint16_t>)
                            : reinterpret_cast<const void*>(Pack<uint32_t>);
}

}  // namespace haloconv::cuda
