// Stores an item's finished sums. They pass through shared memory as [product][column][row], so
// that threads can walk them in the order of their target and skip those that are dropped.
#ifndef HALOCONV_OPS_CONV_CUDA_GRADIENT_ITEM_STORE_CUH_
#define HALOCONV_OPS_CONV_CUDA_GRADIENT_ITEM_STORE_CUH_

#include <cstdint>
#include <type_traits>

#include "ops/conv/cuda/gradient/cutting.cuh"
#include "ops/conv/cuda/gradient/item.cuh"
#include "ops/conv/cuda/gradient/store.cuh"

namespace haloconv::cuda::gradient {

template <int kSums>
__device__ __forceinline__ void StageSums(const float (&sums)[kSums], float scale, int product,
                                          float* staged) {
  const int lane = threadIdx.x % 32;
  staged += product * SumsOffset(2 * kSums) + lane % 4 * 2 * kSumsPitch +
            threadIdx.x / 32 % 4 * 16 + lane / 4;
#pragma unroll
  for (int i = 0; i < kSums; ++i)
    staged[SumsOffset(i / 4 * 8 + i % 2) + i / 2 % 2 * 8] = scale * sums[i];
}

// The same for sums of cut boxes.
template <int kSums>
__device__ __forceinline__ void StageShuffledSums(const Params& p, const float (&sums)[kSums],
                                                  int product, float* staged) {
  const int lane = threadIdx.x % 32;
  staged += product * SumsOffset(2 * kSums) +
            Unshuffled(threadIdx.x / 32 % 4 * 16 + lane / 4, 1 << p.source_channels_log2);
  int first = lane % 4 * 2;
  // Or the compiler keeps every offset from one segment to the next.
  HideFromOptimizer(first);
#pragma unroll
  for (int i = 0; i < kSums; ++i) {
    const int column = Unshuffled(i / 4 * 8 + first, 8 << p.result_vectors_log2);
    staged[SumsOffset(column) + i % 2 * kSumsPitch + i / 2 % 2 * 4] = sums[i];
  }
}

// One of an item's output channels.
struct Column {
  __device__ __forceinline__ Column(const Params& p, const Item& item, uint32_t index)
      : tile(index), channel(p.column_channels.Peel(tile)) {
    const int in_groups = item.out_channel + tile * p.column_step + channel;
    out_channel = item.result_base + in_groups;
    remaining = min(min(p.column_step - channel, p.group_out_channels - in_groups),
                    p.all_out_channels - out_channel);
  }

  uint32_t tile;
  int channel;
  int out_channel;
  // Channels that exist from this one on, in its tile.
  int remaining;
};

// Stores, or adds to what is there, the sums of kCount neighbouring output channels.
template <int kWidth, int kCount, class Stored>
__device__ __forceinline__ void StoreRun(const float* staged, Stored* to, int64_t stride,
                                         bool adds) {
  using Sums = Vector<float, kWidth>;
  Sums sums[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i)
    sums[i] = *reinterpret_cast<const Sums*>(staged + i * kSumsPitch);
  if (std::is_same_v<Stored, float> && adds) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums[i] += *reinterpret_cast<const Sums*>(to + i * stride);
  }
#pragma unroll
  for (int i = 0; i < kCount; ++i, to += stride) StoreGradient(to, sums[i]);
}

template <int kWidth, class Stored>
__device__ __forceinline__ void StoreRun(const float* staged, Stored* to, int64_t stride, int count,
                                         bool adds) {
  if (count == kMaxStoredRun) return StoreRun<kWidth, kMaxStoredRun>(staged, to, stride, adds);
#pragma unroll 1
  for (; count > 0; --count, staged += kSumsPitch, to += stride)
    StoreRun<kWidth, 1>(staged, to, stride, adds);
}

// One of an item's taps and input channels, for one lane.
struct FilterTerm {
  __device__ __forceinline__ FilterTerm(const Params& p, const Item& item, const Target& target,
                                        uint32_t unit)
      : lane(unit), row(target.inner_channels.Peel(lane)) {
#pragma unroll
    for (int i = kAxes - 1; i >= 0; --i) {
      const FilterAxis& axis = p.axes[i];
      uint32_t tap = axis.taps.Peel(lane);
      exists &= item.first_tap[i] + tap < axis.kernel;
      offset += (item.first_tap[i] + tap) * target.map.tap[i];
      // A later tap meets an earlier pixel of the result.
      column += axis.fold.divisor() - 1 - axis.fold.Peel(tap);
      row_tap += tap * row_taps;
      row_taps *= axis.row_taps;
    }
    column *= p.column_channels.divisor();
    row = (row + target.outer_channels.Peel(lane)) * (target.vectors ? 4 : 1);
    exists &= item.in_channel + row < p.in_channels;
    offset += (item.in_channel + row) * target.map.in_channel;
  }

  uint32_t lane;
  // The channel, counted from the item's first or from its own group's.
  int row;
  int row_tap = 0;
  int row_taps = 1;
  // Its first, in any product.
  int column = 0;
  bool exists = true;
  // In the target.
  int64_t offset = 0;
};

template <class T, int kColumns, int kConsumers>
__device__ __forceinline__ void StoreWeights(const Params& p, const Item& item, const float* staged,
                                             bool adds) {
  const Target& target = p.targets[item.is_split];
  const int64_t stride = target.map.out_channel;
#pragma unroll 1
  for (uint32_t unit = ConsumerIndex(); unit < target.units; unit += kConsumers) {
    const FilterTerm term(p, item, target, unit);
    if (!term.exists) continue;
    const int64_t offset = item.split * target.part_stride + term.offset;
#pragma unroll 1
    for (int index = term.lane * p.stored_run; index < p.part_out_channels;
         index += target.lanes * p.stored_run) {
      const Column column(p, item, index);
      uint32_t group = p.side_by_side ? column.channel : column.out_channel - item.result_base;
      p.out_channels.Peel(group);
      if (column.remaining <= 0) continue;
      const uint32_t channel = term.row + (p.merged ? group * p.in_channels : 0);
      const uint32_t row =
          16 * p.block_row[(channel >> p.source_channels_log2) * term.row_taps + term.row_tap] +
          (channel & ((1 << p.source_channels_log2) - 1));
      const float* from = staged + row % kProductRows + SumsOffset(term.column + column.channel) +
                          (column.tile * p.row_tiles + row / kProductRows) * SumsOffset(kColumns);
      const int64_t at = offset + (column.out_channel - target.first_channel) * stride;
      const int count = min(column.remaining, p.stored_run);
      const auto store = [&](auto* weights) {
        target.vectors ? StoreRun<4>(from, weights + at, stride, count, adds)
                       : StoreRun<1>(from, weights + at, stride, count, adds);
      };
      target.dtype == DType::kFp32 ? store(static_cast<float*>(target.weights))
                                   : store(static_cast<T*>(target.weights));
    }
  }
}

}  // namespace haloconv::cuda::gradient

#endif  // HALOCONV_OPS_CONV_CUDA_GRADIENT_ITEM_STORE_CUH_
