#include <algorithm>

#include "platform/status.h"
#include "tiling/cpu/blocking.h"
#include "tiling/cpu/tilers.h"

namespace haloconv::cpu {
namespace {

constexpr TilingField kFields[] = {
    {"work.batch"},     {"work.pixels"},       {"work.channels"},          {"work.workers"},
    {"registers.rows"}, {"registers.columns"}, {"staged.channels"},        {"staged.taps"},
    {"staged.slabs"},   {"merged_groups"},     {"resident_weights", true},
};

absl::Status Supports(const LoweredConv& conv, const DeviceDescription& device) {
  if (conv.pass == Pass::kWeightGradient) return Decline("it does not compute weight gradients");
  return SupportsCpu(conv, device);
}

absl::Status Validate(const LoweredConv& conv, const DeviceDescription& device,
                      const Tiling& tiling) {
  if (tiling.staged.slabs > kMaxStagedSlabs) {
    return Invalid("staged.slabs must be at most ", kMaxStagedSlabs);
  }
  return ValidateBlocking(conv, device, tiling);
}

Footprint Measure(const LoweredConv& conv, const Tiling& tiling) {
  const int64_t scratch = 4 * Scratch(conv, tiling).Words() * tiling.work.workers + kAlignmentSlack;
  const int64_t packed = 4 * Panels(conv, tiling) * PanelWords(conv, tiling);
  return {scratch + (tiling.resident_weights ? packed : 0), scratch, packed};
}

std::string Packing(const Tiling& tiling) {
  const Tiling::Staged& staged = tiling.staged;
  return absl::StrCat("cpu panels ", tiling.registers.columns, "/", tiling.merged_groups, "/",
                      staged.channels, "/", staged.taps[0], "x", staged.taps[1], "x",
                      staged.taps[2]);
}

int64_t MostSlabs(const LoweredConv& conv, const Extent& taps) {
  return Slabs(conv, taps).Count(conv.PhaseAt(0));
}

// Depends only on the filter, so that neither the image, the batch nor the thread count changes the
// order of a sum or the packed layout.
Tiling::Staged ChooseStaged(const LoweredConv& conv) {
  constexpr int64_t kTermsPerStep = 640;
  constexpr int64_t kMostChannels = 256;
  Tiling::Staged staged{.taps = ChooseTaps(conv)};
  const int64_t taps = Volume(staged.taps);
  const int64_t slabs = std::clamp<int64_t>(MostSlabs(conv, staged.taps), 1, kMaxStagedSlabs);
  const int64_t room =
      std::clamp(RoundUp(kTermsPerStep / (taps * slabs), kBlock), kBlock, kMostChannels);
  staged.channels = std::min(conv.in_channels, RoundUp(EvenPart(conv.in_channels, room), kBlock));
  staged.slabs =
      EvenPart(slabs, std::max<int64_t>(1, 2 * kTermsPerStep / (taps * staged.channels)));
  return staged;
}

// The microkernels of one output row, per term.
double RowCycles(const LoweredConv& conv, const Tiling& tiling, double vectors) {
  const int64_t width = conv.axes[2].PhaseOutputs();
  const auto cycles = [&](int64_t pixels) {
    if (pixels == 0) return 0.0;
    const auto calls = static_cast<double>(CeilDiv(pixels, tiling.registers.rows));
    return calls *
           TermCycles(static_cast<double>(pixels) / calls, vectors, tiling.merged_groups > 1);
  };
  const int64_t whole_tiles = width / tiling.work.pixels[2];
  return static_cast<double>(whole_tiles) * cycles(tiling.work.pixels[2]) +
         cycles(width % tiling.work.pixels[2]);
}

double Estimate(const TilerQuery& query, Tiling& tiling) {
  constexpr double kCallCycles = 60;
  constexpr double kSlabCycles = 300;
  // Memory is slow to start on each row of a slab, and on each range of a pixel's channels.
  constexpr double kStagedRowCycles = 400;
  constexpr double kRangeCycles = 80;
  const LoweredConv& conv = query.conv;
  const DeviceDescription::Cpu& cpu = query.device.cpu();
  const auto real = [](int64_t value) { return static_cast<double>(value); };
  const bool merged = tiling.merged_groups > 1;
  const Scratch scratch(conv, tiling);
  const Extent outputs = conv.PhaseOutputs();
  const int64_t tiles = CountPixelTiles(conv, tiling.work);
  const int64_t items =
      tiles * OuterGroups(conv, tiling) * CeilDiv(Columns(conv, tiling), tiling.work.channels);
  const double panels = real(Panels(conv, tiling));
  const double rows = real(conv.batch * outputs[0] * outputs[1]);
  const double terms = real(Volume(conv.Kernel()) * conv.in_channels);
  const double slabs = real(MostSlabs(conv, tiling.staged.taps) * conv.Phases());
  const double chunks = real(CeilDiv(conv.in_channels, tiling.staged.channels));
  const double steps = std::max(slabs / real(tiling.staged.slabs), real(conv.Phases())) * chunks;

  double cycles = panels * rows *
                  (terms * RowCycles(conv, tiling, real(tiling.registers.columns / cpu.lanes())) +
                   steps * kCallCycles * real(CeilDiv(outputs[2], tiling.registers.rows)));
  cycles +=
      real(items) * slabs * chunks *
      (kSlabCycles + kStagedRowCycles * real(tiling.work.batch * scratch.box[0] * scratch.box[1]) +
       real(scratch.block_stride / kBlock) *
           CopyCycles(conv.source, merged ? tiling.work.channels : tiling.staged.channels,
                      conv.dtype));
  cycles += real(conv.batch * Volume(conv.OutSize())) *
            CopyCycles(conv.result, conv.groups * conv.out_channels, conv.dtype);

  if (conv.result.channel == 1) {
    cycles += kRangeCycles * real(conv.batch * Volume(conv.OutSize()) *
                                  (CeilDiv(Columns(conv, tiling), tiling.work.channels) - 1));
  }

  const double weights = panels * real(PanelWords(conv, tiling));
  const double packing = weights * (conv.weights.in_channel == 1 ? 0.5 : 1.5);
  const bool weights_stay_cached =
      4 * (weights + real(scratch.Words())) < 0.6 * real(cpu.l2_bytes());
  cycles += weights * 4 / (2 * kMemoryBytesPerCycle) * (weights_stay_cached ? 1 : 2 * real(tiles));
  if (!query.prepacked) {
    cycles += tiling.resident_weights ? packing + weights * 4 / kMemoryBytesPerCycle
                                      : packing * real(tiles);
  }
  const double cache_load = 4 * real(scratch.Words()) / real(cpu.l2_bytes());
  cycles *= 1 + 0.1 * std::clamp(cache_load - 0.5, 0.0, 3.0);
  return ShareOut(conv, query.device, cycles, items, tiling);
}

void AddCandidates(const TilerQuery& query, Tiling tiling, std::vector<Candidate>& candidates) {
  const LoweredConv& conv = query.conv;
  const int64_t columns = tiling.registers.columns;
  const int64_t blocks = CeilDiv(Columns(conv, tiling), columns);
  tiling.registers.rows =
      MostRows(columns / query.device.cpu().lanes(), query.device.cpu().vector_registers());
  int64_t last_pixels = 0;
  for (int64_t pixels : {48, 192, 448, 1024}) {
    ChoosePixels(conv, pixels, tiling.registers.rows, tiling);
    const int64_t chosen = tiling.work.batch * Volume(tiling.work.pixels);
    if (std::exchange(last_pixels, chosen) == chosen) continue;
    int64_t last_blocks = 0;
    for (int64_t channels : {64, 128, 512}) {
      const int64_t taken = EvenPart(blocks, CeilDiv(channels, columns));
      if (std::exchange(last_blocks, taken) == taken) continue;
      tiling.work.channels = taken * columns;
      for (bool resident : {true, false}) {
        if (query.prepacked && !resident) continue;
        tiling.resident_weights = resident;
        const double microseconds = Estimate(query, tiling);
        candidates.emplace_back(tiling, microseconds);
      }
    }
  }
}

std::vector<Candidate> Enumerate(const TilerQuery& query) {
  const LoweredConv& conv = query.conv;
  const int64_t lanes = query.device.cpu().lanes();
  std::vector<Candidate> candidates;
  candidates.reserve(96);
  Tiling tiling{.staged = ChooseStaged(conv)};
  if (IsDepthwise(conv)) {
    tiling.merged_groups = tiling.registers.columns = kBlock;
    AddCandidates(query, tiling, candidates);
    return candidates;
  }
  tiling.merged_groups = 1;
  for (int64_t vectors = 1; vectors <= kMaxVectors; ++vectors) {
    tiling.registers.columns = vectors * lanes;
    if (tiling.registers.columns >= conv.out_channels + lanes) break;
    AddCandidates(query, tiling, candidates);
  }
  return candidates;
}

}  // namespace

const Tiler kDirectTiler = {kFields, Supports, Enumerate, Validate, Measure, Packing};

}  // namespace haloconv::cpu
