// Moves boxes of segments between a tensor and shared memory.
//
// A table, built once, holds each segment's offset in both and its place in the box. Wherever the
// box then stands, two additions tell whether a segment is inside the tensor.
#ifndef HALOCONV_OPS_CONV_CUDA_SEGMENTS_CUH_
#define HALOCONV_OPS_CONV_CUDA_SEGMENTS_CUH_

#include <cstdint>
#include <type_traits>

#include "ops/conv/cuda/ptx.cuh"
#include "ops/conv/cuda/segment_box.h"

namespace haloconv::cuda {

struct alignas(8) Segment {
  // A place is a layer, a row and a column in one word, each with a guard bit above it.
  static constexpr uint32_t kGuards = 1U << 31 | 1U << 23 | 1U << 13;
  static constexpr int Shift(int axis) { return axis == 0 ? 24 : axis == 1 ? 14 : 0; }
  // Right of any box.
  static constexpr uint32_t kNowhere = kMaxSegmentSides[2] * kSegment;

  int offset;
  uint32_t place;
};

struct SegmentTable {
  __device__ SegmentTable(uint8_t* memory, int entries)
      : segments(reinterpret_cast<Segment*>(memory)),
        shared_offsets(reinterpret_cast<int*>(segments + entries)),
        entries(entries) {}

  // Entries past the box's last segment are never inside, and lie at `spare` in shared memory.
  __device__ __forceinline__ void Build(const SegmentBox& box, int spare = 0) const {
    for (int index = threadIdx.x; index < entries; index += blockDim.x) {
      uint32_t rest = index;
      Segment segment = {};
      int shared = 0;
#pragma unroll
      for (int i = kAxes - 1; i >= 0; --i) {
        const uint32_t at = box.begins[i] + box.sides[i].Peel(rest) * (i == 2 ? kSegment : 1);
        segment.offset += at * static_cast<uint32_t>(box.strides[i]);
        segment.place |= at << Segment::Shift(i);
        shared += at * box.shared_steps[i];
      }
      segment.offset += rest * static_cast<uint32_t>(box.outer_stride);
      segments[index] = index < box.segments ? segment : Segment{0, Segment::kNowhere};
      shared_offsets[index] = index < box.segments ? shared + rest * box.outer_shared_step : spare;
    }
  }

  Segment* segments;
  // In bytes.
  int* shared_offsets;
  int entries;
};

// A box at one position.
class alignas(16) PlacedBox {
 public:
  // `offset` moves it along any other dimensions.
  __device__ PlacedBox(const SegmentBox& box, const int (&origin)[kAxes], int64_t offset)
      : corner_(offset) {
    bool overlaps = true;
#pragma unroll
    for (int i = 0; i < kAxes; ++i) {
      const int first = max(-origin[i], 0);
      const int last = min(box.sizes[i] - origin[i], box.ends[i]) - 1;
      overlaps &= first <= last;
      corner_ += origin[i] * box.strides[i];
      low_ -= first << Segment::Shift(i);
      high_ += last << Segment::Shift(i);
    }
    KeepIf(overlaps);
  }

  // Otherwise nothing is inside.
  __device__ void KeepIf(bool present) {
    low_ = present ? low_ : Segment::kGuards - (1 << Segment::Shift(1));
    high_ = present ? high_ : Segment::kGuards;
  }

  __device__ void Move(int64_t offset) { corner_ += offset; }

  // Makes it speak of one element of each segment. Returns that element's offset in the first.
  __device__ int64_t Enter(const SegmentBox& box, int element) {
    low_ += element;
    high_ -= element;
    HideFromOptimizer(low_);
    HideFromOptimizer(high_);
    return corner_ + element * static_cast<int>(box.strides[2]);
  }

  __device__ bool Holds(const Segment& segment) const {
    return (~((low_ + segment.place) & (high_ - segment.place)) & Segment::kGuards) == 0;
  }

 private:
  int64_t corner_;
  uint32_t low_ = Segment::kGuards;
  uint32_t high_ = Segment::kGuards;
};

template <class Body>
__device__ __forceinline__ void WithVector(int vector, Body body) {
  if (vector == 8) return body(uint4{});
  if (vector == 4) return body(uint2{});
  if (vector == 2) return body(uint32_t{});
  body(uint16_t{});
}

// kThreads threads load a box along its rows, with zeros outside the tensor. WaitForCopies
// completes it.
template <int kThreads>
__device__ __forceinline__ void LoadSegments(const SegmentBox& box, const SegmentTable& table,
                                             const uint16_t* tensor, PlacedBox placed,
                                             uint8_t* shared) {
  WithVector(box.vector, [&]<class Vector>(Vector) {
    constexpr int kParts = kSegmentBytes / sizeof(Vector);
    constexpr int kStride = kThreads / kParts;
    const int thread = threadIdx.x % kThreads;
    const uint16_t* const from =
        HiddenPointer(tensor + placed.Enter(box, thread % kParts * (kSegment / kParts)));
    uint8_t* const to = shared + thread % kParts * sizeof(Vector);
    if constexpr (sizeof(Vector) > 2) {
      constexpr int kBatch = 4;
#pragma unroll 1
      for (int first = thread / kParts; first < box.segments; first += kBatch * kStride) {
        Segment segments[kBatch];
        int offsets[kBatch];
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          const int index = min(first + i * kStride, box.segments - 1);
          segments[i] = table.segments[index];
          offsets[i] = table.shared_offsets[index];
        }
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          if (first + i * kStride >= box.segments) break;
          CopyAsync<sizeof(Vector)>(to + offsets[i], from + segments[i].offset,
                                    placed.Holds(segments[i]));
        }
      }
    } else {
      constexpr int kBatch = 12;
#pragma unroll 1
      for (int first = thread / kParts; first < box.segments; first += kBatch * kStride) {
        Vector values[kBatch];
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          const Segment segment = table.segments[min(first + i * kStride, box.segments - 1)];
          values[i] = placed.Holds(segment) ? from[segment.offset] : 0;
        }
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          const int index = first + i * kStride;
          if (index < box.segments)
            *reinterpret_cast<Vector*>(to + table.shared_offsets[index]) = values[i];
        }
      }
    }
  });
}

// The reverse, by one warp. The table's entries must be a multiple of 32.
__device__ __forceinline__ void StoreSegments(const SegmentBox& box, const SegmentTable& table,
                                              uint16_t* tensor, PlacedBox placed,
                                              const uint8_t* shared) {
  WithVector(box.vector, [&]<class Vector>(Vector) {
    constexpr int kParts = kSegmentBytes / sizeof(Vector);
    const int lane = threadIdx.x % 32;
    uint16_t* const to =
        HiddenPointer(tensor + placed.Enter(box, lane % kParts * (kSegment / kParts)));
    const uint8_t* const from = shared + lane % kParts * sizeof(Vector);
    constexpr int kBatch = kParts < 4 ? kParts : 4;
#pragma unroll 1
    for (int first = lane / kParts; first < box.segments; first += kBatch * 32 / kParts) {
      Vector values[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i)
        values[i] =
            *reinterpret_cast<const Vector*>(from + table.shared_offsets[first + i * 32 / kParts]);
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const Segment segment = table.segments[first + i * 32 / kParts];
        if (placed.Holds(segment)) *reinterpret_cast<Vector*>(to + segment.offset) = values[i];
      }
    }
  });
}

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_SEGMENTS_CUH_
