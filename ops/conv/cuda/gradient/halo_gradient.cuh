// The weight and bias gradient on Hopper, for dense, grouped and depthwise layers alike.
//
// A block keeps a few products in registers and sums them over its share of the pixels. TMA brings
// a tile of the source and of the result (the output's gradient), each with its halo. Pixels are
// wgmma's terms, so a tap is a descriptor shifted by whole pixels. The blocks of channels in an
// operand may be any distance apart, so one instruction can also take the same few channels at
// several taps: the source's shifts join its rows, and the result's join its columns. Narrow groups
// are multiplied as if they were one, and the sums that pair two of them are dropped.
//
// Where a box of the result leaves the tensor, TMA's zeros meet real values of the source and would
// spread their NaN to taps that never read them. A block that finds a non-finite sum therefore goes
// over its pixels again: see Round.
#ifndef HALOCONV_OPS_CONV_CUDA_GRADIENT_HALO_GRADIENT_CUH_
#define HALOCONV_OPS_CONV_CUDA_GRADIENT_HALO_GRADIENT_CUH_

#include <cstdint>
#include <cute/arch/cluster_sm90.hpp>
#include <utility>

#include "ops/conv/cuda/gradient/instructions.cuh"
#include "ops/conv/cuda/gradient/item_store.cuh"
#include "ops/conv/cuda/gradient/stage_scans.cuh"
#include "ops/conv/cuda/ring.cuh"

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

template <class T, int kColumns>
class Block {
 public:
  __device__ Block(const Params& params, uint8_t* shared)
      : p(params),
        shared_(shared),
        ring_(reinterpret_cast<uint64_t*>(shared + p.barriers_offset), p.stages) {}

  __device__ __forceinline__ void Run() {
    const int warp = Uniform(threadIdx.x / 32);
    if (warp == 0) ring_.Initialize(4 * kWarpgroups);
    if (threadIdx.x == 32) PrefetchTensorMap(&p.source);
    if (threadIdx.x == 64) PrefetchTensorMap(&p.result);
    __syncthreads();
    if (warp < 4) {
      ShrinkRegisters<32>();
      if (warp == 0) Produce();
    } else {
      GrowRegisters<kWarpgroups == 2 ? 232 : 160>();
      Consume(warp / 4 - 1);
    }
  }

 private:
  static constexpr int kWarpgroups = Warpgroups(kColumns);
  static constexpr int kConsumers = Consumers(kColumns);
  static constexpr int kProducts = WarpgroupProducts(kColumns);
  using Sums = float[kProducts][kColumns / 2];

  // Named barriers: of the consumers, and of them and the producer's warp.
  static constexpr int kConsumerBarrier = 1;
  static constexpr int kRoundBarrier = 2;
  static constexpr int kRoundThreads = kConsumers + 32;

  // Splits take turns at the tiles, so that neighbouring tiles are in the cache together.
  struct Segment {
    uint32_t first;
    uint32_t end;
    uint32_t stride;
  };

  // The order that producer and consumers keep. sweep(round, segment) says whether this thread has
  // found a reason for another round; finish(adds) has the ring's memory to itself.
  template <class Sweep, class Finish>
  __device__ __forceinline__ void ForEachRound(Sweep sweep, Finish finish) const {
    const Item item(p);
    Segment segment{.first = item.split, .stride = item.is_split ? p.splits : 1};
    for (bool adds = p.continues;; adds = true) {
      segment.end = min(segment.first + p.segment_tiles * segment.stride, p.tiles);
      Round round = Round::kPlain;
      while (VoteAtBarrier(kRoundBarrier, kRoundThreads, sweep(round, segment))) {
        round = static_cast<Round>(static_cast<int>(round) + 1);
      }
      finish(adds);
      if (segment.end == p.tiles) return;
      segment.first = segment.end;
      ptx::fence_proxy_async(ptx::space_shared);
      WaitAtBarrier(kRoundBarrier, kRoundThreads);
    }
  }

