// Depthwise convolution on tensor cores.
//
// Along the width, a row of taps is a banded matrix that takes 16 inputs to 8 outputs, so one mma
// applies it to 16 such segments. Each warp has one channel, whose plane lies in shared memory.
// While a block multiplies one plane, the next is on its way: to registers if it has to be turned,
// or else to a second stage.
//
// The kernel can stream along the depth: a plane is then read once, and feeds the sums of as many
// output planes as the filter is deep.
//
// A residual comes into shared memory where the results will replace it.
#ifndef HALOCONV_OPS_CONV_CUDA_BANDED_CUH_
#define HALOCONV_OPS_CONV_CUDA_BANDED_CUH_

#include <cstdint>
#include <utility>

#include "ops/conv/cuda/activation.cuh"
#include "ops/conv/cuda/banded_params.h"
#include "ops/conv/cuda/channel_planes.cuh"
#include "ops/conv/cuda/epilogue.cuh"
#include "ops/conv/cuda/repair.cuh"

namespace haloconv::cuda {

// What a block needs for one work item.
struct BandedItem {
  __device__ static void Locate(const BandedParams& p, uint32_t index, int& sample,
                                int (&origin)[kAxes]) {
#pragma unroll
    for (int i = kAxes - 1; i >= 0; --i) origin[i] = p.axes[i].tiles.Peel(index) * p.axes[i].tile;
    sample = index * p.tile_batch.divisor();
  }

  __device__ static BandedItem At(const BandedParams& p, uint32_t index, int channel) {
    int sample;
    int origin[kAxes];
    Locate(p, index, sample, origin);
    const auto start = [&](int i) { return origin[i] * p.axes[i].in_stride + p.axes[i].in_offset; };
    const int halo = p.axes[0].taps.divisor() - 1;
    return {
        PlacedBox(p.loads.box, {sample, start(1), start(2)},
                  start(0) * p.loads.plane_stride + channel * p.loads.channel_stride),
        PlacedBox(p.stores.box, {sample, origin[1], origin[2]},
                  (origin[0] - halo) * p.stores.plane_stride + channel * p.stores.channel_stride),
        start(0), min(p.axes[0].tile, p.result_planes - origin[0]) + halo};
  }

  // At the first plane that it reads.
  PlacedBox source;
  PlacedBox result;
  int first_depth;
  int planes;
};
static_assert(sizeof(BandedItem) == kBandedItemBytes);

// With kInterleaved, the source has vectors of channels.
template <class T, int kVariant, bool kInterleaved, bool kFused>
class BandedBlock {
 public:
  static constexpr int kFold = kBandedVariants[kVariant].fold;
  static constexpr int kTiles = kBandedVariants[kVariant].tiles;
  static constexpr int kPrefetched = kBandedVariants[kVariant].prefetched;
  static constexpr int kThreads = 32 * kBandedChannels;

  __device__ BandedBlock(const BandedParams& params, uint8_t* shared)
      : p(params),
        warp_(Uniform<int>(threadIdx.x / 32)),
        worker_(blockIdx.x),
        first_channel_(p.channel_tiles.Peel(worker_) * kBandedChannels),
        channels_(min(p.epilogue.channels - first_channel_, kBandedChannels)),
        source_(p.loads, shared, warp_, channels_),
        result_(p.stores, shared, warp_, channels_),
        items_(reinterpret_cast<BandedItem*>(shared)),
        bands_(reinterpret_cast<uint32_t*>(shared + p.bands_offset) + warp_ * p.band_words) {}

