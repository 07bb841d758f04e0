// Convolution and its weight gradient as gathered matrix products: any strides, alignment, size and
// channel count, on tensor cores.
//
//                     rows                    columns           terms
//   convolution       pixels of one phase     output channels   taps x input channels
//   weight gradient   taps x input channels   output channels   pixels
//
// Taps and channels share one index, so a layer with three input channels still fills its steps.
#ifndef HALOCONV_OPS_CONV_CUDA_GATHER_CUH_
#define HALOCONV_OPS_CONV_CUDA_GATHER_CUH_

#include <cstdint>
#include <utility>

#include "ops/conv/cuda/full_epilogue.cuh"
#include "ops/conv/cuda/gathered_product.cuh"
#include "ops/conv/cuda/gradient/store.cuh"

namespace haloconv::cuda {

struct FilterTerm {
  int channel;
  int tap[kAxes];
  bool exists;
};

// Terms are numbered by tap in row-major order, then by input channel.
__device__ __forceinline__ FilterTerm FindFilterTerm(const GatherParams& p, const Extent& taps,
                                                     uint64_t index) {
  FilterTerm term{static_cast<int>(p.in_channels.Peel(index))};
  term.exists = index < static_cast<uint64_t>(Volume(taps));
  if (!term.exists) return term;
  const auto tap = static_cast<uint32_t>(index);
  const uint32_t row = tap / static_cast<uint32_t>(taps[2]);
  term.tap[0] = row / static_cast<uint32_t>(taps[1]);
  term.tap[1] = row - term.tap[0] * taps[1];
  term.tap[2] = tap - row * taps[2];
  return term;
}

// A row of GradientRows, as a pointer to its first output channel.
class GradientRow {
 public:
  __device__ GradientRow(const GatherParams& p, int64_t group, int64_t row)
      : dtype_(p.call.conv.weight_dtype) {
    const LoweredConv& conv = p.call.conv;
    const WeightMap& map = conv.weights;
    const FilterTerm term = FindFilterTerm(p, conv.Kernel(), row);
    data_ = term.exists ? p.call.weights : p.call.bias;
    stride_ = term.exists ? map.out_channel : conv.bias_stride;
    offset_ = term.exists ? group * map.group + term.channel * map.in_channel +
                                Dot({term.tap[0], term.tap[1], term.tap[2]}, map.tap)
                          : group * conv.out_channels * stride_;
  }

  __device__ void Store(int64_t column, float value) const {
    StoreGradient<1>(data_, dtype_, offset_ + column * stride_, {value});
  }

 private:
  DType dtype_;
  void* data_;
  int64_t stride_;
  int64_t offset_;
};

// A pixel of a phase: where its first tap reads, and in `column_offset` where it lies in the
// result.
__device__ __forceinline__ Term FindPixel(const GatherParams& p, const Phase& phase,
                                          uint64_t index) {
  const LoweredConv& conv = p.call.conv;
  Term pixel = {};
  bool exists = true;
#pragma unroll
  for (int i = kAxes - 1; i >= 0; --i) {
    const auto output = static_cast<int64_t>(p.pixels[i].Peel(index));
    exists &= output < phase[i].outputs;
    pixel.site.at[i] = phase[i].in_offset + output * conv.axes[i].in_stride;
    pixel.site.offset += pixel.site.at[i] * conv.source.space[i];
    pixel.column_offset +=
        (phase[i].out_offset + output * conv.axes[i].out_stride) * conv.result.space[i];
  }
  pixel.site.offset += index * conv.source.outer;
  pixel.column_offset += index * conv.result.outer;
  pixel.site.kind = exists && index < conv.batch ? SiteKind::kPresent : SiteKind::kAbsent;
  return pixel;
}

// A tap and an input channel: how far they move a read, and in `column_offset` where their weights
// lie.
__device__ __forceinline__ Term FindTap(const GatherParams& p, const Phase& phase, uint64_t index) {
  const LoweredConv& conv = p.call.conv;
  const FilterTerm filter = FindFilterTerm(p, {phase[0].taps, phase[1].taps, phase[2].taps}, index);
  Term term = {{{},
                filter.exists ? SiteKind::kPresent : SiteKind::kAbsent,
                filter.channel * conv.source.channel},
               filter.channel * conv.weights.in_channel};
#pragma unroll
  for (int i = 0; i < kAxes; ++i) {
    term.site.at[i] = filter.tap[i] * conv.axes[i].tap_distance;
    term.site.offset += term.site.at[i] * conv.source.space[i];
    term.column_offset +=
        (phase[i].first_tap + filter.tap[i] * conv.axes[i].tap_step) * conv.weights.tap[i];
  }
  return term;
}

struct GatherItem {
  __device__ GatherItem(const GatherParams& p, int columns, uint64_t index) {
    first_column = p.column_tiles.Peel(index) * columns;
    group = p.groups.Peel(index);
    phase = p.phases.Peel(index);
    first_row = p.row_tiles.Peel(index) * kGatherRows;
    split = index;
  }

