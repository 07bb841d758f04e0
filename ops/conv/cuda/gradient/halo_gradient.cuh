// The weight and bias gradient on Hopper, for dense, grouped and depthwise layers alike.
//
// A persistent block keeps a few products in registers and sums them over a share of the pixels.
// TMA brings a tile of the source and of the result (the output's gradient), each with its halo.
// Pixels are wgmma's terms, so a tap is a descriptor shifted by whole pixels. The blocks of
// channels in an operand may be any distance apart, so one instruction can also take the same few
// channels at several taps: the source's shifts join its rows, and the result's join its columns.
// Narrow groups are multiplied as if they were one, and the sums that pair two of them are dropped.
//
// A pointwise layer shifts nothing, so it can also take its boxes from channels-first tensors.
// fp32 comes as pieces of bf16: from copies, one launch for each pair of pieces, or else cut here.
//
// Where a box of the result leaves the tensor, TMA's zeros meet real values of the source and would
// spread their NaN to taps that never read them. A block that finds a non-finite sum therefore goes
// over its pixels again: see Round.
#ifndef HALOCONV_OPS_CONV_CUDA_GRADIENT_HALO_GRADIENT_CUH_
#define HALOCONV_OPS_CONV_CUDA_GRADIENT_HALO_GRADIENT_CUH_

#include <cstdint>
#include <cute/arch/cluster_sm90.hpp>
#include <span>

#include "ops/conv/cuda/gradient/bias.cuh"
#include "ops/conv/cuda/gradient/item_store.cuh"
#include "ops/conv/cuda/gradient/non_finite.cuh"
#include "ops/conv/cuda/gradient/piece_products.cuh"
#include "ops/conv/cuda/gradient/vote.cuh"
#include "ops/conv/cuda/ring.cuh"
#include "ops/conv/cuda/wgmma.cuh"

namespace haloconv::cuda::gradient {

// The passes over one segment of tiles. Each leads to the next only if it finds a reason to.
enum class Round : int {
  // Multiplies the tiles as they are, and looks for a non-finite sum.
  kPlain,
  // Looks for a non-finite value in the source. Those of the result spread only where they should.
  kScan,
  // Counts, for each sum, the non-finite values of the source that meet a real pixel of the result.
  kCount,
  // Starts the sums that have any at NaN, and multiplies the finite values.
  kFinite,
};

template <class T, bool kPlanar, bool kCuts, int kColumns>
class Block {
 public:
  static constexpr Variant kVariant = {{kPlanar, kCuts}, kColumns};
  static constexpr int kConsumers = kVariant.consumers();

  __device__ Block(const Params& params, uint8_t* shared)
      : p(params),
        shared_(shared),
        ring_(reinterpret_cast<uint64_t*>(shared + p.barriers_offset) + 2, p.stages),
        vote_(reinterpret_cast<uint64_t*>(shared + p.barriers_offset)) {}

  __device__ __forceinline__ void Run() {
    const int warp = Uniform(threadIdx.x / 32);
    if (threadIdx.x == 32) PrefetchTensorMap(&p.source);
    if (threadIdx.x == 64) PrefetchTensorMap(&p.result);
    if (warp == 0) ring_.Initialize(Threads() / 32 - 1);
    if (kCuts && warp == 1) Ready().Initialize(1, kSpareThreads);
    if (threadIdx.x == 96) vote_.Initialize(Threads() / 32);
    __syncthreads();
    if (warp < 4) {
      ShrinkRegisters<kProducerRegisters>();
      if (warp == 0) {
        Produce();
      } else if (UsesSpareWarps()) {
        Assist();
      }
    } else {
      GrowRegisters<kConsumerRegisters>();
      Consume(warp / 4 - 1);
    }
  }

 private:
  static constexpr bool kShuffled = kCuts && !kPlanar;
  static constexpr int kWarpgroups = kVariant.warpgroups();
  static constexpr int kProducts = kVariant.warpgroup_products();
  using Sums = float[kProducts][kColumns / 2];

