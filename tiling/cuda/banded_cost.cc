#include "tiling/cuda/banded_cost.h"

#include <algorithm>

#include "tiling/cuda/costs.h"

namespace haloconv::cuda {
namespace {

// Fitted, like the halo kernel's. In cycles. Loads, products and stores all pass through shared
// memory, so their times add up.
constexpr double kMmaCycles = 1.4;
constexpr double kMatrixCycles = 3.1;
constexpr double kConflictCycles = 1.7;
constexpr double kBandCycles = 2.4;
// For one segment of all channels: by vectors of four or two channels, or along the rows.
constexpr double kQuadCycles = 11;
constexpr double kPairCycles = 18;
constexpr double kRowCycles = 3.8;
constexpr double kRowAccessCycles = 15;
constexpr double kStridedCycles = 100;
constexpr double kStepCycles = 290;
// What other blocks can hide: each step's barriers, and a load that was not prefetched.
constexpr double kBarrierCycles = 930;
constexpr double kLatencyCycles = 710;
constexpr double kStartCycles = 480;
constexpr double kStartCyclesPerByte = 0.021;

// Elements of a row that move together.
int64_t RowVector(const Layout& layout, int64_t width) {
  const int64_t all = width | layout.space[1] | kSegment;
  return all & -all;
}

double SegmentCycles(const Layout& layout, int64_t channels, int64_t width) {
  if (const int vector = ChannelVector(layout, channels); vector > 1)
    return vector == 4 ? kQuadCycles : kPairCycles;
  return layout.space[2] == 1 ? kRowCycles + kRowAccessCycles / Real(RowVector(layout, width))
                              : kStridedCycles;
}

double MultiplyingCycles(const LoweredConv& conv, const BandedVariant& variant,
                         const Tiling& tiling, const Band& band) {
  const Extent& pixels = tiling.work.pixels;
  const bool patches = tiling.registers.patches;
  // How many of a matrix's eight segments share banks.
  const bool uneven = (pixels[1] % 8 != 0 && pixels[1] > 1) || conv.axes[1].in_stride % 2 == 0;
  const int64_t stacks = CeilDiv(variant.tiles, tiling.work.batch * pixels[2] / kSegment);
  const double ways = patches ? (uneven ? 2 : 1) : Real(stacks);
  const double rows = Real(conv.axes[1].kernel);
  const double matrices = patches ? rows * variant.tiles : rows + variant.tiles - 1;
  return Real(kBandedChannels * band.steps) *
         SoftMax(kMmaCycles * rows * variant.fold * variant.tiles,
                 (kMatrixCycles + kConflictCycles * (ways - 1)) * matrices +
                     kBandCycles * rows * variant.fold);
}

// Batches of loads that a step waits for.
int64_t ExposedLoads(const LoweredConv& conv, const BandedVariant& variant, const Tiling& tiling,
                     int64_t segments) {
  constexpr int64_t kSegmentsOfElements = 48;
  if (ChannelVector(conv.source, conv.groups) > 1)
    return (segments - 1) / kBandedChannels / variant.prefetched;
  if (RowVector(conv.source, conv.axes[2].in_size) == 1)
    return CeilDiv(segments, kSegmentsOfElements);
  return 2 - tiling.stages.input;
}

}  // namespace

double EstimateBanded(const TilerQuery& query, const BandedVariant& variant, const Tiling& tiling,
                      const BandedSharedMemory& memory, int64_t resident) {
  const LoweredConv& conv = query.conv;
  const Extent& pixels = tiling.work.pixels;
  const Range rows = UsefulSource(conv.axes[1], pixels[1], 0);
  const Range columns = UsefulSource(conv.axes[2], pixels[2], memory.band.lead);
  const int64_t loaded =
      tiling.work.batch * std::max<int64_t>(rows.end - rows.begin, 0) *
      std::max<int64_t>(CeilDiv(columns.end, kSegment) - columns.begin / kSegment, 0);
  const int64_t stored = tiling.work.batch * std::min(pixels[1], conv.axes[1].out_size) *
                         CeilDiv(std::min(pixels[2], conv.axes[2].out_size), kSegment);
  const int64_t items = CountPixelTiles(conv, tiling.work);
  const int64_t workers = BandedWorkers(items, tiling);
  const int64_t blocks =
      CeilDiv(workers * ChannelTiles(conv), query.device.cuda().multiprocessors());
  const int64_t residuals = conv.fusion.residual ? 1 : 0;
  const double waiting =
      kBarrierCycles +
      kLatencyCycles * Real(ExposedLoads(conv, variant, tiling, loaded) + residuals);
  const double step = kStepCycles + MultiplyingCycles(conv, variant, tiling, memory.band) +
                      Real(loaded) * SegmentCycles(conv.source, conv.groups, conv.axes[2].in_size) +
                      waiting / Real(std::min(resident, blocks));
  const double item = Real(pixels[0] + conv.axes[0].kernel - 1) * step +
                      Real(pixels[0] * stored * (1 + residuals)) *
                          SegmentCycles(conv.result, conv.groups, conv.axes[2].out_size);
  const double starting =
      Real(CeilDiv(blocks, resident)) * (kStartCycles + kStartCyclesPerByte * Real(memory.total));
  return kLaunchMicroseconds + starting / kCyclesPerMicrosecond +
         SoftMax(Real(CeilDiv(items, workers) * blocks) * item / kCyclesPerMicrosecond,
                 MemoryMicroseconds(MovedBytes(conv), query.device));
}

}  // namespace haloconv::cuda
