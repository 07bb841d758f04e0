#include "tiling/cuda/gradient/cost.h"

#include <algorithm>
#include <cmath>

#include "tiling/cuda/costs.h"
#include "tiling/cuda/source_copy.h"

namespace haloconv::cuda::gradient {
namespace {

// Fitted by least squares to the times of several thousand candidates on an H100, most of them on
// random layers. In cycles unless the name says otherwise.

// A warpgroup's loop: each step, each wgmma, and each stage.
constexpr double kStepCycles = 47;
constexpr double kIssueCycles = 10;
constexpr double kStageCycles = 127;
// How much of its nominal time a wgmma takes of the tensor cores, and traffic of shared memory.
constexpr double kInstructionFactor = 0.91;
constexpr double kSharedFactor = 0.79;
// The chip is bound by power: reading operands slows its clock, and idle multiprocessors raise it.
constexpr double kPowerFactor = 0.082;
constexpr double kIdleSpeedup = 0.13;
// Loading: each stage, each row of a box, and a row that begins inside a sector or ends in the next
// line. Then a multiprocessor's share of the L2 cache's rate.
constexpr double kLoadCycles = 265;
constexpr double kRowCycles = 1.6;
constexpr double kSplitSectorCycles = 0.8;
constexpr double kSplitLineCycles = 3.2;
constexpr double kL2BytesPerCycle = 56;
// The thread that asks for the boxes: each stage, and each box.
constexpr double kRequestCycles = 570;
constexpr double kBoxCycles = 78;
// A stage is out of the ring for this long and this share of its multiplying, besides its load.
constexpr double kLoadLatency = 2500;
constexpr double kHeldFraction = 0.14;
// A row costs device memory as much as this many more bytes, and a byte that several blocks load
// this fraction of one.
constexpr double kNarrowRowBytes = 0.94;
constexpr double kRereadFraction = 0.015;
// A last item with fewer groups falls out of step, and no longer shares lines with the others.
constexpr double kUnevenGroupsFactor = 1.17;
// Waiting for a first stage.
constexpr double kFirstLoadCycles = 870;
constexpr double kFirstLoadFactor = 1.3;
// Each segment: whatever its size, for each column of a product, and for each sum that is stored
// in a vector, by itself, or in a sector by itself.
constexpr double kSegmentCycles = 1840;
constexpr double kStagingCycles = 4.5;
constexpr double kVectorStoreCycles = 0.08;
constexpr double kScalarStoreCycles = 0.25;
constexpr double kScatteredStoreCycles = 0.7;
constexpr double kStartMicroseconds = 1.2;
constexpr double kMergeMicroseconds = 1.4;
// With few idle multiprocessors, the merge cannot set itself up beforehand.
constexpr double kLateMergeMicroseconds = 0.35;
constexpr double kMergeBytesPerMicrosecond = 3.4e6;
constexpr double kScatteredMergeBytesPerMicrosecond = 0.27e6;
// A copy: its start, and the instructions of an unrolled one.
constexpr double kCopyMicroseconds = 1.5;
constexpr double kUnrolledBytesPerMicrosecond = 0.85e6;

// Set by hand. Cutting a stage: for each of its bytes, and the share of the products' time in
// shared memory that holds it up. A warpgroup pauses after each rank of each product.
constexpr double kCutCycles = 0.05;
constexpr double kCutContention = 0.9;
constexpr double kPauseCycles = 100;

// Shared memory's time for reading both operands of a wgmma.
constexpr double kSharedBytesPerCycle = 128;
double SharedCycles(int64_t columns) {
  return Real(int64_t{2} * kStepPixels * (kProductRows + columns)) / kSharedBytesPerCycle;
}

double InstructionCycles(int64_t columns) {
  return kInstructionFactor * std::max(Real(columns) / 2, SharedCycles(columns)) +
         kPowerFactor * SharedCycles(columns);
}

// For a row of `width` elements, which begins at a sum of multiples of the bits of `offsets`.
double RowCycles(int64_t offsets, int64_t width) {
  constexpr int64_t kSectorElements = 16;
  constexpr double kLineElements = 64;
  const int64_t alignment = (offsets | width) & -(offsets | width);
  return kRowCycles + (alignment < kSectorElements ? kSplitSectorCycles : 0) +
         kSplitLineCycles * Real(width - alignment) / kLineElements;
}

// For one pixel of a box of `channels`, which begin at multiples of `group_step`.
double PixelCycles(const Layout& layout, bool planar, int64_t group_step, int64_t channels) {
  return planar ? RowCycles(layout.channel, kPlanarWidth) * Real(channels) / kPlanarWidth
                : RowCycles(layout.space[2] | group_step, channels);
}

double SourceBytes(const LoweredConv& conv) {
  return Real(SizeOf(conv.dtype) * conv.batch * Volume(conv.InSize())) *
         Real(conv.groups * conv.in_channels);
}

double CopyMicroseconds(const Copies& copies, const LoweredConv& copy, int64_t unrolled_axes,
                        const DeviceDescription& device) {
  const double written =
      Real(copies.pieces() * CopiedBytes(Unroll(copies.AsCopied(copy), unrolled_axes)));
  return kCopyMicroseconds + MemoryMicroseconds(SourceBytes(copy) + written, device) +
         (unrolled_axes > 0 ? written / kUnrolledBytesPerMicrosecond : 0);
}

}  // namespace

double StageCost::Cycles(int64_t stages, double busy) const {
  const double load = std::max(loading, busy * bytes / kL2BytesPerCycle);
  return SoftMax(std::max({multiplying, load, cutting}),
                 (kLoadLatency + load + cutting / 2 + kHeldFraction * multiplying) / Real(stages));
}

StageModel::StageModel(const LoweredConv& conv, const ItemShape& item)
    : cuts_(item.cut()),
      source_bytes_(Real(SizeOf(conv.dtype) * item.source_boxes() * item.source_channels)),
      result_bytes_(Real(SizeOf(conv.dtype) * item.result_boxes() * item.result_channels)),
      request_cycles_(kRequestCycles + kBoxCycles * Real(item.box_loads()) *
                                           Real(item.source_boxes() + item.result_boxes())),
      shared_cycles_(Real(item.piece_pairs() * item.products()) * SharedCycles(item.columns())) {
  const bool grouped = conv.groups > item.merged;
  source_cycles_ =
      Real(item.box_loads() * item.source_boxes()) *
      PixelCycles(conv.source, item.planar(), grouped ? item.group_in : 0, item.source_channels);
  result_cycles_ =
      Real(item.box_loads() * item.result_boxes()) *
      PixelCycles(conv.result, item.planar(), grouped ? item.group_out : 0, item.result_channels);
  const double instructions = Real(item.piece_pairs()) * InstructionCycles(item.columns());
  const double own_products = Real(CeilDiv(item.products(), item.variant.warpgroups()));
  step_cycles_ =
      std::max(Real(item.products()) * instructions, kStepCycles + kIssueCycles * own_products);
  if (!cuts_) return;
  pause_cycles_ = own_products * item.pieces * (kPauseCycles + Real(item.columns()));
  own_step_cycles_ = own_products * std::max(instructions, item.pieces * kStepCycles);
}

StageCost StageModel::Cost(const Stage& stage) const {
  const double steps = Real(stage.steps);
  const double source_pixels = Real(Pixels(stage.source_box));
  const double result_pixels = Real(Pixels(stage.result_box));
  const double bytes = source_pixels * source_bytes_ + result_pixels * result_bytes_;
  const double shared = kSharedFactor * (steps * shared_cycles_ + bytes / kSharedBytesPerCycle);
  return {.multiplying = kStageCycles + std::max({steps * step_cycles_, shared,
                                                  pause_cycles_ + steps * own_step_cycles_}),
          .loading = std::max(request_cycles_, kLoadCycles + source_pixels * source_cycles_ +
                                                   result_pixels * result_cycles_),
          .cutting =
              cuts_ ? kCutCycles * Real(stage.bytes) + kCutContention * steps * shared_cycles_ : 0,
          .bytes = bytes};
}

CostModel::CostModel(const DeviceDescription& device, const Copies& copies,
                     const LoweredConv& window, int64_t windows)
    : conv_(copies.After(window)),
      processors_(device.cuda().multiprocessors()),
      shared_bytes_(device.cuda().shared_memory_bytes()),
      taps_innermost_(HasTapsInnermost(window, window.weights)),
      launches_(Real(windows * PiecePairs(copies.pieces()))),
      microseconds_per_byte_(MemoryMicroseconds(1, device)),
      steps_(Real(conv_.batch * Volume(conv_.OutSize())) / kStepPixels),
      fixed_microseconds_(kStartMicroseconds),
      source_bytes_(SourceBytes(conv_)),
      result_bytes_(SourceBytes(Copies::OfResult(conv_))) {
  const double share = Real(windows) / launches_;
  if (copies.source())
    fixed_microseconds_ +=
        share * CopyMicroseconds(copies, copies.OfSource(window), copies.unrolled_axes(), device);
  if (copies.result())
    fixed_microseconds_ += share * CopyMicroseconds(copies, Copies::OfResult(window), 0, device);
}

double CostModel::LowerBound(const ItemShape& item) const {
  const double channels =
      Real(item.source_boxes() * item.source_channels + item.result_boxes() * item.result_channels);
  const double step =
      std::max(Real(item.piece_pairs() * item.products()) * InstructionCycles(item.columns()),
               Real(SizeOf(conv_.dtype)) * kStepPixels * channels / kL2BytesPerCycle);
  const double streaming = steps_ * step * Real(item.items()) / processors_;
  return launches_ * (fixed_microseconds_ + kSegmentCycles / kCyclesPerMicrosecond +
                      SoftMax(streaming / kCyclesPerMicrosecond,
                              (source_bytes_ + result_bytes_) * microseconds_per_byte_));
}

double CostModel::EndCycles(const ItemShape& item, const Schedule& schedule) const {
  const double sums =
      Real(conv_.groups * conv_.out_channels) * Real(GradientRows(conv_)) / Real(item.items());
  const bool follows_taps = StoresTapsInnermost(conv_, item);
  const bool scattered = !follows_taps && schedule.whole_items > 0 && taps_innermost_;
  const double store = scattered                                    ? kScatteredStoreCycles
                       : follows_taps || conv_.in_channels % 4 != 0 ? kScalarStoreCycles
                                                                    : kVectorStoreCycles;
  return kSegmentCycles + kStagingCycles * Real(item.products() * item.columns()) + store * sums;
}

double CostModel::Estimate(const ItemShape& item, const Tiling& tiling, const StageCost& stage,
                           int64_t tiles, const Schedule& schedule) const {
  const double busy = std::min(Real(schedule.shares()) / processors_, 1.0);
  const double tile_cycles =
      stage.Cycles(tiling.stages.input, busy) * (1 - kIdleSpeedup * (1 - busy));
  const double split_tiles = std::ceil(Real(tiles) / Real(schedule.splits));
  const double segment_tiles = Real(SegmentTiles(conv_, Pixels(TileOf(tiling)) / kStepPixels));
  // Of the first block, which is the busiest.
  const double whole_waves = std::ceil(Real(schedule.whole_items) / processors_);
  const double split_waves = std::ceil(Real(schedule.shares()) / processors_) - whole_waves;
  const double ends = whole_waves * std::ceil(Real(tiles) / segment_tiles) +
                      split_waves * std::ceil(split_tiles / segment_tiles);
  // A first stage that lies clear of the finished sums is loaded while they are stored.
  const bool overlaps = stage.bytes <= Real(SharedMemory(item, shared_bytes_).sums_offset);
  const double exposed =
      (overlaps ? 1 : ends) * (kFirstLoadCycles + kFirstLoadFactor * stage.loading) +
      ends * EndCycles(item, schedule);
  const double streaming = (whole_waves * Real(tiles) + split_waves * split_tiles) * tile_cycles;

  const double reread =
      stage.bytes * Real(tiles) * Real(item.items()) - source_bytes_ - result_bytes_;
  const double bytes = source_bytes_ * (1 + kNarrowRowBytes / Real(2 * item.source_channels)) +
                       result_bytes_ * (1 + kNarrowRowBytes / Real(2 * item.result_channels)) +
                       kRereadFraction * std::max(reread, 0.0);
  const bool uneven =
      item.group_parts > 1 && conv_.groups % (item.merged * item.item_groups()) != 0;
  const double memory = bytes * microseconds_per_byte_ * (uneven ? kUnevenGroupsFactor : 1);
  const double window = fixed_microseconds_ + exposed / kCyclesPerMicrosecond +
                        SoftMax(streaming / kCyclesPerMicrosecond, memory);
  if (schedule.split_items == 0) return launches_ * window;

  const bool scattered = (tiling.unrolled_axes > 0 && Volume(conv_.Kernel()) > 1) ||
                         (taps_innermost_ && !StoresTapsInnermost(conv_, item));
  return launches_ * window + kMergeMicroseconds + (busy > 0.75 ? kLateMergeMicroseconds : 0) +
         Real(schedule.partial_bytes()) / kMergeBytesPerMicrosecond +
         (scattered ? Real(4 * schedule.part_elements) / kScatteredMergeBytesPerMicrosecond : 0);
}

}  // namespace haloconv::cuda::gradient
