// Convolution on Hopper without im2col.
//
// TMA brings a slab of the source, halo included, into shared memory; what lies outside the tensor
// arrives as the zero padding. Each tap is then a wgmma on that same box, through a descriptor
// shifted by whole pixels, so a pixel is loaded once for all of a slab's taps. A second ring brings
// the weights straight from their channels-last layout, or holds them for the whole kernel.
//
// With few output channels a wgmma would be bound by shared memory. The kernel can then stream
// along one axis and fold that axis's three taps into the columns: a plane is read once and feeds
// the sums of three output planes.
//
// Some variants read an operand transposed: a channels-first source under a filter one tap wide,
// or a data gradient's weights.
//
// Blocks are persistent. One warp loads the source, one the weights, and each consumer warpgroup
// stores its own tiles while the others multiply. A layer with too few tiles for the device splits
// its input channels among the blocks of a cluster instead.
#ifndef HALOCONV_OPS_CONV_CUDA_HALO_CUH_
#define HALOCONV_OPS_CONV_CUDA_HALO_CUH_

#include <cstdint>
#include <cute/arch/cluster_sm90.hpp>
#include <utility>

#include "ops/conv/cuda/cluster_sum.cuh"
#include "ops/conv/cuda/epilogue.cuh"
#include "ops/conv/cuda/halo_params.h"
#include "ops/conv/cuda/ptx.cuh"
#include "ops/conv/cuda/repair.cuh"
#include "ops/conv/cuda/ring.cuh"
#include "ops/conv/cuda/wgmma.cuh"

namespace haloconv::cuda {

template <int kColumns, int kFold, bool kSplits>
struct HaloItem {
  __device__ HaloItem(const HaloParams& p, uint32_t index) {
    first_column = p.column_tiles.Peel(index) * kColumns;
    group = p.groups.Peel(index);
    phase = p.phase_count.Peel(index);
    if (kFold == 1 && p.phase_count.divisor() > 1) {
      // Phases differ in their taps, so a block must not get the same one in every round.
      uint32_t round = index;
      p.round_tiles.Peel(round);
      round += phase;
      phase = p.phase_count.Peel(round);
    }
#pragma unroll
    for (int i = kAxes - 1; i >= 0; --i) origin[i] = p.axes[i].tiles.Peel(index) * p.axes[i].tile;
    first_sample = index * p.tile_batch;
    planes = 1;
    if constexpr (kFold > 1) {
      // No run-time index, which would put `origin` in local memory.
      const int first = p.folded_axis == 0 ? origin[0] : p.folded_axis == 1 ? origin[1] : origin[2];
      planes = min(p.axes[p.folded_axis].tile, p.phases[phase].outputs[p.folded_axis] - first) +
               kFold - 1;
    }
  }

  // Where a slab's box begins in the source, once the item has streamed `plane` planes.
  __device__ int BoxStart(const HaloParams& p, const HaloSlab& slab, int plane, int axis) const {
    return origin[axis] * p.axes[axis].in_stride + slab.in_offset[axis] +
           (kFold > 1 && axis == p.folded_axis ? plane : 0);
  }

  __device__ bool IsPadding(const HaloParams& p, const HaloSlab& slab, int plane) const {
    bool outside = false;
#pragma unroll
    for (int i = 0; i < kAxes; ++i) {
      const int start = BoxStart(p, slab, plane, i);
      outside |= start < p.axes[i].first_useful | start >= p.axes[i].in_size;
    }
    return outside;
  }

  // Calls visit(slab, chunk of channels) for each stage of the source that a plane needs.
  template <class Visit>
  __device__ __forceinline__ void ForEachStage(const HaloParams& p, int plane, Visit visit) const {
    for (int index = p.phases[phase].first_slab; index < p.phases[phase].end_slab; ++index) {
      const HaloSlab& slab = p.slabs[index];
      if (slab.may_be_padding && IsPadding(p, slab, plane)) continue;
      int chunk = FirstChunk(p, 0);
      do {
        visit(slab, chunk);
      } while (++chunk < FirstChunk(p, 1));
    }
  }

  // Of this block, or of a later one in its cluster.
  __device__ static int FirstChunk(const HaloParams& p, int later) {
    if (!kSplits) return later * p.chunks;
    return ((blockIdx.x & ((1 << p.splits_log2) - 1)) + later) * p.chunks >> p.splits_log2;
  }

