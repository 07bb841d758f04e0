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
// or a data gradient's weights. wgmma cannot transpose TF32, so such a source is first turned.
//
// Formats differ only in the instruction, in what happens to a stage before it is multiplied, and
// in the epilogue. Strict fp32 takes two turns at each stage: see split.cuh.
//
// Blocks are persistent. One warp loads the source, one the weights, and each consumer warpgroup
// stores its own tiles while the others multiply. A layer with too few tiles for the device splits
// its input channels among the blocks of a cluster instead.
#ifndef HALOCONV_OPS_CONV_CUDA_HALO_CUH_
#define HALOCONV_OPS_CONV_CUDA_HALO_CUH_

#include <cstdint>
#include <cute/arch/cluster_sm90.hpp>
#include <type_traits>
#include <utility>

#include "ops/conv/cuda/cluster_sum.cuh"
#include "ops/conv/cuda/epilogue.cuh"
#include "ops/conv/cuda/full_epilogue.cuh"
#include "ops/conv/cuda/halo_item.cuh"
#include "ops/conv/cuda/halo_preparing.cuh"
#include "ops/conv/cuda/halo_rows.cuh"
#include "ops/conv/cuda/ptx.cuh"
#include "ops/conv/cuda/repair.cuh"
#include "ops/conv/cuda/ring.cuh"
#include "ops/conv/cuda/wgmma.cuh"

namespace haloconv::cuda {

// With HaloParams::other_type, a kernel that is not plain multiplies fp16 in place of bf16, or
// uint8 in place of int8.
template <Format kFormat, class T, int kVariant>
class HaloBlock {
 public:
  static constexpr HaloVariant kShape = HaloVariants(kFormat)[kVariant];
  static constexpr int kColumns = kShape.columns;
  static constexpr int kFold = kShape.fold;
  static constexpr int kTiles = kShape.tiles;
  static constexpr int kWarpgroups = kShape.warpgroups;
  static constexpr bool kLoadsRuns = kShape.transposed == Transposed::kSource;
  static constexpr bool kTurns = kLoadsRuns && kFormat == Format::kTf32;
  static constexpr bool kTransposedSource = kLoadsRuns && !kTurns;
  static constexpr bool kTransposedWeights = kShape.transposed == Transposed::kWeights;
  static constexpr bool kRepairs = kShape.Repairs();
  static constexpr bool kSplits = kShape.CanSplit();
  static constexpr int kWeightRow = kShape.WeightRow();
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
    if (warp == 3 && Prepares()) Prepared().Initialize(1, kPreparingThreads);
    __syncthreads();
    if (warp < 4) {
      ShrinkRegisters<kProducerRegisters>();
      if (warp < 2 && cute::elect_one_sync()) Prefetch(warp == 0);
      JoinStream();
      if (warp == 0 && cute::elect_one_sync()) LoadSource();
      if (warp == 1 && cute::elect_one_sync()) LoadWeights();
      if (warp >= 2 && Prepares()) PrepareStages();
    } else {
      GrowRegisters<kConsumerRegisters>();
      Consume(warp / 4 - 1);
    }
  }

 private:
  using Item = HaloItem<kColumns, kFold, kSplits>;
  static constexpr int kPlaneSums = kColumns / 2;
  static constexpr bool kPlain = kFormat == Format::kPlain;
  static constexpr bool kStrict = kFormat == Format::kSplit;
  static constexpr bool kMayPrepare = kStrict || kTurns || kFormat == Format::kBytes;
  static constexpr int kPlanes = Planes(kFormat);
  using Sum = std::conditional_t<kFormat == Format::kBytes, uint32_t, float>;
  using Sums = Sum[kTiles][kFold * kPlaneSums];
  using Rows = HaloRow[kTiles][2];

  // Then the loop's own instructions count, and a row of three taps is worth unrolling.
  static constexpr bool kShortInstructions = kTiles * kFold * kColumns <= 192 && !kLoadsRuns;

