#include "tiling/cuda/halo_cost.h"

#include <algorithm>
#include <cmath>

#include "tiling/cuda/costs.h"

namespace haloconv::cuda {
namespace {

// Fitted by least squares to `haloconv run --candidates 110` on an H100, over 109 layers of which
// 70 were drawn at random. In cycles unless the name says otherwise.

// Issuing: one wgmma, one round of the tap loop, and handing the tensor cores on.
constexpr double kIssueCycles = 6.1;
constexpr double kLoopCycles = 40;
constexpr double kTurnCycles = 13;
// What a warpgroup does besides: for each stage, for each work item or plane, and for each column
// of a tile that it stores.
constexpr double kStageCycles = 230;
constexpr double kItemCycles = 300;
constexpr double kPlaneCycles = 670;
constexpr double kStoreCycles = 2.2;
constexpr double kSharedPerStoredColumn = 4.8;
constexpr double kAlongRowsFactor = 1.2;
constexpr double kAlongChannelsFactor = 2.5;
// Loading: TMA's time for a row, its rate, and a multiprocessor's share of the L2 cache's rate.
constexpr double kRowCycles = 1.5;
constexpr double kLoadBytesPerCycle = 200;
constexpr double kL2BytesPerCycle = 41;
// A row costs device memory as much as this many more bytes, and more if other groups' channels lie
// between it and the next.
constexpr double kNarrowRowBytes = 1.5;
constexpr double kGroupRowBytes = 5.9;
// Set by hand, to match the suite's default plans. The full epilogue: for each column of a tile,
// for each item or plane, and its wait for a residual.
constexpr double kFinishCycles = 5;
constexpr double kRequantizeCycles = 11;
constexpr double kFinishStartCycles = 400;
constexpr double kResidualCycles = 700;
// From asking for a stage to its first bytes, and how many rows a streamed row of weights counts as
// if it begins inside a sector.
constexpr double kLoadLatencyCycles = 1500;
constexpr double kSplitSectorRows = 2;
// What a warp waits for each column that it stores along the channels, without vectors.
constexpr double kShuffleCycles = 12;
constexpr double kWideShuffleCycles = 50;
// Strict fp32: adding a column of a tile to its totals, and splitting. Then turning TF32.
constexpr double kTotalCycles = 1.2;
constexpr double kSplitBytesPerCycle = 9;
constexpr double kTurnedBytesPerCycle = 18;
// Adding up a split sum.
constexpr double kMergeCycles = 2000;
constexpr double kMergeCyclesPerColumn = 36;
// The fractions of loads and stores that nothing hides.
constexpr double kStreamedExposure = 0.54;
constexpr double kShallowRingExposure = 0.15;
constexpr double kStartExposure = 0.48;
constexpr double kEndExposure = 0.57;

// Shared memory's time for reading both operands of a wgmma.
double SharedCycles(int64_t columns) {
  constexpr double kBytesPerCycle = 128;
  return Real(kStepBytes * (kMmaRows + columns)) / kBytesPerCycle;
}

double InstructionCycles(int64_t columns) {
  return std::max(Real(columns) / 2, SharedCycles(columns));
}

double StoringCycles(const LoweredConv& conv, double columns) {
  if (FormatOf(conv) == Format::kPlain) return kStoreCycles * columns;
  return (IsByte(conv.dtype) ? kRequantizeCycles : kFinishCycles) * columns + kFinishStartCycles +
         (conv.fusion.residual ? kResidualCycles : 0);
}

}  // namespace

HaloCostModel::HaloCostModel(const TilerQuery& query)
    : conv_(query.conv),
      format_(FormatOf(conv_)),
      processors_(query.device.cuda().multiprocessors()),
      vector_stores_(HasResultVectors(conv_)),
      pixel_vectors_(HasPixelVectors(conv_) && conv_.axes[2].out_size % 8 == 0),
      taps_(Real(Volume(conv_.Kernel())) / Real(conv_.Phases())),
      instructions_(taps_ *
                    Real(Planes(format_) * CeilDiv(conv_.in_channels, StepChannels(conv_.dtype)))),
      memory_microseconds_(MemoryMicroseconds(MovedBytes(conv_), query.device)) {}

double HaloCostModel::Passes(const Tiling& tiling, int64_t items, int64_t workers) const {
  const int folded = tiling.registers.folded_axis;
  return Real(CeilDiv(items, workers)) *
         (folded == kNoAxis ? 1 : Real(tiling.work.pixels[folded] + kFoldedTaps - 1));
}

double HaloCostModel::LowerBound(const HaloVariant& variant) const {
  const double tiles = Real(conv_.batch * Volume(conv_.OutSize())) / kMmaRows *
                       Real(conv_.groups * CeilDiv(conv_.out_channels, variant.columns));
  const double busiest =
      std::max(tiles / Real(processors_),
               Real(variant.tiles * variant.warpgroups) / (variant.CanSplit() ? kMaxSplits : 1));
  return kLaunchMicroseconds + busiest * Instructions(variant.fold) *
                                   InstructionCycles(variant.columns * variant.fold) /
                                   kCyclesPerMicrosecond;
}

double HaloCostModel::LowerBound(const Tiling& tiling, int64_t items, int64_t splits) const {
  const Tiling::Registers& registers = tiling.registers;
  return kLaunchMicroseconds +
         Passes(tiling, items, processors_) / Real(splits) *
             Real(registers.rows / kMmaRows * registers.warpgroups) * Instructions(Fold(tiling)) *
             InstructionCycles(registers.columns * Fold(tiling)) / kCyclesPerMicrosecond;
}

double HaloCostModel::Estimate(const Tiling& tiling, const Extent& box, int64_t slabs,
                               int64_t items) const {
  const Tiling::Registers& registers = tiling.registers;
  const bool streamed = !tiling.resident_weights;
  const int64_t columns = registers.columns * Fold(tiling);
  const double warpgroups = Real(registers.warpgroups);
  const double own_tiles = Real(registers.rows / kMmaRows);
  const int64_t splits = Splits(tiling);
  const int64_t workers = splits > 1 ? items : tiling.work.workers;
  const int64_t all_chunks = CeilDiv(conv_.in_channels, tiling.staged.channels);
  const double chunks = Real(CeilDiv(all_chunks, splits));
  const double taps = taps_ / Fold(tiling);

  // One pass over the filter.
  const double boxes = Real(slabs) / Real(conv_.Phases()) * chunks;
  const double planes = Planes(format_);
  const double turns =
      planes * boxes *
      (streamed ? std::ceil(taps * chunks / boxes / Real(tiling.staged.weight_taps)) : 1);
  const double instructions =
      warpgroups * own_tiles * Instructions(Fold(tiling)) * chunks / Real(all_chunks);
  const double box_rows = Real(tiling.work.batch * Volume(box));
  const double weight_rows = planes * taps * chunks * Real(columns);
  const bool splits_sectors = conv_.in_channels * SizeOf(conv_.dtype) % 32 != 0;
  const double loaded_rows =
      boxes * box_rows + (streamed ? weight_rows * (splits_sectors ? kSplitSectorRows : 1) : 0);
  const double row_bytes = Real(SizeOf(conv_.dtype) * tiling.staged.channels);
  const bool aligned = registers.columns > 8 && (registers.patches || box[2] % 8 == 0 ||
                                                 tiling.work.pixels[2] % kMmaRows == 0);
  const bool pixel_runs = pixel_vectors_ && aligned;
  const int64_t run = registers.patches && conv_.axes[2].out_size > 8 ? 8 : 16;
  const double stored = own_tiles * Real(registers.columns) *
                        ((vector_stores_ && registers.columns > 8) || pixel_runs ? 1
                         : StoresAlongChannels(conv_) ? kAlongChannelsFactor
                                                      : kAlongRowsFactor);

  const double shared =
      instructions * SharedCycles(columns) + kSharedPerStoredColumn * warpgroups * stored;
  const bool unrolled =
      tiling.staged.taps[2] == 3 && (!streamed || tiling.staged.weight_taps % 3 == 0);
  const double issuing = kIssueCycles * instructions +
                         kLoopCycles * warpgroups * planes * taps * chunks / (unrolled ? 3 : 1);
  const double multiplying =
      std::max({instructions * InstructionCycles(columns), shared, issuing}) +
      kTurnCycles * warpgroups * turns;
  const double shuffling = vector_stores_ || !StoresAlongChannels(conv_) ? 0
                           : registers.columns > 128                     ? kWideShuffleCycles
                                                                         : kShuffleCycles;
  const double storing = StoringCycles(conv_, stored) +
                         shuffling * own_tiles * Real(registers.columns) +
                         (Fold(tiling) == 1 ? kItemCycles : kPlaneCycles);
  const bool split = format_ == Format::kSplit;
  const double totalling = split ? kTotalCycles * planes * boxes * own_tiles * Real(columns) : 0;
  const double one_warpgroup =
      multiplying / warpgroups + storing + totalling + kStageCycles * (boxes + turns);
  const double busy = Real(std::min(items, workers) * splits) / Real(processors_);
  const double row_cycles =
      std::max(kRowCycles + row_bytes / kLoadBytesPerCycle, busy * row_bytes / kL2BytesPerCycle);
  const double preparing =
      split || TurnsStages(conv_)
          ? boxes * box_rows * row_bytes / (split ? kSplitBytesPerCycle : kTurnedBytesPerCycle)
          : 0;
  double pass =
      SoftMax(SoftMax(multiplying, one_warpgroup), std::max(loaded_rows * row_cycles, preparing));
  if (tiling.stages.input == 1) pass += preparing;
  if (streamed) pass += kStreamedExposure * storing;
  pass += kShallowRingExposure * loaded_rows * row_cycles /
          Real(tiling.stages.input * tiling.stages.input);
  // A stage is taken from the start of its load to its last product. Storing hides one latency.
  pass = std::max(pass,
                  ((boxes - 1) * kLoadLatencyCycles + boxes * box_rows * row_cycles + multiplying) /
                      Real(tiling.stages.input));

  const double first_rows =
      box_rows + (streamed ? Real(tiling.staged.weight_taps * columns) : weight_rows);
  const double ends = kStartExposure * first_rows * row_cycles +
                      kEndExposure * storing * warpgroups +
                      (splits > 1 ? kMergeCycles + kMergeCyclesPerColumn * Real(columns) : 0);
  const double computing = pass * Passes(tiling, items, workers) / kCyclesPerMicrosecond;
  // Streaming down the rows writes the two parts of a sector at different times.
  const double partial_sectors =
      PartialSectorMicroseconds(conv_, run, aligned) * (registers.folded_axis == 1 ? 2 : 1);
  const double memory = memory_microseconds_ *
                        (1 + (conv_.groups > 1 ? kGroupRowBytes : kNarrowRowBytes) / row_bytes);
  return kLaunchMicroseconds + ends / kCyclesPerMicrosecond + SoftMax(computing, memory) +
         partial_sectors;
}

}  // namespace haloconv::cuda
