// The weight and bias gradient of a depthwise layer in fp32, which tensor cores could take only
// through copies.
//
// A thread walks down a column of one channel, with the sums of a square of taps in registers. It
// loads each row of the source once, and multiplies it by the last few values of the result.
// Neighbouring threads take neighbouring channels or columns, so any layout is read in place, and
// the L1 cache serves the taps along the width.
#include <bit>
#include <cstdint>

#include "ops/conv/cuda/gradient/depthwise_gradient_params.h"
#include "ops/conv/cuda/ptx.cuh"
#include "ops/conv/cuda/real_range.cuh"

namespace haloconv::cuda::gradient {
namespace {

struct Item {
  __device__ Item(const DepthwiseParams& p, int side) : split(blockIdx.x) {
#pragma unroll
    for (int i = kAxes - 1; i >= 0; --i)
      first_tap[i] = p.squares[i].Peel(split) * (i > 0 ? side : 1);
    first_channel = p.channel_tiles.Peel(split) << p.channels_log2;
  }

  uint32_t split;
  int first_tap[kAxes];
  int64_t first_channel;
};

template <int kSide, int kStride>
class Column {
 public:
  // The taps in row-major order, then the bias.
  static constexpr int kSums = kSide * kSide + 1;
  static constexpr int kRowsInFlight = RowsInFlight(kSide);

  __device__ __forceinline__ Column(const DepthwiseParams& params, const Item& item,
                                    int64_t channel, uint32_t index)
      : p(params) {
    const LoweredConv& conv = p.conv;
    int64_t source = channel * conv.source.channel;
    int64_t result = channel * conv.result.channel;
    int64_t first[kAxes];
#pragma unroll
    for (int i = kAxes - 1; i >= 0; --i) {
      const LoweredAxis& axis = conv.axes[i];
      const int64_t at = int64_t{p.along[i].Peel(index)} * (i == 1 ? p.rows : 1);
      if (i == 1) outputs_ = min(axis.out_size - at, int64_t{p.rows});
      first[i] = at * axis.in_stride + item.first_tap[i] * axis.tap_distance - axis.padding;
      source += first[i] * conv.source.space[i];
      result += at * conv.result.space[i];
    }
    source_ = p.source + source + index * conv.source.outer;
    result_ = p.result + result + index * conv.result.outer;
    rows_ = (outputs_ - 1) * kStride + min(conv.axes[1].kernel - item.first_tap[1], int64_t{kSide});
    real_rows_ = RealRange(first[1], rows_, conv.axes[1].in_size);
#pragma unroll
    for (int tap = 0; tap < kSide; ++tap) {
      real_taps_[tap] = Within(first[0], conv.axes[0].in_size) &&
                        Within(first[2] + tap * conv.axes[2].tap_distance, conv.axes[2].in_size) &&
                        item.first_tap[2] + tap < conv.axes[2].kernel;
    }
  }

  __device__ __forceinline__ void Sum(float (&sums)[kSums]) {
    float results[kEarlier + kSteps] = {};
#pragma unroll 1
    for (int step = 0; step * kStride < rows_; step += kSteps) {
      float sources[kRowsInFlight][kSide];
      Load(step, sources, results + kEarlier);
#pragma unroll
      for (int i = 0; i < kSteps; ++i) sums[kSums - 1] += results[kEarlier + i];
#pragma unroll
      for (int row = 0; row < kRowsInFlight; ++row) {
#pragma unroll
        for (int tap_row = row % kStride; tap_row < kSide; tap_row += kStride) {
          const int output = (row - tap_row) / kStride;
          // A zero in a missing output's place would spread the source's NaN.
          if (step + output < 0 || step + output >= outputs_) continue;
#pragma unroll
          for (int tap = 0; tap < kSide; ++tap)
            sums[tap_row * kSide + tap] += sources[row][tap] * results[kEarlier + output];
        }
      }
#pragma unroll
      for (int i = 0; i < kEarlier; ++i) results[i] = results[i + kSteps];
    }
  }

 private:
  // Outputs that are loaded together, and those before them that read the same rows.
  static constexpr int kSteps = kRowsInFlight / kStride;
  static constexpr int kEarlier = (kSide - 1) / kStride;

  __device__ static bool Within(uint64_t at, uint64_t size) { return at < size; }