  // From one wgmma's input channels to the next's, in units of 16 bytes.
  static constexpr int kSourceStep = kTransposedSource ? 2 * kMmaRows : 2;
  static constexpr int kWeightStep = kTransposedWeights ? 2 * kWeightRow : 2;

  static constexpr int kProducerRegisters =
      (kWarpgroups == 2 ? 40 : 32) + (kMayPrepare ? 8 : 0) + (kStrict && kWarpgroups == 2 ? 8 : 0);
  static constexpr int kConsumerRegisters =
      (65536 / kThreads / 8 * 8 * (kWarpgroups + 1) - kProducerRegisters) / kWarpgroups / 8 * 8;

  __device__ static int Warpgroups() {
    return kWarpgroups == 4 ? blockDim.x / 128 - 1 : kWarpgroups;
  }

  __device__ bool Prepares() const {
    return kMayPrepare && (kFormat != Format::kBytes || p.prepared_barriers > 0);
  }

  // The ring on which consumers wait for the source.
  __device__ Ring Prepared() const {
    return kMayPrepare ? inputs_.Beside(p.prepared_barriers) : inputs_;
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

  // A transposed source takes one load for each run of pixels.
  template <class Visit>
  __device__ __forceinline__ void ForEachSourceBox(const Item& item, int plane,
                                                   const HaloSlab& slab, int channel,
                                                   Visit visit) const {
    const auto start = [&](int axis) { return item.BoxStart(p, slab, plane, axis); };
    channel += item.group * p.group_channels;
#pragma unroll 1
    for (int piece = 0; piece < p.pieces; ++piece) {
      if constexpr (kLoadsRuns) {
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

  template <class Change>
  __device__ __forceinline__ void PrepareStage(Change change) {
    inputs_.Wait();
    change(shared_ + inputs_.stage() * p.input_stage_bytes);
    Prepared().Publish();
    inputs_.Advance();
  }

  __device__ __forceinline__ void PrepareStages() {
    if constexpr (kStrict || kTurns) {
      // Counting them first leaves the registers to the work.
      for (uint32_t index = Item::First(p); index < p.items; index += gridDim.x) {
        const Item item(p, index);
        int stages = 0;
        for (int plane = 0; plane < item.planes; ++plane)
          item.ForEachStage(p, plane, [&](const HaloSlab&, int) { ++stages; });
#pragma unroll 1
        for (; stages > 0; --stages) {
          PrepareStage([&](uint8_t* stage) {
            kTurns ? TurnStage(p, stage) : SplitStage<kWarpgroups == 2 ? 4 : 2>(p, stage);
          });
        }
      }
    } else {
      ForEachStage([&](const Item& item, int plane, const HaloSlab& slab, int /*channel*/) {
        const auto start = [&](int axis) { return item.BoxStart(p, slab, plane, axis); };
        PrepareStage(
            [&](uint8_t* stage) { PadWithZeroPoint(p, {start(0), start(1), start(2)}, stage); });
      });
    }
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
      ForEachTapBox(item, slab, channel, kPlanes - 1, min(slab.taps, p.weight_stage_taps), tap,
                    [&](const Coordinates& at) { PrefetchBox(&p.weights, at); });
    } else if (!item.IsPadding(p, slab, 0)) {
      ForEachSourceBox(item, 0, slab, channel,
                       [&](const Coordinates& at) { PrefetchBox(&p.source, at); });
    }
  }

  // The first kColumns rows feed the oldest output plane, which takes the last folded tap.
  template <class Visit>
  __device__ __forceinline__ void ForEachTapBox(const Item& item, const HaloSlab& slab, int channel,
                                                int plane, int count, TapWalk& tap,
                                                Visit visit) const {
#pragma unroll 1
    for (int i = 0; i < count; ++i, tap.Next(slab, slab.filter_moves)) {
#pragma unroll
      for (int folded = kFold - 1; folded >= 0; --folded) {
        const int number = tap.value + folded * p.folded_tap_step;
        if constexpr (kTransposedWeights) {
          visit({0, channel, item.first_column / kWeightRow, number, item.group});
        } else {
          visit({channel, number, item.first_column, item.group, plane});
        }
      }
    }
  }

  __device__ __forceinline__ void LoadTaps(const Item& item, const HaloSlab& slab, int channel,
                                           int plane, int count, TapWalk& tap, uint8_t* to) const {
    ForEachTapBox(item, slab, channel, plane, count, tap, [&](const Coordinates& at) {
      weights_.Load(to, p.weights, at);
      to += p.tap_bytes / kFold;
    });
  }

  // Corrections come first.
  __device__ __forceinline__ void LoadWeights() {
    uint8_t* to = shared_ + p.weights_offset;
    if (p.resident) {
      // The grid is a multiple of the column tiles, so all of a block's items have the same one.
      const Item item(p, blockIdx.x);
      for (int stage = 0; stage < p.weight_stages; ++stage) {
        weights_.Reserve(p.weight_stage_bytes);
        for (int index = 0; index < p.slab_count; ++index) {
          const HaloSlab& slab = p.slabs[index];
          TapWalk tap{slab.first_tap};
          LoadTaps(item, slab, stage / kPlanes * p.staged_channels, kPlanes - 1 - stage % kPlanes,
                   slab.taps, tap, to);
          to += slab.taps * p.tap_bytes;
        }
        weights_.Advance();
        if (stage == 0) started_.Reserve(0);
      }
      return;
    }
    bool first = true;
    ForEachStage([&](const Item& item, int /*plane*/, const HaloSlab& slab, int channel) {
#pragma unroll 1
      for (int plane = kPlanes - 1; plane >= 0; --plane) {
        TapWalk tap{slab.first_tap};
        for (int left = slab.taps; left > 0; left -= p.weight_stage_taps) {
          const int count = min(left, p.weight_stage_taps);
          weights_.Reserve(count * p.tap_bytes);
          LoadTaps(item, slab, channel, plane, count, tap,
                   to + weights_.stage() * p.weight_stage_bytes);
          weights_.Advance();
          if (first) started_.Reserve(0);
          first = false;
        }
      }
    });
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
  template <class Operand, int kSteps, int kRun>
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
            Wgmma<Operand, kTransposedSource, kTransposedWeights>(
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

  template <class Operand, int kRun, class... Arguments>
  __device__ __forceinline__ void MultiplySteps(int steps, Arguments&... arguments) const {
    if (steps == 4) return MultiplyTaps<Operand, 4, kRun>(arguments...);
    if (steps == 2) return MultiplyTaps<Operand, 2, kRun>(arguments...);
    if (steps == 3) return MultiplyTaps<Operand, 3, kRun>(arguments...);
    MultiplyTaps<Operand, 1, kRun>(arguments...);
  }

  // One plane of a stage with all its taps. Calls turned(steps taken, taps left) after each turn.
  template <class Operand, class Turned>
  __device__ __forceinline__ void MultiplyPlane(Sums& sums, const Seat& seat, const HaloSlab& slab,
                                                int chunk, int plane, Turned turned) {
    const int steps = chunk == p.chunks - 1 ? p.last_steps : p.steps;
    const uint32_t base = SharedAddress(shared_);
    TapWalk source{static_cast<int>(
        (base + inputs_.stage() * p.input_stage_bytes + plane * (p.input_stage_bytes / 2)) / 16)};
    const int resident_stage = kPlanes * chunk + kPlanes - 1 - plane;
    int left = slab.taps;
    do {
      int count = min(left, p.weight_stage_taps);
      const int stage = p.resident ? resident_stage : weights_.stage();
      uint32_t weights = (base + slab.weights_offset + stage * p.weight_stage_bytes) / 16;
      if constexpr (kTransposedWeights)
        weights += LeadingOffset(2 * kWeightRow * p.staged_channels);
      p.resident ? weights_.WaitFor(resident_stage) : weights_.Wait();
      if (kShortInstructions && slab.whole_rows) {
        MultiplySteps<Operand, kUnrolledWidth>(steps, sums, seat, slab, count, source, weights);
      } else {
        MultiplySteps<Operand, 1>(steps, sums, seat, slab, count, source, weights);
      }
      if (p.resident) break;
      weights_.Release();
      weights_.Advance();
      turned(count * steps, left - count);
    } while ((left -= p.weight_stage_taps) > 0);
  }

  template <class Visit>
  __device__ __forceinline__ static void ForEachSum(Sums& sums, Sums& totals, Visit visit) {
    PinSums(sums);
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
#pragma unroll
      for (int i = 0; i < kFold * kPlaneSums; ++i) visit(sums[tile][i], totals[tile][i]);
    }
    PinSums(sums);
  }

  // Tensor cores truncate as they add, so strict fp32 keeps their running sums short.
  __device__ __forceinline__ void MultiplySplit(Sums& totals, const Seat& seat,
                                                const HaloSlab& slab, int chunk) {
    Sums sums = {};
    PinSums(sums);
    MultiplyPlane<__nv_bfloat16>(sums, seat, slab, chunk, 1, [](int, int) {});
    ForEachSum(sums, totals, [](float& sum, float&) { sum *= 1 / kCorrectionScale; });
    int running = 0;
    MultiplyPlane<float>(sums, seat, slab, chunk, 0, [&](int steps, int taps_left) {
      running += steps;
      if (taps_left == 0 || running + steps <= kMostSplitSteps) return;
      ForEachSum(sums, totals, [](float& sum, float& total) {
        total += sum;
        sum = 0;
      });
      running = 0;
    });
    inputs_.Release();
    ForEachSum(sums, totals, [](float& sum, float& total) { total += sum; });
  }

  __device__ __forceinline__ void MultiplyStage(Sums& sums, const Seat& seat, const HaloSlab& slab,
                                                int chunk) {
    Prepared().Wait();
    if constexpr (kStrict) {
      MultiplySplit(sums, seat, slab, chunk);
    } else {
      using Other = std::conditional_t<kFormat == Format::kFused, __half,
                                       std::conditional_t<kFormat == Format::kBytes, uint8_t, T>>;
      if (!std::is_same_v<Other, T> && p.other_type) {
        MultiplyPlane<Other>(sums, seat, slab, chunk, 0, [](int, int) {});
      } else {
        MultiplyPlane<T>(sums, seat, slab, chunk, 0, [](int, int) {});
      }
      inputs_.Release();
    }
    inputs_.Advance();
  }

  __device__ __forceinline__ void Consume(int warpgroup) {
    Seat seat{Turns(warpgroup, Warpgroups())};
    Rows rows;
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      seat.tiles[tile] =
          p.mma_offsets[warpgroup * kTiles + tile] * (p.staged_channels * sizeof(T) >> 4);
      rows[tile][0] = LocateRow(p, warpgroup * kTiles + tile, 0);
      rows[tile][1] = LocateRow(p, warpgroup * kTiles + tile, 1);
    }
    JoinStream();

    FiniteWatch watch;
    for (uint32_t index = Item::First(p); index < p.items; index += gridDim.x) {
      const Item item(p, index);
      Corner corner = FindCorner(p, item);
      Sums sums = {};
      for (int plane = 0; plane < item.planes; ++plane) {
        if constexpr (!kPlain) {
          if (p.epilogue.fusion.residual && plane >= kFold - 1 && !corner.empty)
            PrefetchResiduals(item, plane, corner, rows);
        }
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
          if constexpr (kPlain) {
            Store(sums, item, corner, rows, watch);
          } else {
            Finish(sums, item, plane - (kFold - 1), corner, rows);
          }
          corner.offset += p.folded_result_stride;
        }
        if constexpr (kFold > 1) DropOldestPlane(sums);
      }
    }
    // Weights must not land after the block has ended, though only padding may have needed them.
    for (int stage = 0; p.resident && stage < p.weight_stages; ++stage) weights_.WaitFor(stage);
    if constexpr (kRepairs && kPlain) {
      if (p.multiplies_filler &&
          AnyApartAtBarrier(1 + kWarpgroups, 128 * Warpgroups(), watch.tripped()))
        RepairItems();
    }
  }

  __device__ __forceinline__ void Store(Sums& sums, const Item& item, const Corner& corner,
                                        const Rows& rows, FiniteWatch& watch) const {
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const ResultRow results[2] = {FindResult(corner, rows[tile][0]),
                                    FindResult(corner, rows[tile][1])};
      if (kRepairs && p.multiplies_filler) Watch(sums[tile], results, watch);
      StoreFragment<T, kColumns / 8>(p.epilogue, sums[tile], results, item.group,
                                     item.first_column);
    }
  }

  __device__ __forceinline__ void PrefetchResiduals(const Item& item, int plane,
                                                    const Corner& corner, const Rows& rows) const {
#pragma unroll
    for (const auto& own : rows) {
      PrefetchResidual(p.epilogue, FindRows(p, item, plane - (kFold - 1), corner, own),
                       item.group * p.epilogue.channels + item.first_column,
                       min(p.epilogue.channels - item.first_column, kColumns));
    }
  }

  __device__ __forceinline__ void Finish(const Sums& sums, const Item& item, int planes,
                                         const Corner& corner, const Rows& rows) const {
    static_assert(kTiles <= 2);
    const auto pick = [](bool second, HaloRow a, HaloRow b) {
      return HaloRow{second ? b.offset : a.offset, second ? b.place : a.place};
    };
    const auto row = [&](int tile, int half) {
      HaloRow own = pick(tile > 0, rows[0][half], rows[kTiles - 1][half]);
      // Or the compiler keeps each row's test for all of its uses.
      HideFromOptimizer(own.place);
      return own;
    };
    const auto locate = [&](int tile) {
      return FindRows(p, item, planes, corner, {row(tile, 0), row(tile, 1)});
    };
    bool mends = false;
    if constexpr (kRepairs && kFormat != Format::kBytes) {
      if (p.multiplies_filler) {
#pragma unroll
        for (const auto& tile : sums) mends |= AnyIsNonFinite<kPlaneSums>(tile);
      }
    }
    const auto mend = [&](auto& piece, int tile, int channel, int columns) {
      if constexpr (kRepairs && kFormat != Format::kBytes) {
        if (!mends) return;
        MendSums<sizeof(T)>(p.repair, piece, item.phase, [&](int index) {
          const int column = index / 4 * 8 + threadIdx.x % 4 * 2 + index % 2;
          const HaloRow own = pick(index / 2 % 2 > 0, row(tile, 0), row(tile, 1));
          SumPlace place{.channel = channel + column};
          place.sample = FindOutput(p, item, planes, own, place.at);
          if (!FindResult(corner, own).valid || column >= columns) place.sample = -1;
          return place;
        });
      }
    };
    const FragmentColumns at{item.group, item.first_column, item.phase};
    if constexpr (kFormat == Format::kFused) {
      FinishFragments<kColumns / 8, T, __half>(p.epilogue, sums, at, locate, mends, mend);
    } else {
      FinishFragments<kColumns / 8, T>(p.epilogue, sums, at, locate, mends, mend);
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

template <Format kFormat, class T, int kVariant>
__global__ void __launch_bounds__(HaloBlock<kFormat, T, kVariant>::kThreads, 1)
    Halo(const __grid_constant__ HaloParams params) {
  extern __shared__ __align__(1024) uint8_t shared[];
  HaloBlock<kFormat, T, kVariant>(params, shared).Run();
}

template <Format kFormat, class T, size_t... kVariants>
const void* HaloKernel(int variant, std::index_sequence<kVariants...>) {
  static const void* const kernels[] = {
      reinterpret_cast<const void*>(Halo<kFormat, T, kVariants>)...};
  return kernels[variant];
}

template <Format kFormat, class T>
const void* HaloKernel(int variant) {
  return HaloKernel<kFormat, T>(variant, std::make_index_sequence<HaloVariants(kFormat).size()>());
}

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_HALO_CUH_
