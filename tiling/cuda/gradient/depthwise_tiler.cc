#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "tiling/cuda/costs.h"
#include "tiling/cuda/depthwise_geometry.h"
#include "tiling/cuda/gather_geometry.h"
#include "tiling/cuda/gradient/depthwise_geometry.h"
#include "tiling/cuda/gradient/tilers.h"

namespace haloconv::cuda {
namespace gradient {
namespace {

constexpr TilingField kFields[] = {
    {"work.channels"}, {"work.reduction_splits"}, {"registers.rows"}, {"registers.columns"}};

// Of a column's sum, and of a thread's total of those. More roundings would eat into the accuracy
// contract.
constexpr int64_t kMostTerms = 64;
constexpr int64_t kMostChannels = 32;

absl::Status Supports(const LoweredConv& conv, const DeviceDescription& device) {
  if (conv.pass != Pass::kWeightGradient) return Decline("it computes only weight gradients");
  if (conv.in_channels != 1 || conv.out_channels != 1) return Decline("the layer is not depthwise");
  if (conv.dtype != DType::kFp32) return Decline("it takes only fp32");
  const LoweredAxis& height = conv.axes[1];
  if (height.in_stride > kMaxRowStride || (height.kernel > 1 && height.tap_distance > 1))
    return Decline("along the height it takes no dilation, and a stride of up to ", kMaxRowStride);
  return RunsOnHopper(conv, device);
}

absl::Status Validate(const LoweredConv& conv, const DeviceDescription& device,
                      const Tiling& tiling) {
  const int64_t side = tiling.registers.columns;
  if (!std::ranges::contains(kSquareSides, side))
    return Invalid("registers.columns must be one of ", absl::StrJoin(kSquareSides, ", "));
  if (!std::has_single_bit<uint64_t>(tiling.work.channels) || tiling.work.channels > kMostChannels)
    return Invalid("work.channels must be a power of two, up to ", kMostChannels);
  const Columns columns(WithRows(conv), tiling);
  const int64_t splits = tiling.work.reduction_splits;
  if (tiling.registers.rows > kMostTerms || columns.rounds > kMostTerms * splits)
    return Invalid("a thread may sum ", kMostTerms, " columns of ", kMostTerms, " rows, at most");
  if (PartElements(conv) >= (int64_t{1} << 31) / splits)
    return Invalid("the partial sums must have under 2^31 elements");
  return FitsSharedMemory(TotalsBytes(side), device);
}

// Cache lines that one load of a warp touches.
double Lines(const Layout& layout, int64_t step, int64_t channels, int64_t width) {
  const int64_t pixels = 32 / channels;
  const int64_t run = std::clamp<int64_t>(width, 1, pixels);
  return CacheLines(channels, 4 * Real(layout.channel)) *
         CacheLines(run, 4 * Real(step) * Real(layout.space[2])) * Real(pixels) / Real(run);
}

// Counts the instructions that a block's warps issue, and the loads that they wait for.
double Estimate(const TilerQuery& query, const LoweredConv& conv, const Tiling& tiling) {
  constexpr double kIssueRate = 2.4;
  constexpr double kLoadInstructions = 5;
  constexpr double kColumnInstructions = 120;
  constexpr double kCyclesPerLine = 0.7;
  constexpr double kLatencyCycles = 1000;
  constexpr double kBlockCycles = 3000;
  constexpr double kMemoryFactor = 1.15;
  constexpr double kWarps = kDepthwiseThreads / 32.0;

  const Columns columns(conv, tiling);
  const int64_t side = tiling.registers.columns;
  const int64_t stride = conv.axes[1].in_stride;
  const int64_t splits = tiling.work.reduction_splits;
  const double loops =
      Real(CeilDiv((tiling.registers.rows - 1) * stride + std::min(side, conv.axes[1].kernel),
                   RowsInFlight(side)));
  const double steps = loops * RowsInFlight(side) / Real(stride);
  const double instructions =
      steps * (kLoadInstructions * Real(stride * side + 1) + Real(side * side + side)) +
      kColumnInstructions + 4 * Real(side * side);
  const auto lines = [&](const Layout& layout, int64_t step) {
    return Lines(layout, step, tiling.work.channels, conv.axes[2].out_size);
  };
  const double loading = kCyclesPerLine * steps *
                         (Real(stride * std::min(side, conv.axes[2].kernel)) *
                              lines(conv.source, conv.axes[2].in_stride) +
                          lines(conv.result, 1));
  const double rounds = Real(CeilDiv(std::max<int64_t>(columns.rounds, 1), splits));
  const double busy = rounds * kWarps * std::max(instructions / kIssueRate, loading);
  const int64_t blocks =
      CeilDiv(columns.BlocksPerSplit() * splits, query.device.cuda().multiprocessors());
  const double waiting = Real(CeilDiv(blocks, ResidentBlocks(side))) *
                         (rounds * loops * kLatencyCycles + kBlockCycles);
  const double computing = SoftMax(Real(blocks) * busy, waiting) / kCyclesPerMicrosecond;
  return 2 * kLaunchMicroseconds +
         SoftMax(computing, kMemoryFactor * MemoryMicroseconds(TensorBytes(conv), query.device)) +
         MemoryMicroseconds(Real(8 * splits * PartElements(conv)), query.device);
}

// Adds the splits that fill the device once, or a few times.
void AddSplits(const TilerQuery& query, const LoweredConv& conv, Tiling tiling,
               std::vector<Candidate>& candidates) {
  const Columns columns(conv, tiling);
  const int64_t rounds = std::max<int64_t>(columns.rounds, 1);
  const int64_t wave =
      int64_t{query.device.cuda().multiprocessors()} * ResidentBlocks(tiling.registers.columns);
  for (int64_t waves : {1, 2, 4, 8}) {
    const int64_t filling = std::clamp<int64_t>(waves * wave / columns.BlocksPerSplit(), 1, rounds);
    const int64_t splits =
        std::min(CeilDiv(rounds, std::min(CeilDiv(rounds, filling), kMostTerms)), kMaxTilingValue);
    if (std::exchange(tiling.work.reduction_splits, splits) != splits &&
        Validate(query.conv, query.device, tiling).ok())
      candidates.emplace_back(tiling, Estimate(query, conv, tiling));
  }
}

std::vector<Candidate> Enumerate(const TilerQuery& query) {
  const LoweredConv conv = WithRows(query.conv);
  std::vector<Candidate> candidates;
  for (int64_t side : kSquareSides) {
    for (int64_t channels : {1, 16, 32}) {
      int64_t last = 0;
      for (int64_t most_rows : {kMostTerms, kMostTerms / 2, kMostTerms / 4}) {
        const int64_t rows = EvenPart(std::max<int64_t>(conv.axes[1].out_size, 1), most_rows);
        if (std::exchange(last, rows) != rows)
          AddSplits(query, conv, {.work = {.channels = channels}, .registers = {rows, side}},
                    candidates);
      }
    }
    if (side >= std::max(conv.axes[1].kernel, conv.axes[2].kernel)) break;
  }
  return candidates;
}

Footprint Measure(const LoweredConv& conv, const Tiling& tiling) {
  return {.workspace_bytes = 4 * tiling.work.reduction_splits * PartElements(conv)};
}

}  // namespace
}  // namespace gradient

const Tiler kDepthwiseGradientTiler = {gradient::kFields,  gradient::Supports, gradient::Enumerate,
                                       gradient::Validate, gradient::Measure,  nullptr};

}  // namespace haloconv::cuda