  // Whether the sums leave the producer's warpgroup few registers.
  static constexpr bool kCrowded = kWarpgroups == 3 && kProducts * kColumns == 256;
  static constexpr int kProducerRegisters = kCuts ? 72 : kCrowded ? 32 : 56;
  static constexpr int kConsumerRegisters = kCuts              ? 216
                                            : kWarpgroups == 2 ? 224
                                            : kCrowded         ? 160
                                                               : 152;

  // Named barriers: of the consumers, of the spare warps, and of all.
  static constexpr int kConsumerBarrier = 1;
  static constexpr int kSpareBarrier = 2;
  static constexpr int kStoredBarrier = 3;

  __device__ bool UsesSpareWarps() const { return kCuts || p.has_bias; }

  // That have work to do.
  __device__ int Threads() const {
    return 32 + (UsesSpareWarps() ? kSpareThreads : 0) + kConsumers;
  }

  // The ring on which consumers wait.
  __device__ Ring Ready() const { return kCuts ? ring_.Beside(2 * kMaxStages) : ring_; }

  // The tiles of one share that are summed in one go. Splits take turns at the tiles, so that
  // neighbouring ones are in the cache together.
  struct Segment {
    uint32_t share;
    uint32_t first;
    uint32_t end;
    uint32_t stride;
  };

  // The order that all warps keep. sweep(round, segment) says whether this thread has found a
  // reason for another round. finish(segment, adds, last) stores the sums.
  template <class Sweep, class Finish>
  __device__ __forceinline__ void ForEachRound(Sweep sweep, Finish finish) {
    Segment segment{.share = blockIdx.x};
    do {
      const Item item(p, segment.share);
      segment.end = item.split;
      segment.stride = item.is_split ? p.splits : 1;
      const uint32_t length = p.targets[item.is_split].segment_tiles * segment.stride;
      bool adds = p.continues;
      do {
        segment.first = segment.end;
        segment.end = min(segment.first + length, p.tiles);
        Round round = Round::kPlain;
        // Planar boxes leave both tensors at the same pixel, so zeros meet only zeros.
        while (vote_.Any(sweep(round, segment)) && !kPlanar) {
          round = static_cast<Round>(static_cast<int>(round) + 1);
        }
        finish(segment, adds, segment.end == p.tiles && segment.share + gridDim.x >= p.shares);
        adds = true;
      } while (segment.end < p.tiles);
    } while ((segment.share += gridDim.x) < p.shares);
  }

  // Between segments the ring skips to its first stages, which can fill while the sums are stored.
  template <bool kCutter = false>
  __device__ __forceinline__ void SkipStages() {
    for (; ring_.stage() > 0; ring_.Advance()) {
      (kCutter ? ring_ : Ready()).Wait();
      if constexpr (kCutter) Ready().Publish();
      ring_.Release();
    }
  }

  __device__ __forceinline__ void LeaveSums() const {
    ptx::fence_proxy_async(ptx::space_shared);
    ArriveApartAtBarrier(kStoredBarrier, Threads());
  }

  __device__ __forceinline__ uint8_t* Stage() const {
    return shared_ + ring_.stage() * p.stage_bytes;
  }

  __device__ __forceinline__ void LoadBox(uint8_t* to, const CUtensorMap& map, int channel,
                                          int width, const int (&at)[kSides]) const {
    const int inner = kPlanar ? at[0] : channel;
    const int outer = kPlanar ? channel : at[0];
    ring_.Load(to, map, {inner, outer, at[1], at[2], at[3]});
    if constexpr (kCuts)
      ring_.Load(to + p.plane_bytes, map,
                 {inner + (kPlanar ? kPlanarWidth : width) / 2, outer, at[1], at[2], at[3]});
  }

