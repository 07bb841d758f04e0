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
    {"merged_groups"},
};

constexpr int64_t kItemChannels = 64;

absl::Status Supports(const LoweredConv& conv, const DeviceDescription& device) {
  if (conv.pass != Pass::kWeightGradient) return Decline("it computes only weight gradients");
  return SupportsCpu(conv, device);
}

Footprint Measure(const LoweredConv& conv, const Tiling& tiling) {
  const int64_t splits = tiling.work.reduction_splits;
  const int64_t words = Scratch(conv, tiling).Words() * tiling.work.workers +
                        (splits > 1 ? splits * PartialWords(conv) : 0);
  return {4 * words + kAlignmentSlack};
}

// Never from the thread count, which must not change the order of a sum.
int64_t ChooseSplits(const LoweredConv& conv, const Tiling& tiling) {
  constexpr int64_t kEnoughItems = 32;
  constexpr int64_t kLongestRunningSum = 512;
  const int64_t tiles = CountPixelTiles(conv, tiling.work);
  const int64_t items = OuterGroups(conv, tiling) * CeilDiv(Columns(conv, tiling), kItemChannels) *
                        CeilDiv(conv.in_channels, tiling.staged.channels);
  const int64_t wanted = std::max(std::min(CeilDiv(kEnoughItems, items), tiles / 8),
                                  CeilDiv(tiles, kLongestRunningSum));
  const int64_t affordable = kScratchBudget / 2 / (4 * PartialWords(conv));
  return std::clamp<int64_t>(std::min(wanted, affordable), 1, kMaxTilingValue);
}

Candidate Complete(const TilerQuery& query, Tiling tiling) {
  const LoweredConv& conv = query.conv;
  const DeviceDescription::Cpu& cpu = query.device.cpu();
  const auto real = [](int64_t value) { return static_cast<double>(value); };
  const bool merged = tiling.merged_groups > 1;
  const int64_t columns = tiling.registers.columns;
  const int64_t vectors = columns / cpu.lanes();
  tiling.registers.rows = MostRows(vectors, cpu.vector_registers());
  tiling.work.channels =
      columns * EvenPart(CeilDiv(Columns(conv, tiling), columns), CeilDiv(kItemChannels, columns));

  const int64_t chunks = CeilDiv(conv.in_channels, tiling.staged.channels);
  const int64_t items =
      OuterGroups(conv, tiling) * chunks * CeilDiv(Columns(conv, tiling), tiling.work.channels);
  const int64_t tiles = CountPixelTiles(conv, tiling.work);
  tiling.work.reduction_splits = ChooseSplits(conv, tiling);

  const int64_t side = merged ? tiling.staged.taps[2] : std::min(conv.in_channels, kBlock);
  const double rows = real(EvenPart(side, tiling.registers.rows));
  const double pixels = real(conv.batch * Volume(conv.OutSize()));
  const double slabs = real(Slabs(conv, tiling.staged.taps).Count(conv.PhaseAt(0)));
  const double cycles = real(Panels(conv, tiling)) * pixels *
                            (real(Volume(conv.Kernel()) * conv.in_channels) / rows *
                                 TermCycles(rows, real(vectors), merged) +
                             slabs * real(chunks) * CopyCycles(conv.result, columns, conv.dtype)) +
                        real(items * tiles) * slabs *
                            real(Scratch(conv, tiling).slab_stride / kBlock) *
                            CopyCycles(conv.source, kBlock, conv.dtype);
  ShareOut(conv, query.device, cycles, items * tiling.work.reduction_splits, tiling);
  return {tiling, cycles / kCyclesPerMicrosecond / real(tiling.work.workers)};
}

// Candidates differ only in their columns, so all of them sum in one order.
std::vector<Candidate> Enumerate(const TilerQuery& query) {
  const LoweredConv& conv = query.conv;
  const int64_t lanes = query.device.cpu().lanes();
  Tiling tiling{.staged = {.taps = ChooseTaps(conv)}, .merged_groups = 1};
  const int64_t room = Volume(tiling.staged.taps) > 9 ? 2 * kBlock : 4 * kBlock;
  tiling.staged.channels =
      std::min(conv.in_channels, RoundUp(EvenPart(conv.in_channels, room), kBlock));
  ChoosePixels(conv, 256, 8, tiling);
  if (IsDepthwise(conv)) {
    tiling.merged_groups = tiling.registers.columns = kBlock;
    return {Complete(query, tiling)};
  }
  std::vector<Candidate> candidates;
  for (int64_t vectors = 1; vectors <= kMaxVectors; ++vectors) {
    tiling.registers.columns = vectors * lanes;
    if (tiling.registers.columns >= conv.out_channels + lanes) break;
    candidates.push_back(Complete(query, tiling));
  }
  return candidates;
}

}  // namespace

const Tiler kWeightGradientTiler = {kFields,          Supports, Enumerate,
                                    ValidateBlocking, Measure,  nullptr};

}  // namespace haloconv::cpu