  __device__ __forceinline__ void Run() {
    BuildTables();
    const Rows rows = LocateRows();
    __syncthreads();
    JoinStream();

    uint2 fetched[kPrefetched];
    Step next = {};
    // In bytes.
    int stage = 0;
    Prefetch(next, 0, fetched);
    const float bias =
        !kFused && warp_ < channels_ ? LoadBias<T>(p.epilogue, first_channel_ + warp_) : -0.0F;
    if (warp_ < channels_) FillBands();
    FiniteWatch watch;
    float sums[kFold][kTiles][4] = {};
    do {
      const Step step = next;
      const bool finished = step.plane + 1 >= p.axes[0].taps.divisor();
      Load(step, fetched);
      if (kFused && finished && p.epilogue.fusion.residual) LoadResidual(step);
      Synchronize();
      if (++next.plane == items_[step.item].planes) next = {step.item + 1, 0};
      const uint8_t* const inputs = source_.Channel(warp_) + stage;
      if constexpr (!kInterleaved) stage = p.second_stage - stage;
      Prefetch(next, stage, fetched);
      if (IsPresent(step) && warp_ < channels_)
        Multiply(rows, inputs, kFold > 1 ? 0 : step.plane, sums);
      if (kFused && finished && warp_ < channels_) {
        Values values;
#pragma unroll
        for (int i = 0; i < 4 * kTiles; ++i) values[i] = sums[0][i / 4][i % 4];
        if (AnyIsNonFinite<4 * kTiles>(values)) {
          MendSums<sizeof(T)>(p.repair, values, 0, [&](int i) { return LocateSum(step, i); });
          // Beside many sums, the mending needs the registers of what was fetched.
          if constexpr (kInterleaved && kTiles > 2) Prefetch(next, stage, fetched);
        }
        Finish(rows, values, sums[0]);
      }
      if (finished) Stage(rows, sums[0], bias, watch);
      if (finished || kFold > 1) DropOldestPlane(sums, next.plane == 0);
      Synchronize();
      if (finished)
        result_.template Store<kTiles>(static_cast<uint16_t*>(p.epilogue.result), ResultOf(step));
    } while (items_[next.item].planes > 0);
    if (!kFused && __syncthreads_or(watch.tripped())) RepairItems();
  }

 private:
  using Values = float[4 * kTiles];

  // One plane of the source, for one of the block's items.
  struct Step {
    int item;
    int plane;
  };

  // The segments that this lane addresses, in bytes from the start of its channel.
  struct Rows {
    uint32_t source[kTiles];
    // One for each pair of tiles, and two to a word.
    uint32_t result[(kTiles + 2) / 4];
  };

  // In a work item. The column counts segments.
  struct SegmentPlace {
    int sample;
    int row;
    int column;
    bool exists;
  };

  // An item with no planes ends the list.
  __device__ __forceinline__ void BuildTables() const {
    const int spare = kThreads - 1 - threadIdx.x;
    if (spare <= kMostBandedItems) {
      const uint64_t index = worker_ + uint64_t{p.workers} * spare;
      BandedItem item = BandedItem::At(p, index < p.items ? index : 0, first_channel_);
      if (index >= p.items) item.planes = 0, item.first_depth = -1;
      items_[spare] = item;
    }
    source_.table().Build(p.loads.box, source_.spare());
    result_.table().Build(p.stores.box, result_.spare());
    // The bands' zeros, and padding that no item loads.
    auto* const shared = reinterpret_cast<uint4*>(items_);
    for (int i = p.loads.planes_offset / 16 + threadIdx.x; i < p.stores.planes_offset / 16;
         i += kThreads)
      shared[i] = {};
  }

  __device__ __forceinline__ bool IsPresent(const Step& step) const {
    const uint32_t depth = items_[step.item].first_depth + step.plane * p.axes[0].tap_distance;
    return depth < p.source_planes;
  }

  __device__ __forceinline__ PlacedBox SourceOf(const Step& step) const {
    PlacedBox box = items_[step.item].source;
    box.Move(step.plane * p.axes[0].tap_distance * p.loads.plane_stride);
    box.KeepIf(IsPresent(step));
    return box;
  }

  __device__ __forceinline__ PlacedBox ResultOf(const Step& step) const {
    PlacedBox box = items_[step.item].result;
    box.Move(step.plane * p.stores.plane_stride);
    return box;
  }

  __device__ __forceinline__ void LoadResidual(const Step& step) const {
    __syncwarp();
    result_.template Load<kTiles>(static_cast<const uint16_t*>(p.epilogue.pointers.residual),
                                  ResultOf(step));
  }

