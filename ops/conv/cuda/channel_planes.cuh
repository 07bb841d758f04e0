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

  // A segment of each channel that holds nothing, in bytes.
  __device__ int spare() const { return (m.pitch - 1) * kSegmentBytes; }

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
    int own[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) own[i] = offsets[i * kBandedChannels];
#pragma unroll
    for (int i = 0; i < kCount; ++i) StoreTransposedMatrices(row + own[i], words[i]);
  }

  // WaitForCopies completes it. `stage` is in bytes.
  __device__ __forceinline__ void LoadOwnChannel(const uint16_t* tensor, PlacedBox placed,
                                                 int stage) const {
    if (warp_ >= channels_) return;
    LoadSegments<32>(m.box, table(), tensor + warp_ * m.channel_stride, placed,
                     Channel(warp_) + stage);
  }

  // For these two, the table has kCount entries for each warp.
  template <int kCount>
  __device__ __forceinline__ void Load(const uint16_t* tensor, const PlacedBox& placed) const {
    if (m.channel_vector == 1) {
      LoadOwnChannel(tensor, placed, 0);
      return WaitForCopies();
    }
    uint2 words[kCount];
    Fetch(tensor, placed, 0, words);
    Commit(0, words);
  }

  template <int kCount>
  __device__ __forceinline__ void Store(uint16_t* tensor, PlacedBox placed) const {
    if (m.channel_vector == 1) {
      if (warp_ >= channels_) return;
      return StoreSegments(m.box, table(), tensor + warp_ * m.channel_stride, placed,
                           Channel(warp_));
    }
    uint16_t* const to = EnterPixels(tensor, placed);
    const uint8_t* const row = MatrixRow();
    int offsets[kCount];
    uint2 words[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      offsets[i] = table().shared_offsets[warp_ + i * kBandedChannels];
#pragma unroll
    for (int i = 0; i < kCount; ++i) words[i] = LoadTransposedMatrices(row + offsets[i]);
    const auto for_each = [&](auto store) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const Segment segment = table().segments[warp_ + i * kBandedChannels];
        store(reinterpret_cast<uint32_t*>(to + segment.offset), words[i], placed.Holds(segment));
      }
    };
    if (m.channel_vector == 4) {
      return for_each([](uint32_t* pixel, uint2 value, bool inside) {
        if (inside) *reinterpret_cast<uint2*>(pixel) = value;
      });
    }
    for_each([&](uint32_t* pixel, uint2 value, bool inside) {
      if (inside) pixel[0] = value.x;
      if (inside & HasSecondPair()) pixel[4] = value.y;
    });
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