  int first_column;
  int group;
  int phase;
  int split;
  int64_t first_row;
};

template <int kColumns>
__device__ __forceinline__ void ListColumns(const GatherParams& p, const GatherItem& item,
                                            int64_t stride, int64_t* offsets) {
  // The first warps are busy with the rows.
  const int column = threadIdx.x - kGatherRows;
  if (column < 0 || column >= kColumns) return;
  const bool exists = item.first_column + column < p.call.conv.out_channels;
  offsets[column] = exists ? (item.first_column + column) * stride : kNoOffset;
}

template <int kColumns>
__device__ __forceinline__ void ListZeroPoints(const GatherParams& p, const GatherItem& item,
                                               int16_t* zero_points) {
  const LoweredConv& conv = p.call.conv;
  const int column = item.first_column + threadIdx.x;
  if (threadIdx.x >= kColumns || column >= conv.out_channels) return;
  zero_points[threadIdx.x] =
      WeightZeroPoint(p.epilogue, conv.weight_dtype, item.group * conv.out_channels + column);
}

// Of a pixel that exists.
__device__ __forceinline__ int64_t FindInResidual(const GatherParams& p, const Phase& phase,
                                                  uint64_t index) {
  const Layout& layout = p.call.conv.fusion.residual.layout;
  int64_t offset = 0;
#pragma unroll
  for (int i = kAxes - 1; i >= 0; --i)
    offset += (phase[i].out_offset + p.pixels[i].Peel(index) * p.call.conv.axes[i].out_stride) *
              layout.space[i];
  return offset + index * layout.outer;
}

template <class T>
__device__ __forceinline__ const T* GroupSource(const GatherParams& p, const GatherItem& item) {
  const LoweredConv& conv = p.call.conv;
  return static_cast<const T*>(p.call.source) + item.group * conv.in_channels * conv.source.channel;
}

template <class T, int kColumns>
__global__ void __launch_bounds__(kGatherThreads, 2)
    Gather(const __grid_constant__ GatherParams p) {
  using Product = GatheredProduct<T, kColumns>;
  __shared__ typename Product::Shared shared;
  __shared__ int64_t result_offsets[kGatherRows];
  __shared__ uint64_t phase_words[sizeof(Phase) / 8];
  Phase& phase = reinterpret_cast<Phase&>(phase_words);
  const LoweredConv& conv = p.call.conv;
  JoinStream();
  for (uint64_t index = blockIdx.x; index < p.items; index += gridDim.x) {
    const GatherItem item(p, kColumns, index);
    if (threadIdx.x == 0) {
      phase = p.phases.divisor() > 1
                  ? conv.PhaseAt(item.phase)
                  : Phase{conv.axes[0].Phase(0), conv.axes[1].Phase(0), conv.axes[2].Phase(0)};
    }
    __syncthreads();
    if (threadIdx.x < kGatherRows) {
      const Term pixel = FindPixel(p, phase, item.first_row + threadIdx.x);
      shared.row_sites[threadIdx.x] = pixel.site;
      result_offsets[threadIdx.x] =
          pixel.site.kind == SiteKind::kPresent ? pixel.column_offset : kNoOffset;
    }
    ListColumns<kColumns>(p, item, conv.weights.out_channel, shared.column_offsets);
    if constexpr (Product::kBytes) ListZeroPoints<kColumns>(p, item, shared.column_zero_points);

    typename Product::Sums sums = {};
    Product::Run(
        p, shared, GroupSource<T>(p, item),
        static_cast<const T*>(p.call.weights) + item.group * conv.weights.group,
        phase[0].taps * phase[1].taps * phase[2].taps * conv.in_channels,
        [&](int64_t term) { return FindTap(p, phase, term); }, sums);
    FinishFragments<Product::kBlocks>(
        p.epilogue, sums, {item.group, item.first_column + Product::FirstColumn()}, [&](int tile) {
          const int row = Product::FirstRow(tile) + threadIdx.x % 32 / 4;
          const auto result = [&](int at) {
            return ResultRow{result_offsets[at], result_offsets[at] != kNoOffset};
          };
          const auto residual = [&](int at) {
            return conv.fusion.residual ? FindInResidual(p, phase, item.first_row + at) : 0;
          };
          return FragmentRows{{result(row), result(row + 8)}, {residual(row), residual(row + 8)}};
        });
    // The next item overwrites the phase.
    __syncthreads();
  }
}

template <class T, int kColumns>
__global__ void __launch_bounds__(kGatherThreads, 2)
    GatherWeightGradient(const __grid_constant__ GatherParams p) {
  using Product = GatheredProduct<T, kColumns>;
  __shared__ typename Product::Shared shared;
  const LoweredConv& conv = p.call.conv;
  Phase phase;
#pragma unroll
  for (int i = 0; i < kAxes; ++i) {
    phase[i] = {.outputs = conv.axes[i].out_size,
                .in_offset = -conv.axes[i].padding,
                .taps = conv.axes[i].kernel};
  }
  const int64_t rows = GradientRows(conv);
  const int64_t filter_rows = Volume(conv.Kernel()) * conv.in_channels;
  JoinStream();
  for (uint64_t index = blockIdx.x; index < p.items; index += gridDim.x) {
    const GatherItem item(p, kColumns, index);
    if (threadIdx.x < kGatherRows) {
      Site site = FindTap(p, phase, item.first_row + threadIdx.x).site;
      if (conv.has_bias && item.first_row + threadIdx.x == rows - 1) site.kind = SiteKind::kOnes;
      shared.row_sites[threadIdx.x] = site;
    }
    ListColumns<kColumns>(p, item, conv.result.channel, shared.column_offsets);

    const int64_t first_pixel = item.split * p.split_pixels;
    typename Product::Sums sums = {};
    Product::Run(
        p, shared, GroupSource<T>(p, item),
        static_cast<const T*>(p.call.result) + item.group * conv.out_channels * conv.result.channel,
        std::clamp<int64_t>(conv.batch * Volume(conv.OutSize()) - first_pixel, 0, p.split_pixels),
        [&](int64_t term) { return FindPixel(p, phase, first_pixel + term); }, sums);

#pragma unroll
    for (int half = 0; half < 2 * Product::kTiles; ++half) {
      const int64_t row = item.first_row + Product::FirstRow(0) + 8 * half + threadIdx.x % 32 / 4;
      if (row >= rows) continue;
      const GradientRow gradient(p, item.group, row);
      // See PartElements.
      const int64_t stride = row < filter_rows ? filter_rows : 1;
      float* partial = static_cast<float*>(p.call.workspace) + item.split * p.part_elements +
                       item.group * conv.out_channels * stride +
                       (row < filter_rows ? row : conv.groups * conv.out_channels * filter_rows);
#pragma unroll
      for (int i = 0; i < 2 * Product::kBlocks; ++i) {
        const int column =
            item.first_column + Product::FirstColumn() + i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2;
        const float sum = sums[half / 2][i / 2 * 4 + half % 2 * 2 + i % 2];
        if (column >= conv.out_channels) continue;
        if (p.splits > 1) {
          partial[column * stride] = sum;
        } else {
          gradient.Store(column, sum);
        }
      }
    }
  }
}

template <class T, size_t... kVariants>
const void* GatherKernel(bool weight_gradient, int variant, std::index_sequence<kVariants...>) {
  if constexpr (sizeof(T) > 1) {
    static const void* const gradients[] = {
        reinterpret_cast<const void*>(GatherWeightGradient<T, kGatherColumns[kVariants]>)...};
    if (weight_gradient) return gradients[variant];
  }
  static const void* const kernels[] = {
      reinterpret_cast<const void*>(Gather<T, kGatherColumns[kVariants]>)...};
  return kernels[variant];
}

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_GATHER_CUH_