  __device__ __forceinline__ void Load(const Step& step, uint2 (&fetched)[kPrefetched]) const {
    if constexpr (kInterleaved) {
#pragma unroll 1
      for (int first = 0;;) {
        source_.Commit(first, fetched);
        if ((first += kPrefetched * kBandedChannels) >= p.loads.box.segments) return;
        source_.Fetch(p.source, SourceOf(step), first, fetched);
      }
    } else {
      if (p.second_stage == 0 && IsPresent(step))
        source_.LoadOwnChannel(p.source, SourceOf(step), 0);
      WaitForCopies();
    }
  }

  __device__ __forceinline__ void Prefetch(const Step& step, int stage,
                                           uint2 (&fetched)[kPrefetched]) const {
    if constexpr (kInterleaved) {
      source_.Fetch(p.source, SourceOf(step), 0, fetched);
    } else if (p.second_stage > 0 && IsPresent(step)) {
      source_.LoadOwnChannel(p.source, SourceOf(step), stage);
    }
  }

  // A tile's segments go down the rows first, which the odd pitch spreads over the banks. Or else
  // they go along the rows and then the samples, and each tile lies one row below the last.
  __device__ __forceinline__ SegmentPlace LocateSegment(int tile, uint32_t number) const {
    SegmentPlace place;
    if (p.stacked) {
      place.column = p.row_segments.Peel(number);
      place.sample = p.tile_batch.Peel(number);
      place.row = number * kTiles + tile;
    } else {
      number += 16 * tile;
      place.row = p.tile_rows.Peel(number);
      place.column = p.row_segments.Peel(number);
      place.sample = number;
    }
    place.exists = place.sample < p.tile_batch.divisor() && place.row < p.tile_rows.divisor();
    return place;
  }

  __device__ __forceinline__ Rows LocateRows() const {
    Rows rows = {};
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const auto [sample, row, column, exists] = LocateSegment(tile, threadIdx.x % 16);
      const auto offset = [&](const SegmentBox& box, int row_step, int column_step) {
        return sample * box.shared_steps[0] + row * row_step * box.shared_steps[1] +
               column * column_step * kSegmentBytes;
      };
      const int half = threadIdx.x % 32 / 16;
      const uint32_t source = offset(p.loads.box, p.axes[1].in_stride, p.axes[2].in_stride);
      rows.source[tile] = (exists ? source : 0) + half * kSegmentBytes;
      HideFromOptimizer(rows.source[tile]);
      if (half == tile % 2) {
        const uint32_t result = exists ? offset(p.stores.box, 1, 1) : result_.spare();
        rows.result[tile / 4] |= result << 16 * (tile / 2 % 2);
      }
      HideFromOptimizer(rows.result[tile / 4]);
    }
    return rows;
  }

  // Word i of a band holds the weights of inputs i and i + 1 for a segment's first output. Each
  // later output reads in_stride words further back, where the row before has only zeros.
  __device__ uint32_t* FirstBand() const { return bands_ + kSegment * p.axes[2].in_stride; }

  __device__ __forceinline__ void FillBands() const {
    const uint16_t* const weights = p.weights + (first_channel_ + warp_) * p.weight_channel_stride;
    const int taps = p.axes[0].taps.divisor() * p.axes[1].taps.divisor() * p.axes[2].taps.divisor();
#pragma unroll 4
    for (int tap = threadIdx.x % 32; tap < taps; tap += 32) {
      uint32_t plane = tap;
      const int column = p.axes[2].taps.Peel(plane);
      const int word =
          plane * p.band_steps * kBandStep + p.band_lead + column * p.axes[2].tap_distance;
      const int row = p.axes[1].taps.Peel(plane);
      auto* const halves = reinterpret_cast<uint16_t*>(FirstBand() + word);
      halves[0] = halves[-1] =
          weights[plane * p.axes[0].weight_stride + row * p.axes[1].weight_stride +
                  column * p.axes[2].weight_stride];
    }
  }

  __device__ __forceinline__ void Synchronize() const {
    // Warps that move their own channels need not wait for each other.
    if (!kInterleaved && p.stores.channel_vector == 1) return __syncwarp();
    __syncthreads();
  }