  __device__ static uint32_t First(const HaloParams& p) {
    return kSplits ? blockIdx.x >> p.splits_log2 : blockIdx.x;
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

  // From the last tap of a row.
  __device__ __forceinline__ void NextRow(const HaloSlab& slab, const TapMoves& moves) {
    const bool plane_ends = row == slab.last_row;
    value += plane_ends ? moves.plane : moves.row;
    row = plane_ends ? 0 : row + 1;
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
  static constexpr bool kTransposedSource =
      kHaloVariants[kVariant].transposed == Transposed::kSource;
  static constexpr bool kTransposedWeights =
      kHaloVariants[kVariant].transposed == Transposed::kWeights;
  static constexpr bool kRepairs = kHaloVariants[kVariant].Repairs();
  static constexpr bool kSplits = kHaloVariants[kVariant].CanSplit();
  static constexpr int kWeightRow = kHaloVariants[kVariant].WeightRow();
  static constexpr int kThreads = 128 * (kWarpgroups + 1);

  __device__ HaloBlock(const HaloParams& params, uint8_t* shared)
      : p(params),
        shared_(shared),
        inputs_(reinterpret_cast<uint64_t*>(shared + p.barriers_offset), p.input_stages),
        weights_(reinterpret_cast<uint64_t*>(shared + p.barriers_offset) + 2 * p.input_stages,
                 p.weight_stages),
        started_(reinterpret_cast<uint64_t*>(shared + p.barriers_offset) +
                     2 * (p.input_stages + p.weight_stages),
                 1) {}

  __device__ __forceinline__ void Run() {
    const int warp = Uniform<int>(threadIdx.x / 32);
    if (warp == 0) inputs_.Initialize(4 * Warpgroups());
    if (warp == 1) weights_.Initialize(4 * Warpgroups());
    if (warp == 2) started_.Initialize(1);
    __syncthreads();
    if (warp < 4) {
      ShrinkRegisters<kProducerRegisters>();
      if (warp < 2 && cute::elect_one_sync()) Prefetch(warp == 0);
      JoinStream();
      if (warp == 0 && cute::elect_one_sync()) LoadSource();
      if (warp == 1 && cute::elect_one_sync()) LoadWeights();
    } else {
      GrowRegisters<kConsumerRegisters>();
      Consume(warp / 4 - 1);
    }
  }

 private:
  using Item = HaloItem<kColumns, kFold, kSplits>;
  static constexpr int kPlaneSums = kColumns / 2;
  using Sums = float[kTiles][kFold * kPlaneSums];

  // Then the loop's own instructions count, and a row of three taps is worth unrolling.
  static constexpr bool kShortInstructions = kTiles * kFold * kColumns <= 192 && !kTransposedSource;

  // From one wgmma's 16 input channels to the next's, in units of 16 bytes.
  static constexpr int kSourceStep = kTransposedSource ? 2 * kMmaRows : 2;
  static constexpr int kWeightStep = kTransposedWeights ? 2 * kWeightRow : 2;

  static constexpr int kProducerRegisters = kWarpgroups == 2 ? 40 : 32;
  static constexpr int kConsumerRegisters =
      (65536 / kThreads / 8 * 8 * (kWarpgroups + 1) - kProducerRegisters) / kWarpgroups / 8 * 8;

  __device__ static int Warpgroups() {
    return kWarpgroups == 4 ? blockDim.x / 128 - 1 : kWarpgroups;
  }

  template <class Visit>
  __device__ __forceinline__ void ForEachStage(Visit visit) const {
    for (uint32_t index = Item::First(p); index < p.items; index += gridDim.x) {
      const Item item(p, index);
      for (int plane = 0; plane < item.planes; ++plane) {
        item.ForEachStage(p, plane, [&](const HaloSlab& slab, int chunk) {
          visit(item, plane, slab, chunk * p.staged_channels);
        });
      }
    }
  }

  using Coordinates = int32_t[5];

  // A transposed source takes one load for each tile.
  template <class Visit>
  __device__ __forceinline__ void ForEachSourceBox(const Item& item, int plane,
                                                   const HaloSlab& slab, int channel,
                                                   Visit visit) const {
    const auto start = [&](int axis) { return item.BoxStart(p, slab, plane, axis); };
    channel += item.group * p.group_channels;
#pragma unroll 1
    for (int piece = 0; piece < p.pieces; ++piece) {
      if constexpr (kTransposedSource) {
        uint32_t rest = piece * p.piece_step;
        int at[kAxes];
#pragma unroll
        for (int i = kAxes - 1; i >= 0; --i)
          at[i] = start(i) + p.axes[i].box.Peel(rest) * p.axes[i].in_stride;
        visit({at[2], channel, at[1], at[0], item.first_sample + static_cast<int>(rest)});
      } else {
        visit({channel, start(2) + piece * p.piece_step, start(1), start(0), item.first_sample});
      }
    }
  }

  __device__ __forceinline__ void LoadSource() {
    ForEachStage([&](const Item& item, int plane, const HaloSlab& slab, int channel) {
      inputs_.Reserve(p.box_bytes);
      uint8_t* to = shared_ + inputs_.stage() * p.input_stage_bytes;
      ForEachSourceBox(item, plane, slab, channel, [&](const Coordinates& at) {
        inputs_.Load(to, p.source, at);
        to += p.piece_bytes;
      });
      inputs_.Advance();
      started_.Wait();
    });
  }

  // Starts the first stage on its way from memory while the previous kernel ends.
  __device__ __forceinline__ void Prefetch(bool source) const {
    PrefetchTensorMap(source ? &p.source : &p.weights);
    const Item item(p, Item::First(p));
    const PhaseEntry& phase = p.phases[item.phase];
    if (phase.first_slab == phase.end_slab) return;
    const HaloSlab& slab = p.slabs[phase.first_slab];
    const int channel = Item::FirstChunk(p, 0) * p.staged_channels;
    TapWalk tap{slab.first_tap};
    if (!source) {
      ForEachTapBox(item, slab, channel, min(slab.taps, p.weight_stage_taps), tap,
                    [&](const Coordinates& at) { PrefetchBox(&p.weights, at); });
    } else if (!item.IsPadding(p, slab, 0)) {
      ForEachSourceBox(item, 0, slab, channel,
                       [&](const Coordinates& at) { PrefetchBox(&p.source, at); });
    }
  }

  // The first kColumns rows feed the oldest output plane, which takes the last folded tap.
  template <class Visit>
  __device__ __forceinline__ void ForEachTapBox(const Item& item, const HaloSlab& slab, int channel,
                                                int count, TapWalk& tap, Visit visit) const {
#pragma unroll 1
    for (int i = 0; i < count; ++i, tap.Next(slab, slab.filter_moves)) {
#pragma unroll
      for (int folded = kFold - 1; folded >= 0; --folded) {
        const int number = tap.value + folded * p.folded_tap_step;
        if constexpr (kTransposedWeights) {
          visit({0, channel, item.first_column / kWeightRow, number, item.group});
        } else {
          visit({channel, number, item.first_column, item.group, 0});
        }
      }
    }
  }

  __device__ __forceinline__ void LoadTaps(const Item& item, const HaloSlab& slab, int channel,
                                           int count, TapWalk& tap, uint8_t* to) const {
    ForEachTapBox(item, slab, channel, count, tap, [&](const Coordinates& at) {
      weights_.Load(to, p.weights, at);
      to += p.tap_bytes / kFold;
    });
  }

  __device__ __forceinline__ void LoadWeights() {
    uint8_t* to = shared_ + p.weights_offset;
    if (p.resident) {
      // The grid is a multiple of the column tiles, so all of a block's items have the same one.
      const Item item(p, blockIdx.x);
      for (int channel = 0; channel < p.in_channels; channel += p.staged_channels) {
        weights_.Reserve(p.weight_stage_bytes);
        for (int index = 0; index < p.slab_count; ++index) {
          const HaloSlab& slab = p.slabs[index];
          TapWalk tap{slab.first_tap};
          LoadTaps(item, slab, channel, slab.taps, tap, to);
          to += slab.taps * p.tap_bytes;
        }
        weights_.Advance();
        if (channel == 0) started_.Reserve(0);
      }
      return;
    }
    bool first = true;
    ForEachStage([&](const Item& item, int /*plane*/, const HaloSlab& slab, int channel) {
      TapWalk tap{slab.first_tap};
      for (int left = slab.taps; left > 0; left -= p.weight_stage_taps) {
        const int count = min(left, p.weight_stage_taps);
        weights_.Reserve(count * p.tap_bytes);
        LoadTaps(item, slab, channel, count, tap, to + weights_.stage() * p.weight_stage_bytes);
        weights_.Advance();
        if (first) started_.Reserve(0);
        first = false;
      }
    });
  }

  // One of this thread's rows, relative to the corner of a work item.
  struct Row {
    int offset;
    // See PlaceShift.
    int place;
  };

  __device__ __forceinline__ Row LocateRow(int tile, int half) const {
    const int row_group = threadIdx.x / 32 % 4 * 2 + half;
    uint32_t pixel = p.mma_offsets[tile] + row_group * p.group_stride + threadIdx.x % 32 / 4;
    Row row = {};
    bool kept = tile < p.mma_tiles;
#pragma unroll
    for (int i = kAxes - 1; i >= 0; --i) {
      const uint32_t at = p.axes[i].box.Peel(pixel);
      kept &= at < p.axes[i].box_outputs;
      row.offset += at * p.axes[i].result_stride;
      row.place |= at << PlaceShift(1 + i);
    }
    row.offset += pixel * p.result_batch_stride;
    row.place = static_cast<int>(kept && pixel < p.tile_batch ? row.place | pixel << PlaceShift(0)
                                                              : kNoPlace);
    // Or the compiler would work them out again for every item.
    HideFromOptimizer(row.offset);
    HideFromOptimizer(row.place);
    return row;
  }

  struct Corner {
    int64_t offset;
    // The last place that lies inside the result, with the guard bits set.
    uint32_t last_place;
    bool empty;
  };

  __device__ __forceinline__ Corner FindCorner(const Item& item) const {
    const PhaseEntry& phase = p.phases[item.phase];
    const uint32_t last_sample = min(p.batch - item.first_sample, p.tile_batch) - 1;
    Corner corner{phase.result_offset + item.first_sample * p.result_batch_stride,
                  kPlaceGuards | last_sample << PlaceShift(0)};
#pragma unroll
    for (int i = 0; i < kAxes; ++i) {
      const int last = min(phase.outputs[i] - item.origin[i], p.axes[i].box_outputs) - 1;
      corner.offset += item.origin[i] * p.axes[i].result_stride;
      corner.last_place |= last << PlaceShift(1 + i);
      corner.empty |= last < 0;
    }
    return corner;
  }

  __device__ __forceinline__ static ResultRow FindResult(const Corner& corner, Row row) {
    // Or the compiler keeps 64-bit copies.
    HideFromOptimizer(row.offset);
    return {corner.offset + row.offset,
            ((corner.last_place - row.place) & kPlaceGuards) == kPlaceGuards};
  }

  // What differs between warpgroups.
  struct Seat {
    Turns turns;
    // Where its tiles begin in a stage.
    uint32_t tiles[kTiles];
  };

  // Multiplies kRun neighbouring taps at a time, each kSteps instructions deep. One warp must issue
  // them faster than the tensor cores take them, so the loop does as little else as it can.
  // Addresses are in units of 16 bytes.
  template <int kSteps, int kRun>
  __device__ __forceinline__ void MultiplyTaps(Sums& sums, const Seat& seat, const HaloSlab slab,
                                               int count, TapWalk& source, uint32_t weights) const {
    const uint32_t tap_size = p.tap_bytes / 16;
    seat.turns.Wait();
#pragma unroll 1
    do {
      BeginProducts();
#pragma unroll
      for (int tap = 0; tap < kRun; ++tap, weights += tap_size) {
        if (tap > 0) source.value += slab.box_moves.column;
#pragma unroll
        for (int step = 0; step < kSteps; ++step) {
#pragma unroll
          for (int tile = 0; tile < kTiles; ++tile) {
            Wgmma<T, kTransposedSource, kTransposedWeights>(
                sums[tile],
                Descriptor(source.value + seat.tiles[tile] + kSourceStep * step, p.source_layout),
                Descriptor(weights + kWeightStep * step, p.weight_layout));
          }
        }
      }
      EndProducts();
      kRun == 1 ? source.Next(slab, slab.box_moves) : source.NextRow(slab, slab.box_moves);
    } while ((count -= kRun) > 0);
    seat.turns.Pass();
    WaitForProducts();
  }

  template <int kRun, class... Arguments>
  __device__ __forceinline__ void MultiplySteps(int steps, Arguments&... arguments) const {
    if (steps == 4) return MultiplyTaps<4, kRun>(arguments...);
    if (steps == 2) return MultiplyTaps<2, kRun>(arguments...);
    if (steps == 3) return MultiplyTaps<3, kRun>(arguments...);
    MultiplyTaps<1, kRun>(arguments...);
  }

  __device__ __forceinline__ void MultiplyStage(Sums& sums, const Seat& seat, const HaloSlab& slab,
                                                int chunk) {
    const int steps = chunk == p.chunks - 1 ? p.last_steps : p.steps;
    const uint32_t base = SharedAddress(shared_);
    TapWalk source{static_cast<int>((base + inputs_.stage() * p.input_stage_bytes) / 16)};
    inputs_.Wait();
    int left = slab.taps;
    do {
      int count = min(left, p.weight_stage_taps);
      const int stage = p.resident ? chunk : weights_.stage();
      uint32_t weights = (base + slab.weights_offset + stage * p.weight_stage_bytes) / 16;
      if constexpr (kTransposedWeights)
        weights += LeadingOffset(2 * kWeightRow * p.staged_channels);
      p.resident ? weights_.WaitFor(chunk) : weights_.Wait();
      if (kShortInstructions && slab.whole_rows) {
        MultiplySteps<kUnrolledWidth>(steps, sums, seat, slab, count, source, weights);
      } else {
        MultiplySteps<1>(steps, sums, seat, slab, count, source, weights);
      }
      if (p.resident) break;
      weights_.Release();
      weights_.Advance();
    } while ((left -= p.weight_stage_taps) > 0);
    inputs_.Release();
    inputs_.Advance();
  }

  __device__ __forceinline__ void Consume(int warpgroup) {
    Seat seat{Turns(warpgroup, Warpgroups())};
    Row rows[kTiles][2];
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      seat.tiles[tile] = p.mma_offsets[warpgroup * kTiles + tile] * (p.staged_channels >> 3);
      rows[tile][0] = LocateRow(warpgroup * kTiles + tile, 0);
      rows[tile][1] = LocateRow(warpgroup * kTiles + tile, 1);
    }
    JoinStream();

    FiniteWatch watch;
    for (uint32_t index = Item::First(p); index < p.items; index += gridDim.x) {
      const Item item(p, index);
      Corner corner = FindCorner(item);
      Sums sums = {};
      for (int plane = 0; plane < item.planes; ++plane) {
        PinSums(sums);
        item.ForEachStage(p, plane, [&](const HaloSlab& slab, int chunk) {
          MultiplyStage(sums, seat, slab, chunk);
        });
        PinSums(sums);
        if constexpr (kSplits) {
          if (p.splits_log2 > 0 &&
              !SumOverCluster(sums[0], threadIdx.x / 32 - 4, 1 << p.splits_log2, shared_))
            return;
        }
        if (plane >= kFold - 1 && !corner.empty) {
#pragma unroll
          for (int tile = 0; tile < kTiles; ++tile) {
            const ResultRow results[2] = {FindResult(corner, rows[tile][0]),
                                          FindResult(corner, rows[tile][1])};
            if (kRepairs && p.multiplies_filler) Watch(sums[tile], results, watch);
            StoreFragment<T, kColumns / 8>(p.epilogue, sums[tile], results, item.group,
                                           item.first_column);
          }
          corner.offset += p.folded_result_stride;
        }
        if constexpr (kFold > 1) DropOldestPlane(sums);
      }
    }
    // Weights must not land after the block has ended, though only padding may have needed them.
    for (int chunk = 0; p.resident && chunk < p.chunks; ++chunk) weights_.WaitFor(chunk);
    if constexpr (kRepairs) {
      if (p.multiplies_filler && AnyAtBarrier(1 + kWarpgroups, 128 * Warpgroups(), watch.tripped()))
        RepairItems();
    }
  }

  // Dropped rows may hold anything.
  __device__ __forceinline__ static void Watch(const float* sums, const ResultRow (&rows)[2],
                                               FiniteWatch& watch) {
#pragma unroll
    for (int i = 0; i < kPlaneSums; ++i) {
      if (rows[i / 2 % 2].valid) watch.See(sums[i]);
    }
  }

  __device__ __forceinline__ void RepairItems() const {
    for (uint32_t index = Item::First(p); index < p.items; index += gridDim.x) {
      const Item item(p, index);
      Repair<T>(p.repair,
                {.phase = item.phase,
                 .first_sample = item.first_sample,
                 .samples = p.tile_batch,
                 .origin = {item.origin[0], item.origin[1], item.origin[2]},
                 .size = {p.axes[0].tile, p.axes[1].tile, p.axes[2].tile},
                 .first_channel = item.group * p.epilogue.channels + item.first_column,
                 .channels = min(p.epilogue.channels - item.first_column, kColumns)},
                threadIdx.x - 128, 128 * Warpgroups());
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
  // An empty stage that fills once the first weights have been asked for. TMA works in order, and
  // they would otherwise wait behind a whole ring of the source.
  Ring started_;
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
