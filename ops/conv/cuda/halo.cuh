// Convolution on Hopper without im2col.
//
// TMA brings a slab of the source, halo included, into shared memory; what lies outside the tensor
// arrives as the zero padding. Each tap is then a wgmma on that same box, through a descriptor
// shifted by whole pixels, so a pixel is loaded once for all of a slab's taps. A second ring brings
// the weights straight from their channels-last layout, or holds them for the whole kernel.
//
// With few output channels a wgmma would be bound by shared memory. The kernel can then stream along
// one axis and fold that axis's three taps into the columns: a plane is read once and feeds the sums
// of three output planes.
//
// Blocks are persistent. One warp loads the source, one the weights, and each consumer warpgroup
// stores its own tiles while the others multiply.
#ifndef HALOCONV_OPS_CONV_CUDA_HALO_CUH_
#define HALOCONV_OPS_CONV_CUDA_HALO_CUH_

#include <cstdint>
#include <cute/arch/cluster_sm90.hpp>
#include <utility>

#include "ops/conv/cuda/epilogue.cuh"
#include "ops/conv/cuda/halo_params.h"
#include "ops/conv/cuda/ptx.cuh"
#include "ops/conv/cuda/ring.cuh"
#include "ops/conv/cuda/wgmma.cuh"

namespace haloconv::cuda {

template <int kColumns, int kFold>
struct HaloItem {
  __device__ HaloItem(const HaloParams& p, uint32_t index) {
    first_column = p.column_tiles.Peel(index) * kColumns;
    group = p.groups.Peel(index);
    phase = p.phase_count.Peel(index);
#pragma unroll
    for (int i = kAxes - 1; i >= 0; --i) origin[i] = p.axes[i].tiles.Peel(index) * p.axes[i].tile;
    first_sample = index * p.tile_batch;
    planes = 1;
    if constexpr (kFold > 1) {
      // No run-time index, which would put `origin` in local memory.
      const int first = p.folded_axis == 0 ? origin[0] : p.folded_axis == 1 ? origin[1] : origin[2];
      planes = min(p.axes[p.folded_axis].tile, p.phases[phase].outputs[p.folded_axis] - first) + kFold - 1;
    }
  }

  // Where the item's outputs begin along an axis, once it has streamed `plane` planes.
  __device__ int Origin(const HaloParams& p, int axis, int plane) const {
    return origin[axis] + (kFold > 1 && axis == p.folded_axis ? plane : 0);
  }

  // Calls visit(slab, box coordinates, channel) for each stage of the source that a plane needs.
  template <class Visit>
  __device__ __forceinline__ void ForEachStage(const HaloParams& p, int plane, Visit visit) const {
    for (int index = p.phases[phase].first_slab; index < p.phases[phase].end_slab; ++index) {
      const HaloSlab& slab = p.slabs[index];
      int at[kAxes];
      bool useful = true;
#pragma unroll
      for (int i = 0; i < kAxes; ++i) {
        at[i] = Origin(p, i, plane) * p.axes[i].in_stride + slab.in_offset[i];
        useful &= at[i] >= p.axes[i].first_useful && at[i] < p.axes[i].in_size;
      }
      if (!useful) continue;
      for (int channel = 0; channel < p.in_channels; channel += p.staged_channels) {
        visit(slab, at, channel);
      }
    }
  }

  int first_column;
  int group;
  int phase;
  int origin[kAxes];
  int first_sample;
  int planes;
};

// Walks a slab's taps in row-major order.
struct TapWalk {
  __device__ __forceinline__ void Next(const HaloSlab& slab, const TapMoves& moves) {
    const bool row_ends = column == slab.last_column;
    const bool plane_ends = row == slab.last_row;
    const int to_next_row = plane_ends ? moves.plane : moves.row;
    const int next_row = plane_ends ? 0 : row + 1;
    value += row_ends ? to_next_row : moves.column;
    row = row_ends ? next_row : row;
    column = row_ends ? 0 : column + 1;
  }