  using Sums = float[kFold][kTiles][4];

  // One row of taps from each plane of the filter. The oldest output plane takes the last.
  struct Bands {
    __device__ Bands(const uint32_t* band, int plane_words) {
#pragma unroll
      for (int plane = 0; plane < kFold; ++plane) {
        words[plane][0] = band[(kFold - 1 - plane) * plane_words];
        words[plane][1] = band[(kFold - 1 - plane) * plane_words + kSegment];
      }
    }

    __device__ void Apply(const uint32_t (&segments)[4], int tile, Sums& sums) const {
#pragma unroll
      for (int plane = 0; plane < kFold; ++plane)
        Mma<T>(sums[plane][tile], segments, words[plane][0], words[plane][1]);
    }

    uint32_t words[kFold][2];
  };

  __device__ __forceinline__ void Multiply(const Rows& rows, const uint8_t* inputs,
                                           int filter_plane, Sums& sums) const {
    const int own_word = 2 * (threadIdx.x % 4) - threadIdx.x % 32 / 4 * p.axes[2].in_stride;
    const uint32_t* band = FirstBand() + filter_plane * p.band_plane_words + own_word;
#pragma unroll 1
    for (int step = 0; step < p.band_steps;
         ++step, band += kBandStep, inputs += 2 * kSegmentBytes) {
      p.stacked ? MultiplyStacked(inputs + rows.source[0], band, sums)
                : MultiplyApart(rows, inputs, band, sums);
    }
  }

