// Depthwise convolution with a 3 x 3 filter, which has too little arithmetic to pay for staging.
//
// A thread keeps two channels' weights in registers, and goes down the image and through a few
// samples, one small patch at a time. It asks for all of a patch's source at once, straight from
// global memory, and the L1 cache serves what its neighbours share.
#include <cstdint>

#include "ops/conv/cuda/depthwise_3x3_params.h"
#include "ops/conv/cuda/epilogue.cuh"
#include "ops/conv/cuda/ptx.cuh"
#include "ops/conv/cuda/real_range.cuh"

namespace haloconv::cuda {
namespace {

// Or the compiler keeps every multiple of a stride in registers, and spills.
__device__ __forceinline__ int64_t Hidden(int stride) {
  HideFromOptimizer(stride);
  return stride;
}

template <class T, int kStride, bool kApart>
class PatchThread {
 public:
  __device__ __forceinline__ PatchThread(const PatchParams& params, uint32_t index) : p(params) {
    if (!kApart) channel_ = 2 * p.pairs.Peel(index);
    const int64_t x = int64_t{p.width.tiles.Peel(index)} * kColumns;
    const int64_t y = int64_t{p.height.tiles.Peel(index)} * p.height.tile;
    if (kApart) channel_ = 2 * p.pairs.Peel(index);
    const int64_t sample = int64_t{index} * p.tile_batch;
    samples_ = min(p.batch - sample, int64_t{p.tile_batch});
    rows_ = min(p.height.out_size - y, int64_t{p.height.tile});
    columns_ = min(p.width.out_size - x, int64_t{kColumns});
    const int64_t left = x * kStride + p.width.in_offset;
    const int64_t top = y * kStride + p.height.in_offset;
    real_rows_ = RealRange(top, Reach(rows_, kStride), p.height.in_size);
    real_columns_ = RealRange(left, kWidth, p.width.in_size);
    source_ = static_cast<const T*>(p.source) + sample * p.source_batch_stride +
              channel_ * p.source_channel_stride + top * p.height.source_stride +
              left * p.width.source_stride;
    result_ = sample * p.result_batch_stride + channel_ * p.epilogue.channel_stride +
              y * p.height.result_stride + x * p.width.result_stride;
  }

  __device__ __forceinline__ void Run() {
    LoadWeights();
    const PairEpilogue<T, kApart> epilogue(p.epilogue, channel_);
#pragma unroll 1
    for (; samples_ > 0; --samples_) {
#pragma unroll 1
      for (int row = 0; row < rows_; row += kRows) {
        Compute(row, epilogue);
        Descend(kRows);
      }
      Descend(-RoundUp(rows_, kRows));
      source_ += p.source_batch_stride;
      result_ += p.result_batch_stride;
    }
  }

 private:
  static constexpr int kRows = Patch(sizeof(T), kStride, kApart).rows;
  static constexpr int kColumns = Patch(sizeof(T), kStride, kApart).columns;
  static constexpr int kHeight = Reach(kRows, kStride);
  static constexpr int kWidth = Reach(kColumns, kStride);

  __device__ __forceinline__ void Descend(int rows) {
    source_ += int64_t{rows * kStride} * p.height.source_stride;
    result_ += int64_t{rows} * p.height.result_stride;
  }

  __device__ __forceinline__ void LoadWeights() {
    const T* const first = static_cast<const T*>(p.weights) + channel_ * p.weight_channel_stride;
#pragma unroll
    for (int tap = 0; tap < 9; ++tap) {
      const T* const own =
          first + tap / 3 * p.height.weight_stride + tap % 3 * p.width.weight_stride;
      weights_[tap] = {own[0], own[p.weight_channel_stride]};
    }
  }

  // Starts the next patch's new rows on their way from memory. At stride 1 a patch alone has too
  // few bytes in flight. Neighbouring threads share sectors, so each asks for half of its own.
  __device__ __forceinline__ void Prefetch(int first_row, int64_t down, int64_t across) const {
    const int x = 1 + (kApart ? 0 : threadIdx.x % 2);
    const T* const first = HiddenPointer(source_ + x * across +
                                         (kApart ? threadIdx.x % 2 * p.source_channel_stride : 0));
#pragma unroll
    for (int y = kHeight; y < kHeight + kRows; ++y) {
      if (real_rows_.Has(first_row + y) && real_columns_.Has(x)) PrefetchLine(first + y * down);
    }
  }

  __device__ __forceinline__ void Compute(int first_row,
                                          const PairEpilogue<T, kApart>& epilogue) const {
    PairOf<T> values[kHeight][kWidth];
    const int64_t down = Hidden(p.height.source_stride);
    const int64_t across = Hidden(p.width.source_stride);
#pragma unroll
    for (int y = 0; y < kHeight; ++y) {
      const T* const row = HiddenPointer(source_ + y * down);
#pragma unroll
      for (int x = 0; x < kWidth; ++x) {
        const T* const from = HiddenPointer(row + x * across);
        values[y][x] = real_rows_.Has(first_row * kStride + y) && real_columns_.Has(x)
                           ? LoadPair<kApart>(from, p.source_channel_stride)
                           : PairOf<T>{};
      }
    }
    if (kStride == 1) Prefetch(first_row, down, across);
    float sums[2 * kRows * kColumns] = {};
#pragma unroll
    for (int pixel = 0; pixel < kRows * kColumns; ++pixel) {
#pragma unroll
      for (int tap = 0; tap < 9; ++tap) {
        const float2 value = WidenPair<T>(
            values[pixel / kColumns * kStride + tap / 3][pixel % kColumns * kStride + tap % 3]);
        sums[2 * pixel] += value.x * weights_[tap].x;
        sums[2 * pixel + 1] += value.y * weights_[tap].y;
      }
    }
    epilogue.Finish(sums, [&](int pixel) {
      const int y = pixel / kColumns;
      const int x = pixel % kColumns;
      return ResultRow{
          result_ + y * Hidden(p.height.result_stride) + x * Hidden(p.width.result_stride),
          first_row + y < rows_ && (x == 0 || x < columns_)};
    });
  }

  const PatchParams& p;
  int channel_;
  // The outputs that it has.
  int samples_;
  int rows_;
  int columns_;
  // Of the source.
  RealRange real_rows_;
  RealRange real_columns_;
  const T* source_;
  int64_t result_;
  float2 weights_[9];
};

template <class T, int kStride, bool kApart>
__global__ void __launch_bounds__(kPatchThreads, kPatchBlocks)
    Depthwise3x3(const __grid_constant__ PatchParams p) {
  const uint32_t index = blockIdx.x * kPatchThreads + threadIdx.x;
  PatchThread<T, kStride, kApart> thread(p, index);
  JoinStream();
  if (index < p.threads) thread.Run();
}

template <class T, bool kApart = false>
const void* Find(int stride) {
  return reinterpret_cast<const void*>(stride == 1 ? Depthwise3x3<T, 1, kApart>
                                                   : Depthwise3x3<T, 2, kApart>);
}

}  // namespace

const void* Depthwise3x3Kernel(DType dtype, int stride, bool apart) {
  const auto find = dtype == DType::kBf16   ? Find<__nv_bfloat16>
                    : dtype == DType::kFp16 ? Find<__half>
                    : apart                 ? Find<float, true>
                                            : Find<float>;
  return find(stride);
}

}  // namespace haloconv::cuda