  __device__ __forceinline__ void LoadTile(const Item& item, uint32_t tile) const {
    const TileOrigin origin(p, tile);
    int at[kSides];
#pragma unroll
    for (int s = 0; s < kSides; ++s) {
      at[s] = origin.at[s] * p.sides[s].in_stride - p.sides[s].padding;
#pragma unroll
      for (int i = 0; i < kAxes; ++i) at[s] += item.first_tap[i] * p.sides[s].tap_distance[i];
    }
    ring_.Reserve(p.loaded_bytes);
    uint8_t* to = Stage();
#pragma unroll 1
    for (int index = 0; index < p.source_boxes; ++index, to += p.source_box_bytes) {
      const SourceBox& box = p.source_box[index];
      LoadBox(to, p.source,
              p.first_source_channel + item.source_base + item.in_channel + box.channel,
              1 << p.source_channels_log2,
              {at[0] + box.at[0], at[1] + box.at[1], at[2] + box.at[2], at[3] + box.at[3]});
    }
#pragma unroll
    for (int s = 0; s < kSides; ++s) at[s] = origin.at[s] - p.sides[s].result_halo;
#pragma unroll 1
    for (int index = 0; index < p.result_boxes; ++index, to += p.result_box_bytes) {
      LoadBox(to, p.result, item.result_base + item.out_channel + p.result_box_channel[index],
              8 << p.result_vectors_log2, at);
    }
  }

  __device__ __forceinline__ void Produce() {
    bool storing = false;
    const auto wait_for_stores = [&] {
      __syncwarp();
      if (storing) WaitApartAtBarrier(kStoredBarrier, Threads());
      storing = false;
    };
    const auto sweep = [&](Round /*round*/, const Segment& segment) {
      const Item item(p, segment.share);
      JoinStream();
      for (uint32_t tile = segment.first; tile < segment.end; tile += segment.stride) {
        if (ring_.stage() == p.clear_stages) wait_for_stores();
        if (cute::elect_one_sync()) LoadTile(item, tile);
        ring_.Advance();
      }
      wait_for_stores();
      return false;
    };
    ForEachRound(sweep, [&](const Segment& /*segment*/, bool /*adds*/, bool last) {
      for (; !last && ring_.stage() > 0; ring_.Advance()) {
        if (cute::elect_one_sync()) ring_.Reserve(0);
      }
      storing = true;
    });
  }

  // The spare warps sum the bias, and cut.
  __device__ __forceinline__ void Assist() {
    BiasSums sums = {};
    const auto sweep = [&](Round round, const Segment& segment) {
      const int row_item = Item(p, segment.share).row_item;
      const BiasWalk walk(p, row_item);
      for (uint32_t tile = segment.first; tile < segment.end; tile += segment.stride) {
        ring_.Wait();
        if constexpr (kCuts) {
          if (p.has_bias && round == Round::kPlain) {
            kPlanar ? AddUncutPlanarBias<kColumns>(p, row_item, Stage(), sums)
                    : AddUncutBias(p, walk, Stage(), tile, sums);
            WaitAtBarrier(kSpareBarrier, kSpareThreads);
          }
          p.pieces == 2 ? CutStage<2>(p, Stage()) : CutStage<3>(p, Stage());
          Ready().Publish();
        } else if constexpr (kPlanar) {
          AddPlanarBias<T, kColumns>(p, row_item, Stage(), sums);
        } else if (round == Round::kPlain) {
          AddBias<T, kCrowded ? 2 : 4>(p, walk, Stage(), tile, sums.values);
        }
        __syncwarp();
        ring_.Release();
        ring_.Advance();
      }
      return false;
    };
    const auto finish = [&](const Segment& segment, bool adds, bool last) {
      if (!last) SkipStages<kCuts>();
      auto* staged = reinterpret_cast<BiasSums*>(shared_ + p.bias_offset);
      staged[SpareIndex()] = sums;
      sums = {};
      WaitAtBarrier(kSpareBarrier, kSpareThreads);
      if (!kCuts || p.has_bias)
        StoreBias<kShuffled>(p, Item(p, segment.share), staged->values, adds);
      __syncwarp();
      if (!last) LeaveSums();
    };
    JoinStream();
    ForEachRound(sweep, finish);
  }