  __device__ __forceinline__ void Load(int step, float (&sources)[kRowsInFlight][kSide],
                                       float* results) {
#pragma unroll
    for (int row = 0; row < kRowsInFlight; ++row, source_ += p.conv.source.space[1]) {
      const bool real = real_rows_.Has(step * kStride + row);
#pragma unroll
      for (int tap = 0; tap < kSide; ++tap)
        sources[row][tap] = real && real_taps_[tap] ? source_[tap * p.tap_stride] : 0;
    }
#pragma unroll
    for (int i = 0; i < kSteps; ++i, result_ += p.conv.result.space[1])
      results[i] = step + i < outputs_ ? *result_ : 0;
  }

  const DepthwiseParams& p;
  const float* source_;
  const float* result_;
  int outputs_;
  // Of the source: those that the column reads, and those of them that are not padding.
  int rows_;
  RealRange real_rows_;
  bool real_taps_[kSide];
};

// Adds up each channel's threads, and writes their part of the gradient.
template <int kSide>
__device__ __forceinline__ void StoreTotals(const DepthwiseParams& p, const Item& item,
                                            float (*totals)[kDepthwiseThreads]) {
  constexpr int kTaps = kSide * kSide;
  constexpr int kThreadsLog2 = std::countr_zero(unsigned{kDepthwiseThreads});
  for (int log2 = kThreadsLog2 - 1; log2 >= p.channels_log2; --log2) {
    __syncthreads();
    for (int unit = threadIdx.x; unit < (kTaps + 1) << log2; unit += kDepthwiseThreads) {
      float* const total = &totals[unit >> log2][unit & ((1 << log2) - 1)];
      *total += total[1 << log2];
    }
  }
  __syncthreads();
  const LoweredConv& conv = p.conv;
  const Extent kernel = conv.Kernel();
  float* const part = p.partials + item.split * p.part_elements;
  for (int unit = threadIdx.x; unit < (kTaps + 1) << p.channels_log2; unit += kDepthwiseThreads) {
    const int tap = unit % (kTaps + 1);
    const int64_t channel = item.first_channel + unit / (kTaps + 1);
    const int row = item.first_tap[1] + tap / kSide;
    const int column = item.first_tap[2] + tap % kSide;
    if (channel >= conv.groups) break;
    const float total = totals[tap][unit / (kTaps + 1)];
    if (tap < kTaps && row < kernel[1] && column < kernel[2])
      part[((channel * kernel[0] + item.first_tap[0]) * kernel[1] + row) * kernel[2] + column] =
          total;
    if (tap == kTaps && conv.has_bias &&
        (item.first_tap[0] | item.first_tap[1] | item.first_tap[2]) == 0)
      part[conv.groups * Volume(kernel) + channel] = total;
  }
}

template <int kSide, int kStride>
__global__ void __launch_bounds__(kDepthwiseThreads, ResidentBlocks(kSide))
    DepthwiseGradient(const __grid_constant__ DepthwiseParams p) {
  using Own = Column<kSide, kStride>;
  extern __shared__ float totals[][kDepthwiseThreads];
  const Item item(p, kSide);
  const int64_t channel = item.first_channel + (threadIdx.x & ((1 << p.channels_log2) - 1));
  const uint32_t round = kDepthwiseThreads >> p.channels_log2;
#pragma unroll
  for (int i = 0; i < Own::kSums; ++i) totals[i][threadIdx.x] = 0;
  JoinStream();
  for (uint32_t index = item.split * round + (threadIdx.x >> p.channels_log2);
       index < p.columns && channel < p.conv.groups; index += p.splits * round) {
    float sums[Own::kSums] = {};
    Own(p, item, channel, index).Sum(sums);
#pragma unroll
    for (int i = 0; i < Own::kSums; ++i) totals[i][threadIdx.x] += sums[i];
  }
  StoreTotals<kSide>(p, item, totals);
}

template <int kSide>
const void* Find(int row_stride) {
  return reinterpret_cast<const void*>(row_stride == 1 ? DepthwiseGradient<kSide, 1>
                                                       : DepthwiseGradient<kSide, kMaxRowStride>);
}

}  // namespace

const void* DepthwiseKernel(int side, int row_stride) {
  return (side == 3 ? Find<3> : side == 5 ? Find<5> : Find<7>)(row_stride);
}

}  // namespace haloconv::cuda::gradient