  __device__ __forceinline__ void MultiplyApart(const Rows& rows, const uint8_t* inputs,
                                                const uint32_t* band, Sums& sums) const {
#pragma unroll 1
    for (int left = p.axes[1].taps.divisor(); left > 0;
         --left, band += p.band_steps * kBandStep, inputs += p.tap_row_bytes) {
      const Bands bands(band, p.band_plane_words);
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        uint32_t segments[4];
        LoadMatrices(inputs + rows.source[tile], segments);
        bands.Apply(segments, tile, sums);
      }
    }
  }

  // What a tile reads for one row of taps, the tile above reads for the next.
  __device__ __forceinline__ void MultiplyStacked(const uint8_t* inputs, const uint32_t* band,
                                                  Sums& sums) const {
    uint32_t segments[kTiles][4];
#pragma unroll
    for (int tile = 0; tile < kTiles - 1; ++tile, inputs += p.tap_row_bytes)
      LoadMatrices(inputs, segments[tile]);
#pragma unroll 1
    for (int left = p.axes[1].taps.divisor();;) {
#pragma unroll
      for (int turn = 0; turn < kTiles;
           ++turn, band += p.band_steps * kBandStep, inputs += p.tap_row_bytes) {
        const Bands bands(band, p.band_plane_words);
        LoadMatrices(inputs, segments[(turn + kTiles - 1) % kTiles]);
#pragma unroll
        for (int tile = 0; tile < kTiles; ++tile)
          bands.Apply(segments[(turn + tile) % kTiles], tile, sums);
        if (--left == 0) return;
      }
    }
  }

  // Where this lane's segment of a pair of tiles lies among the results.
  __device__ __forceinline__ uint8_t* StagedRow(const Rows& rows, int pair) const {
    uint32_t places = rows.result[pair / 2];
    HideFromOptimizer(places);
    return result_.Channel(warp_) + (pair % 2 == 0 ? places & 0xFFFF : places >> 16);
  }

  __device__ __forceinline__ SumPlace LocateSum(const Step& step, int index) const {
    const SegmentPlace segment = LocateSegment(index / 4, threadIdx.x % 32 / 4 + index / 2 % 2 * 8);
    SumPlace place{.channel = first_channel_ + warp_};
    BandedItem::Locate(p, worker_ + p.workers * step.item, place.sample, place.at);
    place.sample += segment.sample;
    place.at[0] += step.plane + 1 - p.axes[0].taps.divisor();
    place.at[1] += segment.row;
    place.at[2] += segment.column * kSegment + threadIdx.x % 4 * 2 + index % 2;
    if (!segment.exists || place.sample >= p.repair.call.conv.batch) place.sample = -1;
    return place;
  }

  // The full epilogue. All of a warp's sums have one scale and one bias.
  __device__ __forceinline__ void Finish(const Rows& rows, const Values& sums,
                                         float (&results)[kTiles][4]) const {
    const Fusion& fusion = p.epilogue.fusion;
    const float scale = LoadScale(p.epilogue, first_channel_ + warp_) * fusion.scale;
    const float bias = LoadBias<T>(p.epilogue, first_channel_ + warp_);
    Values values;
#pragma unroll
    for (int i = 0; i < 4 * kTiles; ++i) values[i] = fmaf(sums[i], scale, bias);
    if (fusion.residual) {
#pragma unroll
      for (int pair = 0; pair < kTiles / 2; ++pair) {
        uint32_t words[4];
        LoadMatrices(StagedRow(rows, pair), words);
#pragma unroll
        for (int i = 0; i < 4; ++i)
          AddResidual(fusion, WidenPair<T>(words[i]), values + 8 * pair + 2 * i);
      }
    }
    Activate(fusion, values);
#pragma unroll
    for (int i = 0; i < 4 * kTiles; ++i) results[i / 4][i % 4] = values[i];
  }

  __device__ __forceinline__ void Stage(const Rows& rows, const float (&sums)[kTiles][4],
                                        float bias, FiniteWatch& watch) const {
#pragma unroll
    for (int pair = 0; pair < kTiles / 2; ++pair) {
      uint32_t words[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float* const two = &sums[2 * pair + i / 2][2 * (i % 2)];
        watch.See(two[0]);
        watch.See(two[1]);
        words[i] = FinishPair<T>({two[0], two[1]}, {bias, bias});
      }
      StoreMatrices(StagedRow(rows, pair), words);
    }
  }

  __device__ __forceinline__ static void DropOldestPlane(float (&sums)[kFold][kTiles][4],
                                                         bool item_ends) {
#pragma unroll
    for (int plane = 0; plane < kFold; ++plane) {
#pragma unroll
      for (int i = 0; i < 4 * kTiles; ++i) {
        sums[plane][i / 4][i % 4] =
            plane + 1 < kFold && !item_ends ? sums[(plane + 1) % kFold][i / 4][i % 4] : 0;
      }
    }
  }

  __device__ __forceinline__ void RepairItems() const {
    for (uint32_t index = worker_; index < p.items; index += p.workers) {
      ResultBox box{.samples = static_cast<int>(p.tile_batch.divisor()),
                    .size = {p.axes[0].tile, p.axes[1].tile, p.axes[2].tile},
                    .first_channel = first_channel_,
                    .channels = channels_};
      BandedItem::Locate(p, index, box.first_sample, box.origin);
      Repair<T>(p.repair, box, threadIdx.x, kThreads);
    }
  }

  const BandedParams& p;
  const int warp_;
  uint32_t worker_;
  const int first_channel_;
  const int channels_;
  const PlaneMover source_;
  const PlaneMover result_;
  BandedItem* const items_;
  uint32_t* const bands_;
};

template <class T, int kVariant, bool kInterleaved, bool kFused>
__global__ void __launch_bounds__(32 * kBandedChannels,
                                  kBandedVariants[kVariant].Blocks(kInterleaved))
    Banded(const __grid_constant__ BandedParams params) {
  extern __shared__ __align__(16) uint8_t shared[];
  BandedBlock<T, kVariant, kInterleaved, kFused>(params, shared).Run();
}

template <class T, size_t... kVariants>
const void* BandedKernel(int variant, bool interleaved, bool fused,
                         std::index_sequence<kVariants...>) {
  static void (*const kernels[][2][2])(BandedParams) = {
      {{Banded<T, kVariants, false, false>, Banded<T, kVariants, false, true>},
       {Banded<T, kVariants, true, false>, Banded<T, kVariants, true, true>}}...};
  return reinterpret_cast<const void*>(kernels[variant][interleaved][fused]);
}

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_BANDED_CUH_