  template <int kLive>
  __device__ __forceinline__ void MultiplyStep(Sums& sums, int index) const {
    const uint32_t stage = ring_.stage() * (p.stage_bytes >> 4);
    const Operands step = {stage + p.step[index].source, stage + p.step[index].result};
    BeginProducts();
#pragma unroll
    for (int i = 0; i < kLive; ++i) {
      const uint64_t source = Descriptor(products_[i].source + step.source, p.source_layout);
      const uint64_t result = Descriptor(products_[i].result + step.result, p.result_layout);
      Wgmma<T, !kPlanar, !kPlanar>(sums[i], source, result);
    }
    EndProducts();
  }

  // For a warpgroup with kLive products. It lets a stage go only once the next has begun, so that
  // the tensor cores never run dry.
  template <int kLive>
  __device__ __forceinline__ void MultiplyTiles(Sums& sums, Round round, const Segment& segment) {
    if (segment.first >= segment.end) return;
    Ring previous = ring_;
#pragma unroll 1
    for (uint32_t tile = segment.first; tile < segment.end; tile += segment.stride) {
      ring_.Wait();
      if (kLive == kProducts && round != Round::kPlain) Separate(round, tile);
      if constexpr (kLive > 0) {
        MultiplyStep<kLive>(sums, 0);
        WaitForEarlierProducts();
      }
      if (tile != segment.first) previous.Release();
#pragma unroll 1
      for (int index = 1; kLive > 0 && index < p.steps; ++index) MultiplyStep<kLive>(sums, index);
      previous = ring_;
      ring_.Advance();
    }
    if constexpr (kLive > 0) WaitForProducts();
    previous.Release();
  }

  template <int kLive = kProducts>
  __device__ __forceinline__ void Multiply(Sums& sums, int warpgroup, Round round,
                                           const Segment& segment) {
    if constexpr (kLive > 0) {
      // Later rounds multiply even the products that are dropped, so that all warpgroups meet at
      // one barrier instruction.
      if (round == Round::kPlain && (kLive - 1) * kWarpgroups + warpgroup >= p.products)
        return Multiply<kLive - 1>(sums, warpgroup, round, segment);
    }
    MultiplyTiles<kLive>(sums, round, segment);
  }

  // While one warpgroup scales and adds its sums, the other has the tensor cores.
  __device__ __forceinline__ void MultiplyPieces(Sums& totals, int warpgroup, Round round,
                                                 const Segment& segment) {
#pragma unroll 1
    for (uint32_t tile = segment.first; tile < segment.end; tile += segment.stride) {
      Ready().Wait();
      if (round != Round::kPlain) Separate(round, tile);
#pragma unroll
      for (int i = 0; i < kProducts; ++i) {
        if (i * kWarpgroups + warpgroup >= p.products) break;
        const uint32_t stage = ring_.stage() * (p.stage_bytes >> 4);
        AddPieceProducts<!kPlanar>(p, {stage + products_[i].source, stage + products_[i].result},
                                   totals[i]);
      }
      ring_.Release();
      ring_.Advance();
    }
  }

  template <class Visit>
  __device__ __forceinline__ void ForEachPlane(Visit visit) const {
#pragma unroll 1
    for (int plane = 0; plane < (kCuts ? p.pieces : 1); ++plane)
      visit(Stage() + plane * p.plane_bytes);
  }

  __device__ __forceinline__ void Separate(Round round, uint32_t tile) const {
    ForEachPlane([&](uint8_t* plane) {
      SeparateSource<T>(p, plane, /*marks=*/round == Round::kCount);
      if (round == Round::kCount) MarkResult(p, plane, tile);
    });
    ptx::fence_proxy_async(ptx::space_shared);
    WaitAtBarrier(kConsumerBarrier, kConsumers);
  }

  __device__ __forceinline__ bool HasNonFiniteSource(const Segment& segment) {
    bool found = false;
    for (uint32_t tile = segment.first; tile < segment.end; tile += segment.stride) {
      Ready().Wait();
      ForEachPlane([&](uint8_t* plane) { found |= !SourceIsFinite<T>(p, plane); });
      __syncwarp();
      ring_.Release();
      ring_.Advance();
    }
    return found;
  }