  int value;
  int row = 0;
  int column = 0;
};

template <class T, int kVariant>
class HaloBlock {
 public:
  static constexpr int kColumns = kHaloVariants[kVariant].columns;
  static constexpr int kFold = kHaloVariants[kVariant].fold;
  static constexpr int kTiles = kHaloVariants[kVariant].tiles;
  static constexpr int kWarpgroups = kHaloVariants[kVariant].warpgroups;
  static constexpr int kThreads = 128 * (kWarpgroups + 1);

  __device__ HaloBlock(const HaloParams& params, uint8_t* shared)
      : p(params),
        shared_(shared),
        inputs_(reinterpret_cast<uint64_t*>(shared + p.barriers_offset), p.input_stages),
        weights_(reinterpret_cast<uint64_t*>(shared + p.barriers_offset) + 2 * p.input_stages,
                 p.weight_stages) {}

  __device__ __forceinline__ void Run() {
    // The shuffle tells the compiler that the value is the same across the warp.
    const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
    if (warp == 0) inputs_.Initialize(4 * kWarpgroups);
    if (warp == 1) weights_.Initialize(4 * kWarpgroups);
    __syncthreads();
    if (warp < 4) {
      ShrinkRegisters<kProducerRegisters>();
      JoinStream();
      if (warp == 0 && cute::elect_one_sync()) LoadSource();
      if (warp == 1 && cute::elect_one_sync()) LoadWeights();
    } else {
      GrowRegisters<kConsumerRegisters>();
      Consume(warp / 4 - 1);
    }
  }

 private:
  using Item = HaloItem<kColumns, kFold>;
  static constexpr int kPlaneSums = kColumns / 2;
  using Sums = float[kTiles][kFold * kPlaneSums];

  static constexpr int kProducerRegisters = kWarpgroups == 2 ? 40 : 32;
  static constexpr int kConsumerRegisters =
      (65536 / kThreads / 8 * 8 * (kWarpgroups + 1) - kProducerRegisters) / kWarpgroups / 8 * 8;

  template <class Visit>
  __device__ __forceinline__ void ForEachStage(Visit visit) const {
    for (uint32_t index = blockIdx.x; index < p.items; index += gridDim.x) {
      const Item item(p, index);
      for (int plane = 0; plane < item.planes; ++plane) {
        item.ForEachStage(p, plane, [&](const HaloSlab& slab, const int (&at)[kAxes], int channel) {
          visit(item, slab, at, channel);
        });
      }
    }
  }

  __device__ __forceinline__ void LoadSource() {
    ForEachStage([&](const Item& item, const HaloSlab&, const int (&at)[kAxes], int channel) {
      inputs_.Reserve(p.box_bytes);
      inputs_.Load(shared_ + inputs_.stage() * p.input_stage_bytes, p.source,
                   {item.group * p.in_channels + channel, at[2], at[1], at[0], item.first_sample});
      inputs_.Advance();
    });
  }

  // The first kColumns rows feed the oldest output plane, which takes the last folded tap.
  __device__ __forceinline__ void LoadTaps(const Item& item, const HaloSlab& slab, int channel,
                                           int count, TapWalk& tap, uint8_t* to) const {
    for (int i = 0; i < count; ++i, tap.Next(slab, slab.filter_moves)) {
#pragma unroll
      for (int folded = kFold - 1; folded >= 0; --folded, to += p.tap_bytes / kFold) {
        weights_.Load(to, p.weights,
                      {channel, tap.value + folded * p.folded_tap_step, item.first_column, item.group});
      }
    }
  }

