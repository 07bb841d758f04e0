#include "tiling/cuda/gradient/cost.h"

#include <algorithm>
#include <cmath>

#include "tiling/cuda/costs.h"
#include "tiling/cuda/source_copy.h"

namespace haloconv::cuda::gradient {
namespace {

// In cycles unless the name says otherwise.

// A warpgroup's loop: each step, each wgmma, and each stage.
constexpr double kStepCycles = 40;
constexpr double kIssueCycles = 10;
constexpr double kStageCycles = 60;
// Loading: TMA's time for a box and a row, its rate, and a multiprocessor's share of the L2
// cache's.
constexpr double kBoxCycles = 20;
constexpr double kRowCycles = 0.63;
constexpr double kLoadBytesPerCycle = 134;
constexpr double kL2BytesPerCycle = 40;
constexpr double kLoadLatency = 1200;
// The end of a segment: whatever its size, for each column of a product, and for each stored sum.
constexpr double kSegmentCycles = 1000;
constexpr double kStagingCycles = 2;
constexpr double kVectorStoreCycles = 0.2;
constexpr double kScalarStoreCycles = 0.3;
constexpr double kMergeMicroseconds = 2;
constexpr double kMergeBytesPerMicrosecond = 3.5e6;
constexpr double kSoftness = 6;

double Real(int64_t value) { return static_cast<double>(value); }

// Shared memory's time for reading both operands of a wgmma.
constexpr double kSharedBytesPerCycle = 128;
double SharedCycles(int64_t columns) {
  return Real(int64_t{2} * kStepPixels * (kProductRows + columns)) / kSharedBytesPerCycle;
}

double InstructionCycles(int64_t columns) {
  return std::max(Real(columns) / 2, SharedCycles(columns));
}

// Two things that overlap take longer than the slower one when they are nearly level.
double SoftMax(double a, double b) {
  const double ratio = std::min(a, b) / std::max(a, b);
  return std::max(a, b) * (1 + ratio * ratio * ratio / kSoftness);
}

double SourceBytes(const LoweredConv& conv) {
  return Real(2 * conv.batch * Volume(conv.InSize())) * Real(conv.groups * conv.in_channels);
}

double CopyMicroseconds(const LoweredConv& copy, int64_t unrolled_axes,
                        const DeviceDescription& device) {
  constexpr double kEfficiency = 0.85;
  // Such a copy is bound by its instructions, not by memory.
  constexpr double kMicrosecondsPerUnrolledByte = 0.8e-6;
  const double written = Real(CopiedBytes(Unroll(copy, unrolled_axes)));
  return kLaunchMicroseconds +
         MemoryMicroseconds(SourceBytes(copy) + written, device) / kEfficiency +
         (unrolled_axes > 0 ? kMicrosecondsPerUnrolledByte * written : 0);
}

}  // namespace

StageCost::StageCost(const ItemShape& item, const Stage& stage) {
  const double source_rows = Real(item.source_boxes() * Pixels(stage.source_box));
  const double result_rows = Real(item.result_boxes() * Pixels(stage.result_box));
  bytes = 2 * (source_rows * Real(item.source_channels) + result_rows * Real(item.result_channels));
  loading = kBoxCycles * Real(item.source_boxes() + item.result_boxes()) +
            kRowCycles * (source_rows + result_rows) + bytes / kLoadBytesPerCycle;
  const double instructions = Real(stage.steps * item.products());
  const int own_products = (static_cast<int>(item.products()) - 1) / Warpgroups(item.columns) + 1;
  multiplying = kStageCycles +
                std::max({instructions * InstructionCycles(item.columns),
                          instructions * SharedCycles(item.columns) + bytes / kSharedBytesPerCycle,
                          Real(stage.steps) * (kStepCycles + kIssueCycles * own_products)});
}

double StageCost::Cycles(int64_t stages, double busy) const {
  const double load = std::max(loading, busy * bytes / kL2BytesPerCycle);
  return SoftMax(SoftMax(multiplying, load), (kLoadLatency + load + multiplying) / Real(stages));
}

CostModel::CostModel(const DeviceDescription& device, const Copies& copies,
                     const LoweredConv& window, int64_t windows)
    : device_(device),
      conv_(copies.After(window)),
      processors_(device.cuda().multiprocessors()),
      windows_(Real(windows)),
      steps_(Real(conv_.batch * Volume(conv_.OutSize())) / kStepPixels),
      fixed_microseconds_(kLaunchMicroseconds),
      operand_bytes_(SourceBytes(conv_) + SourceBytes(Copies::OfResult(conv_))) {
  if (copies.source())
    fixed_microseconds_ +=
        CopyMicroseconds(copies.OfSource(window), copies.unrolled_axes(), device);
  if (copies.result()) fixed_microseconds_ += CopyMicroseconds(Copies::OfResult(window), 0, device);
}

double CostModel::LowerBound(const ItemShape& item) const {
  const double channels =
      Real(item.source_boxes() * item.source_channels + item.result_boxes() * item.result_channels);
  const double step = SoftMax(Real(item.products()) * InstructionCycles(item.columns),
                              2 * kStepPixels * channels / kL2BytesPerCycle);
  return windows_ * (fixed_microseconds_ + SoftMax(steps_ * step * Real(item.items()) /
                                                       Real(processors_) / kCyclesPerMicrosecond,
                                                   MemoryMicroseconds(operand_bytes_, device_)));
}

double CostModel::Estimate(const ItemShape& item, const Stage& stage, int64_t stages, int64_t tiles,
                           const Schedule& schedule) const {
  const double processors = Real(processors_);
  const StageCost cost(item, stage);
  const double tile_cycles =
      cost.Cycles(stages, std::min(Real(schedule.blocks()) / processors, 1.0));
  const double sums =
      Real(conv_.groups * conv_.out_channels) * Real(GradientRows(conv_)) / Real(item.items());
  const bool vectors = conv_.in_channels % 4 == 0 && conv_.weights.in_channel == 1;
  const double ends = kSegmentCycles + kLoadLatency + cost.loading +
                      kStagingCycles * Real(item.products() * item.columns) +
                      (vectors ? kVectorStoreCycles : kScalarStoreCycles) * sums;
  const double split_tiles = Real(CeilDiv(tiles, schedule.splits));
  const double segments = std::ceil(split_tiles / Real(SegmentTiles(conv_, stage.steps)));

  // Split items begin where the last wave of whole ones leaves room.
  const double whole_waves = std::ceil(Real(schedule.whole_items) / processors);
  const double room = (whole_waves * processors - Real(schedule.whole_items)) *
                      std::floor((Real(tiles) * tile_cycles + ends) /
                                 (split_tiles * tile_cycles + segments * ends));
  const double split_waves =
      std::ceil(std::max(Real(schedule.split_items * schedule.splits) - room, 0.0) / processors);
  const double streaming = (whole_waves * Real(tiles) + split_waves * split_tiles) * tile_cycles;
  const double window =
      fixed_microseconds_ + (whole_waves + split_waves * segments) * ends / kCyclesPerMicrosecond +
      SoftMax(streaming / kCyclesPerMicrosecond, MemoryMicroseconds(operand_bytes_, device_));
  const double merging =
      kMergeMicroseconds + Real(schedule.partial_bytes()) / kMergeBytesPerMicrosecond;
  return windows_ * window + (schedule.split_items > 0 ? merging : 0);
}

}  // namespace haloconv::cuda::gradient