  // A non-finite value of the source spoils its whole row, so one column tells.
  __device__ __forceinline__ bool HasNonFiniteRow(const Sums& sums, int warpgroup) const {
    bool found = false;
#pragma unroll
    for (int i = 0; i < kProducts; ++i) {
      found |= threadIdx.x / 32 % 4 * 16 < p.product_rows[i * kWarpgroups + warpgroup] &&
               !(isfinite(sums[i][0]) && isfinite(sums[i][2]));
    }
    return found;
  }

  __device__ __forceinline__ void Consume(int warpgroup) {
#pragma unroll
    for (int i = 0; i < kProducts; ++i) {
      const Operands& product = p.product[i * kWarpgroups + warpgroup];
      const uint32_t base = SharedAddress(shared_) / 16;
      products_[i] = {Uniform(base + product.source), Uniform(base + product.result)};
    }
    Sums sums = {};
    const auto set_sums = [&](auto value) {
#pragma unroll
      for (auto& product : sums) {
#pragma unroll
        for (float& sum : product) sum = value(sum);
      }
    };
    const auto sweep = [&](Round round, const Segment& segment) {
      if (round == Round::kScan) return HasNonFiniteSource(segment);
      if (round != Round::kPlain) {
        set_sums([&](float count) { return round == Round::kFinite && count > 0 ? NAN : 0.0F; });
      }
      if constexpr (kCuts) {
        MultiplyPieces(sums, warpgroup, round, segment);
      } else {
        PinSums(sums);
        Multiply(sums, warpgroup, round, segment);
        PinSums(sums);
      }
      return round == Round::kPlain ? HasNonFiniteRow(sums, warpgroup) : round == Round::kCount;
    };
    const auto finish = [&](const Segment& segment, bool adds, bool last) {
      if (!last) SkipStages();
      auto* staged = reinterpret_cast<float*>(shared_ + p.sums_offset);
#pragma unroll
      for (int i = 0; i < kProducts; ++i) {
        const int product = i * kWarpgroups + warpgroup;
        if (product >= p.products) continue;
        kShuffled ? StageShuffledSums(p, sums[i], product, staged)
                  : StageSums(sums[i], p.scale, product, staged);
      }
      WaitAtBarrier(kConsumerBarrier, kConsumers);
      StoreWeights<T, kColumns, kConsumers>(p, Item(p, segment.share), staged, adds);
      __syncwarp();
      if (!last) LeaveSums();
      set_sums([](float /*sum*/) { return 0.0F; });
    };
    JoinStream();
    ForEachRound(sweep, finish);
  }

  const Params& p;
  uint8_t* shared_;
  Ring ring_;
  Vote vote_;
  // A warpgroup's own, in the first stage.
  Operands products_[kProducts];
};

template <class T, bool kPlanar, bool kCuts, int kColumns>
__global__ void __launch_bounds__(kProducerThreads + Block<T, kPlanar, kCuts, kColumns>::kConsumers,
                                  1) HaloGradient(const __grid_constant__ Params params) {
  extern __shared__ __align__(1024) uint8_t shared[];
  Block<T, kPlanar, kCuts, kColumns>(params, shared).Run();
}

template <class T, bool kPlanar, bool kCuts, size_t kIndex = 0>
const void* KernelOfWidth(int columns) {
  constexpr std::span<const int> kWidths = ColumnVariants({kPlanar, kCuts});
  if constexpr (kIndex + 1 < kWidths.size()) {
    if (columns != kWidths[kIndex]) return KernelOfWidth<T, kPlanar, kCuts, kIndex + 1>(columns);
  }
  return reinterpret_cast<const void*>(HaloGradient<T, kPlanar, kCuts, kWidths[kIndex]>);
}

template <class T, bool kCuts = false>
const void* Kernel(Variant variant) {
  return variant.boxes.planar ? KernelOfWidth<T, true, kCuts>(variant.columns)
                              : KernelOfWidth<T, false, kCuts>(variant.columns);
}

}  // namespace haloconv::cuda::gradient

#endif  // HALOCONV_OPS_CONV_CUDA_GRADIENT_HALO_GRADIENT_CUH_