  __device__ __forceinline__ void LoadWeights() {
    uint8_t* to = shared_ + p.weights_offset;
    if (p.resident) {
      // The grid is a multiple of the column tiles, so all of a block's items have the same one.
      const Item item(p, blockIdx.x);
      weights_.Reserve(p.barriers_offset - p.weights_offset);
      for (int channel = 0; channel < p.in_channels; channel += p.staged_channels) {
        for (int index = 0; index < p.slab_count; ++index) {
          const HaloSlab& slab = p.slabs[index];
          TapWalk tap{slab.first_tap};
          LoadTaps(item, slab, channel, slab.taps, tap, to);
          to += slab.taps * p.tap_bytes;
        }
      }
      return;
    }
    ForEachStage([&](const Item& item, const HaloSlab& slab, const int (&)[kAxes], int channel) {
      TapWalk tap{slab.first_tap};
      for (int left = slab.taps; left > 0; left -= p.weight_stage_taps) {
        const int count = min(left, p.weight_stage_taps);
        weights_.Reserve(count * p.tap_bytes);
        LoadTaps(item, slab, channel, count, tap,
                 to + weights_.stage() * p.weight_stage_taps * p.tap_bytes);
        weights_.Advance();
      }
    });
  }

  // The sample, depth, height and width in the staged box of one of this thread's rows, a byte each.
  __device__ __forceinline__ int LocateRow(int tile, int half) const {
    const int row_group = threadIdx.x / 32 % 4 * 2 + half;
    uint32_t pixel = p.mma_offsets[tile] + row_group * p.group_stride + threadIdx.x % 32 / 4;
    uint32_t bytes = 0;
#pragma unroll
    for (int i = kAxes - 1; i >= 0; --i) bytes |= p.axes[i].box.Peel(pixel) << 8 * (kAxes - 1 - i);
    // No box has room for an output at -1.
    int place = tile < p.mma_tiles && pixel < p.tile_batch ? static_cast<int>(bytes | pixel << 24) : -1;
    HideFromOptimizer(place);
    return place;
  }

  // Where a plane of a work item begins in the result, and how many samples and pixels are left.
  struct Corner {
    int64_t offset;
    int left[1 + kAxes];
  };

  __device__ __forceinline__ Corner FindCorner(const Item& item, int plane) const {
    const HaloPhase& phase = p.phases[item.phase];
    Corner corner{phase.result_offset + item.first_sample * p.result_batch_stride,
                  {min(p.batch - item.first_sample, p.tile_batch)}};
#pragma unroll
    for (int i = 0; i < kAxes; ++i) {
      const int origin = item.Origin(p, i, plane);
      corner.offset += origin * p.axes[i].result_stride;
      corner.left[1 + i] = min(phase.outputs[i] - origin, p.axes[i].box_outputs);
    }
    return corner;
  }

  __device__ __forceinline__ ResultRow FindResult(const Corner& corner, int place) const {
    // Or the compiler keeps the unpacked bytes in registers.
    HideFromOptimizer(place);
    const uint32_t sample = static_cast<uint32_t>(place) >> 24;
    ResultRow row{corner.offset + sample * p.result_batch_stride, static_cast<int>(sample) < corner.left[0]};
#pragma unroll
    for (int i = 0; i < kAxes; ++i) {
      const uint32_t at = place >> 8 * (kAxes - 1 - i) & 255;
      row.valid &= static_cast<int>(at) < corner.left[1 + i];
      row.offset += at * p.axes[i].result_stride;
    }
    return row;
  }

  // One tap after another, each kSteps instructions deep. Addresses are in units of 16 bytes.
  template <int kSteps>
  __device__ __forceinline__ void MultiplyTaps(Sums& sums, const uint32_t (&tiles)[kTiles],
                                               const HaloSlab slab, int count, TapWalk& source,
                                               uint32_t weights) const {
    const uint32_t row_bytes = 2 * p.staged_channels;
    const uint32_t source_layout = MatrixLayout(row_bytes, p.group_stride * row_bytes);
    const uint32_t weight_layout = MatrixLayout(row_bytes, 8 * row_bytes);
#pragma unroll 1
    do {
      BeginProducts();
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
#pragma unroll
        for (int tile = 0; tile < kTiles; ++tile) {
          Wgmma<T>(sums[tile], Descriptor(source.value + tiles[tile] + 2 * step, source_layout),
                   Descriptor(weights + 2 * step, weight_layout));
        }
      }
      EndProducts();
      weights += static_cast<uint32_t>(p.tap_bytes) / 16;
      source.Next(slab, slab.box_moves);
    } while (--count > 0);
    WaitForProducts();
  }