  __device__ __forceinline__ uint8_t* Stage() const {
    return shared_ + ring_.stage() * p.stage_bytes;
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
      ring_.Load(to, p.source,
                 {p.first_source_channel + item.source_base + item.in_channel + box.channel,
                  at[0] + box.at[0], at[1] + box.at[1], at[2] + box.at[2], at[3] + box.at[3]});
    }
#pragma unroll
    for (int s = 0; s < kSides; ++s) at[s] = origin.at[s] - p.sides[s].result_halo;
#pragma unroll 1
    for (int index = 0; index < p.result_boxes; ++index, to += p.result_box_bytes) {
      ring_.Load(to, p.result,
                 {item.result_base + item.out_channel + p.result_box_channel[index], at[0], at[1],
                  at[2], at[3]});
    }
  }

  __device__ __forceinline__ void Produce() {
    const Item item(p);
    JoinStream();
    ForEachRound(
        [&](Round /*round*/, const Segment& segment) {
          for (uint32_t tile = segment.first; tile < segment.end; tile += segment.stride) {
            if (cute::elect_one_sync()) LoadTile(item, tile);
            ring_.Advance();
          }
          __syncwarp();
          return false;
        },
        [](bool /*adds*/) {});
  }

  template <int kLive>
  __device__ __forceinline__ void MultiplySteps(Sums& sums) const {
    const uint32_t stage = ring_.stage() * (p.stage_bytes >> 4);
    int index = 0;
#pragma unroll 1
    do {
      const Operands step = {stage + p.step[index].source, stage + p.step[index].result};
      BeginProducts();
#pragma unroll
      for (int i = 0; i < kLive; ++i) {
        TransposedWgmma<T>(sums[i], Descriptor(products_[i].source + step.source, p.source_layout),
                           Descriptor(products_[i].result + step.result, p.result_layout));
      }
      EndProducts();
    } while (++index < steps_);
    WaitForProducts();
  }

  // With as many products as this warpgroup has.
  template <int kLive = kProducts>
  __device__ __forceinline__ void Multiply(Sums& sums, int warpgroup) const {
    if ((kLive - 1) * kWarpgroups + warpgroup < p.products) {
      MultiplySteps<kLive>(sums);
    } else if constexpr (kLive > 1) {
      Multiply<kLive - 1>(sums, warpgroup);
    }
  }

  // Readies a stage for any round but the plain one. Returns whether its source is not all finite.
  __device__ __forceinline__ bool Separate(Round round, uint32_t tile) const {
    uint32_t found = 0;
    ChangeSource(p, Stage(), [&](uint32_t pair) {
      const uint32_t mask = NonFinite<T>(pair);
      found |= mask;
      return round == Round::kCount ? kMarks & mask : pair & ~mask;
    });
    if (round == Round::kCount) MarkResult(p, Stage(), tile);
    ptx::fence_proxy_async(ptx::space_shared);
    WaitAtBarrier(kConsumerBarrier, kConsumers);
    return found != 0;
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
    steps_ = Uniform(p.steps);
    Sums sums = {};
    BiasSums bias = {};
    const bool sums_bias = Item(p).SumsBias(p);
    const auto set_sums = [&](auto value) {
#pragma unroll
      for (auto& product : sums) {
#pragma unroll
        for (float& sum : product) sum = value(sum);
      }
    };
    const auto sweep = [&](Round round, const Segment& segment) {
      if (round >= Round::kCount) {
        set_sums([&](float count) { return round == Round::kFinite && count > 0 ? NAN : 0.0F; });
      }
      bool found = false;
      PinSums(sums);
      for (uint32_t tile = segment.first; tile < segment.end; tile += segment.stride) {
        ring_.Wait();
        if (round != Round::kPlain) {
          found |= Separate(round, tile);
        } else if (sums_bias) {
          AddBias<T>(p, Stage(), tile, bias);
          __syncwarp();
        }
        if (round != Round::kScan) Multiply(sums, warpgroup);
        ring_.Release();
        ring_.Advance();
      }
      PinSums(sums);
      return round == Round::kPlain ? HasNonFiniteRow(sums, warpgroup)
                                    : found && round != Round::kFinite;
    };
    const auto finish = [&](bool adds) {
      auto* staged = reinterpret_cast<float*>(shared_);
      auto* staged_bias = reinterpret_cast<BiasSums*>(shared_ + p.bias_offset);
#pragma unroll
      for (int i = 0; i < kProducts; ++i) {
        const int product = i * kWarpgroups + warpgroup;
        if (product < p.products) StageSums(sums[i], product, staged);
      }
      if (sums_bias) staged_bias[ConsumerIndex()] = bias;
      WaitAtBarrier(kConsumerBarrier, kConsumers);
      const Item item(p);
      StoreWeights<T, kColumns>(p, item, staged, adds);
      if (sums_bias) StoreBias(p, item, staged_bias->values, adds);
      set_sums([](float /*sum*/) { return 0.0F; });
      bias = {};
    };
    JoinStream();
    ForEachRound(sweep, finish);
  }

  const Params& p;
  uint8_t* shared_;
  Ring ring_;
  // A warpgroup's own, in the first stage.
  Operands products_[kProducts];
  int steps_;
};

template <class T, int kColumns>
__global__ void __launch_bounds__(kProducerThreads + Consumers(kColumns), 1)
    HaloGradient(const __grid_constant__ Params params) {
  extern __shared__ __align__(1024) uint8_t shared[];
  Block<T, kColumns>(params, shared).Run();
}

template <class T, size_t... kVariants>
const void* Kernel(int variant, std::index_sequence<kVariants...>) {
  static const void* const kernels[] = {
      reinterpret_cast<const void*>(HaloGradient<T, kColumnVariants[kVariants]>)...};
  return kernels[variant];
}

}  // namespace haloconv::cuda::gradient

#endif  // HALOCONV_OPS_CONV_CUDA_GRADIENT_HALO_GRADIENT_CUH_
