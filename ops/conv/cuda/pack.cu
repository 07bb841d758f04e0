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
    const int64_t channel = p.row_vectors.Peel(rest) * kVector;
    int64_t offset = channel * p.map.in_channel;
#pragma unroll
    for (int i = kAxes - 1; i >= 0; --i) offset += p.kernel[i].Peel(rest) * p.map.tap[i];
    offset += p.out_channels.Peel(rest) * p.map.out_channel;
    const Bits* from = static_cast<const Bits*>(p.weights) + offset + rest * p.map.group;
    alignas(16) Bits values[kVector];
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
      values[i] = channel + i < p.in_channels ? from[i * p.map.in_channel] : 0;
    }
    static_cast<uint4*>(p.packed)[index] = reinterpret_cast<const uint4&>(values);
  }
}

}  // namespace

const void* PackKernel(int64_t element_bytes) {
  return element_bytes == 2 ? reinterpret_cast<const void*>(Pack<uint16_t>)
                            : reinterpret_cast<const void*>(Pack<uint32_t>);
}

}  // namespace haloconv::cuda