  __device__ __forceinline__ void MultiplyStage(Sums& sums, const uint32_t (&tiles)[kTiles],
                                                const HaloSlab& slab, int channel) {
    const int steps = (min(p.staged_channels, p.in_channels - channel) + kMmaDepth - 1) / kMmaDepth;
    const uint32_t base = SharedAddress(shared_);
    TapWalk source{static_cast<int>((base + inputs_.stage() * p.input_stage_bytes) / 16)};
    inputs_.Wait();
    for (int left = slab.taps; left > 0; left -= p.weight_stage_taps) {
      const int count = min(left, p.weight_stage_taps);
      // Staged channels are a power of two.
      const int stage = p.resident ? channel >> (31 - __clz(p.staged_channels)) : weights_.stage();
      const int first = stage * p.weight_stage_taps + (p.resident ? slab.taps_before : 0);
      const uint32_t weights = (base + p.weights_offset + first * p.tap_bytes) / 16;
      if (!p.resident) weights_.Wait();
      if (steps == 4) {
        MultiplyTaps<4>(sums, tiles, slab, count, source, weights);
      } else if (steps == 2) {
        MultiplyTaps<2>(sums, tiles, slab, count, source, weights);
      } else if (steps == 3) {
        MultiplyTaps<3>(sums, tiles, slab, count, source, weights);
      } else {
        MultiplyTaps<1>(sums, tiles, slab, count, source, weights);
      }
      if (p.resident) continue;
      weights_.Release();
      weights_.Advance();
    }
    inputs_.Release();
    inputs_.Advance();
  }

  __device__ __forceinline__ void Consume(int warpgroup) {
    uint32_t tiles[kTiles];
    int places[kTiles][2];
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      tiles[tile] = p.mma_offsets[warpgroup * kTiles + tile] * p.staged_channels / 8;
      places[tile][0] = LocateRow(warpgroup * kTiles + tile, 0);
      places[tile][1] = LocateRow(warpgroup * kTiles + tile, 1);
    }
    JoinStream();
    if (p.resident) weights_.Wait();

    for (uint32_t index = blockIdx.x; index < p.items; index += gridDim.x) {
      const Item item(p, index);
      Sums sums = {};
      for (int plane = 0; plane < item.planes; ++plane) {
        PinSums(sums);
        item.ForEachStage(p, plane, [&](const HaloSlab& slab, const int (&)[kAxes], int channel) {
          MultiplyStage(sums, tiles, slab, channel);
        });
        PinSums(sums);
        if (plane >= kFold - 1) {
          const Corner corner = FindCorner(item, plane - (kFold - 1));
#pragma unroll
          for (int tile = 0; tile < kTiles; ++tile) {
            const ResultRow rows[2] = {FindResult(corner, places[tile][0]), FindResult(corner, places[tile][1])};
            StoreFragment<T, kColumns / 8>(p.epilogue, sums[tile], rows, item.group, item.first_column);
          }
        }
        if constexpr (kFold > 1) DropOldestPlane(sums);
      }
    }
  }

  __device__ __forceinline__ static void DropOldestPlane(Sums& sums) {
#pragma unroll
    for (auto& tile : sums) {
#pragma unroll
      for (int i = 0; i < kFold * kPlaneSums; ++i) {
        tile[i] = i + kPlaneSums < kFold * kPlaneSums ? tile[i + kPlaneSums] : 0;
      }
    }
  }

  const HaloParams& p;
  uint8_t* shared_;
  Ring inputs_;
  Ring weights_;
};

template <class T, int kVariant>
__global__ void __launch_bounds__(HaloBlock<T, kVariant>::kThreads, 1)
    Halo(const __grid_constant__ HaloParams params) {
  extern __shared__ __align__(1024) uint8_t shared[];
  HaloBlock<T, kVariant>(params, shared).Run();
}

template <class T, size_t... kVariants>
const void* HaloKernel(int variant, std::index_sequence<kVariants...>) {
  static const void* const kernels[] = {reinterpret_cast<const void*>(Halo<T, kVariants>)...};
  return kernels[variant];
}

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_HALO_CUH_
