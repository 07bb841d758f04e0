#include <algorithm>

#include "platform/status.h"
#include "tiling/cpu/blocking.h"
#include "tiling/cpu/tilers.h"

namespace haloconv::cpu {
namespace {

constexpr TilingField kFields[] = {
    {"work.batch"},        {"work.pixels"},           {"work.channels"},
    {"work.workers"},      {"work.reduction_splits"}, {"registers.rows"},
    {"registers.columns"}, {"staged.channels"},       {"staged.taps"},
};

constexpr int64_t kItemChannels = 64;

absl::Status Supports(const LoweredConv& conv, const DeviceDescription& device) {
  if (conv.pass != Pass::kWeightGradient) return Decline("it computes only weight gradients");
  return SupportsCpu(conv, device);
}

int64_t SplitWords(const LoweredConv& conv, const Tiling& tiling) {
  return tiling.work.reduction_splits > 1 ? tiling.work.reduction_splits * PartialWords(conv) : 0;
}

Footprint Measure(const LoweredConv& conv, const Tiling& tiling) {
  return {FootprintOf(tiling, Scratch(conv, tiling).Words(), SplitWords(conv, tiling), 0)
              .workspace_bytes};
}

// Never from the thread count, which must not change the order of a sum.
int64_t ChooseSplits(const LoweredConv& conv, const Tiling& tiling) {
  constexpr int64_t kEnoughItems = 32;
  constexpr int64_t kLongestRunningSum = 512;
  const int64_t tiles = CountPixelTiles(conv, tiling.work);
  const int64_t items = conv.groups * CeilDiv(conv.out_channels, kItemChannels) *
                        CeilDiv(conv.in_channels, tiling.staged.channels);
  const int64_t wanted = std::max(std::min(CeilDiv(kEnoughItems, items), tiles / 8),
                                  CeilDiv(tiles, kLongestRunningSum));
  const int64_t affordable = kScratchBudget / 2 / (4 * PartialWords(conv));
  return std::clamp<int64_t>(std::min(wanted, affordable), 1, kMaxTilingValue);
}

void AddCandidate(const TilerQuery& query, Tiling tiling, SumOrder& order) {
  const LoweredConv& conv = query.conv;
  const DeviceDescription::Cpu& cpu = query.device.cpu();
  const int64_t columns = tiling.registers.columns;
  const int64_t vectors = columns / cpu.lanes();
  tiling.registers.rows = MostRows(vectors, cpu.vector_registers());
  tiling.work.channels =
      columns * EvenPart(CeilDiv(conv.out_channels, columns), CeilDiv(kItemChannels, columns));

  const int64_t chunks = CeilDiv(conv.in_channels, tiling.staged.channels);
  const int64_t items = conv.groups * chunks * CeilDiv(conv.out_channels, tiling.work.channels);
  const int64_t tiles = CountPixelTiles(conv, tiling.work);
  tiling.work.reduction_splits = ChooseSplits(conv, tiling);

  const int64_t side = std::min(conv.in_channels, kBlock);
  const double rows = Real(EvenPart(side, tiling.registers.rows));
  const double pixels = Real(conv.batch * Volume(conv.OutSize()));
  const double slabs = Real(Slabs(conv, tiling.staged.taps).Count(conv.PhaseAt(0)));
  const double cycles =
      Real(Panels(conv, tiling)) * pixels *
          (Real(Volume(conv.Kernel()) * conv.in_channels) / rows * TermCycles(rows, Real(vectors)) +
           slabs * Real(chunks) * CopyCycles(conv.result, columns, conv.dtype)) +
      Real(items * tiles) * slabs * Real(Scratch(conv, tiling).slab_stride / kBlock) *
          CopyCycles(conv.source, kBlock, conv.dtype);
  order.Add(tiling, {cycles, items * tiling.work.reduction_splits, Scratch(conv, tiling).Words(),
                     SplitWords(conv, tiling)});
}

// Candidates differ only in their columns, so all of them sum in one order.
std::vector<Candidate> Enumerate(const TilerQuery& query) {
  const LoweredConv& conv = query.conv;
  const int64_t lanes = query.device.cpu().lanes();
  Tiling tiling{.staged = {.taps = ChooseTaps(conv)}};
  const int64_t room = Volume(tiling.staged.taps) > 9 ? 2 * kBlock : 4 * kBlock;
  tiling.staged.channels =
      std::min(conv.in_channels, RoundUp(EvenPart(conv.in_channels, room), kBlock));
  ChoosePixels(conv, 256, 8, tiling);
  std::vector<Candidate> candidates;
  SumOrder order(query, candidates);
  for (int64_t vectors = 1; vectors <= kMaxVectors; ++vectors) {
    tiling.registers.columns = vectors * lanes;
    if (tiling.registers.columns >= conv.out_channels + lanes) break;
    AddCandidate(query, tiling, order);
  }
  order.Finish();
  return candidates;
}

}  // namespace

const Tiler kWeightGradientTiler = {kFields,          Supports, Enumerate,
                                    ValidateBlocking, Measure,  nullptr};

}  // namespace haloconv::cpu
