// Moves one plane of 16 channels between a tensor of any layout and shared memory, where each
// channel lies by itself. stmatrix and ldmatrix turn channels-last data on the way.
#ifndef HALOCONV_OPS_CONV_CUDA_CHANNEL_PLANES_CUH_
#define HALOCONV_OPS_CONV_CUDA_CHANNEL_PLANES_CUH_

#include <cstdint>

#include "ops/conv/cuda/banded_params.h"
#include "ops/conv/cuda/segments.cuh"

namespace haloconv::cuda {

class PlaneMover {
 public:
  // `channels` of the block's exist.
  __device__ PlaneMover(const PlaneMoves& moves, uint8_t* shared, int warp, int channels)
      : m(moves), shared_(shared), warp_(warp), channels_(channels) {}

  __device__ SegmentTable table() const { return {shared_ + m.table_offset, m.table_entries}; }

  __device__ uint8_t* Channel(int channel) const {
    // Channels 0, 1, 4, 5, 8, 9, 12 and 13, which a matrix may hold, then fall on different banks.
    return shared_ + m.planes_offset + (channel * m.pitch + channel / 8 * 2) * kSegmentBytes;
  }

  // Begins to load the warp's share of the segments from `first` on, in vectors of channels.
  template <int kCount>
  __device__ __forceinline__ void Fetch(const uint16_t* tensor, PlacedBox placed, int first,
                                        uint2 (&words)[kCount]) const {
    const uint16_t* const from = EnterPixels(tensor, placed);
    const Segment* const segments = table().segments + first + warp_;
    if (m.channel_vector == 4) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const Segment segment = segments[i * kBandedChannels];
        const auto* const pixel = reinterpret_cast<const uint2*>(from + segment.offset);
        words[i] = placed.Holds(segment) ? *pixel : uint2{};
      }
    } else {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const Segment segment = segments[i * kBandedChannels];
        const auto* const pixel = reinterpret_cast<const uint32_t*>(from + segment.offset);
        words[i].x = placed.Holds(segment) ? pixel[0] : 0;
        words[i].y = placed.Holds(segment) & HasSecondPair() ? pixel[4] : 0;
      }
    }
  }

  template <int kCount>
  __device__ __forceinline__ void Commit(int first, const uint2 (&words)[kCount]) const {
    uint8_t* const row = MatrixRow();
    const int* const offsets = table().shared_offsets + first + warp_;
    const int left = m.box.segments - first - warp_;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (i * kBandedChannels >= left) break;
      StoreTransposedMatrices(row + offsets[i * kBandedChannels], words[i]);
    }
  }

  // WaitForCopies completes it. `stage` is in bytes.
  __device__ __forceinline__ void LoadOwnChannel(const uint16_t* tensor, PlacedBox placed,
                                                 int stage) const {
    if (warp_ >= channels_) return;
    LoadSegments<32>(m.box, table(), tensor + warp_ * m.channel_stride, placed,
                     Channel(warp_) + stage);
  }

  __device__ __forceinline__ void Store(uint16_t* tensor, PlacedBox placed) const {
    if (m.channel_vector == 1) {
      if (warp_ >= channels_) return;
      return StoreSegments(m.box, table(), tensor + warp_ * m.channel_stride, placed,
                           Channel(warp_));
    }
    uint16_t* const to = EnterPixels(tensor, placed);
    const uint8_t* const row = MatrixRow();
#pragma unroll 1
    for (int index = warp_; index < m.box.segments; index += kBandedChannels) {
      const Segment segment = table().segments[index];
      const uint2 words = LoadTransposedMatrices(row + table().shared_offsets[index]);
      auto* const pixel = reinterpret_cast<uint32_t*>(to + segment.offset);
      if (m.channel_vector == 4) {
        if (placed.Holds(segment)) *reinterpret_cast<uint2*>(pixel) = words;
      } else {
        if (placed.Holds(segment)) pixel[0] = words.x;
        if (placed.Holds(segment) & HasSecondPair()) pixel[4] = words.y;
      }
    }
  }

 private:
  // The channel whose address this lane gives to stmatrix or ldmatrix.
  __device__ uint8_t* MatrixRow() const {
    const int row = threadIdx.x % 16;
    return Channel(m.channel_vector == 4 ? row % 8 / 2 * 4 + row / 8 * 2 + row % 2 : row);
  }

  // Four lanes share a pixel. Each takes four channels, or two and the two that lie eight further.
  template <class Element>
  __device__ Element* EnterPixels(Element* tensor, PlacedBox& placed) const {
    const int channel = threadIdx.x % 4 * m.channel_vector;
    placed.KeepIf(channel < channels_);
    return HiddenPointer(tensor + placed.Enter(m.box, threadIdx.x % 32 / 4) + channel);
  }

  __device__ bool HasSecondPair() const { return threadIdx.x % 4 * 2 + 8 < channels_; }

  const PlaneMoves& m;
  uint8_t* shared_;
  int warp_;
  int channels_;
};

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_CHANNEL_PLANES_CUH_
