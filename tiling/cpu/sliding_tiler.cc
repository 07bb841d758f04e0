#include <algorithm>
#include <cmath>
#include <utility>

#include "platform/status.h"
#include "tiling/cpu/blocking.h"
#include "tiling/cpu/sliding_geometry.h"
#include "tiling/cpu/tilers.h"

namespace haloconv::cpu {
namespace {

// The weight gradient has the last and not the first.
constexpr TilingField kFields[] = {
    {"registers.pixel_order", true},
    {"work.batch"},
    {"work.pixels"},
    {"work.channels"},
    {"work.workers"},
    {"registers.rows"},
    {"registers.columns"},
    {"staged.channels"},
    {"staged.taps"},
    {"work.reduction_splits"},
};

bool FitsSideBySide(const LoweredConv& conv, int64_t lanes) {
  return conv.in_channels == conv.out_channels && lanes % conv.in_channels == 0;
}

bool IsThin(const LoweredConv& conv, int64_t lanes) {
  return conv.out_channels < lanes && conv.in_channels > conv.out_channels;
}

template <bool kGradient>
absl::Status Supports(const LoweredConv& conv, const DeviceDescription& device) {
  if ((conv.pass == Pass::kWeightGradient) != kGradient) {
    return Decline(kGradient ? "it computes only weight gradients"
                             : "it does not compute weight gradients");
  }
  HALOCONV_RETURN_IF_ERROR(SupportsCpu(conv, device));
  const int64_t lanes = device.cpu().lanes();
  if (!FitsSideBySide(conv, lanes) && !IsThin(conv, lanes)) {
    return Decline(
        "it takes square groups that divide a vector, and layers that narrow to less "
        "than a vector of channels");
  }
  if (SumsInSteps(conv) && RowsInAStep(conv, kMaxStripTaps) == 0) {
    return Decline("its sums of bytes are exact only up to ", MostExactTerms(conv),
                   " terms in a row of taps");
  }
  if (conv.fusion.weight_zero_points) return Decline("it takes one zero point for all weights");
  const int64_t repeats = IsThin(conv, lanes) ? CeilDiv(conv.in_channels, lanes) : conv.in_channels;
  if (MostTaps(conv) * repeats > kMostTerms) {
    return Decline("it sums at most ", kMostTerms, " terms in a lane");
  }
  if (Volume(conv.Kernel()) * repeats * lanes > int64_t{1} << 30) {
    return Decline("its offsets into a column's weights have 32 bits");
  }
  return absl::OkStatus();
}

// In floating point, because this bound is what keeps the exact sizes from overflowing.
double BoxBytes(const LoweredConv& conv, const Extent& pixels, const SlidingGeometry& geometry) {
  const Extent box = SlidingGeometry::Box(conv, pixels);
  return 4 * Real(box[0]) * Real(box[1]) * Real(box[2]) * Real(geometry.source_pitch);
}

// Dilation interleaves the strips of a row.
double StripsIn(const LoweredConv& conv, const Tiling& tiling, int64_t width) {
  const int64_t lattices = std::min(width, Slabs(conv, tiling.staged.taps).pitch()[2]);
  return width == 0 ? 0 : Real(lattices * CeilDiv(width, lattices * tiling.registers.rows));
}

// Those that a weight gradient adds to one running sum, at most.
double StripsInASplit(const LoweredConv& conv, const Tiling& tiling, int64_t splits) {
  const Tiling::Work& work = tiling.work;
  return Real(CeilDiv(CountPixelTiles(conv, work), splits)) *
         Real(work.batch * work.pixels[0] * work.pixels[1]) *
         StripsIn(conv, tiling, work.pixels[2]);
}

absl::Status Validate(const LoweredConv& conv, const DeviceDescription& device,
                      const Tiling& tiling) {
  const int64_t lanes = device.cpu().lanes();
  const int64_t columns = IsThin(conv, lanes) ? 1 : lanes;
  if (tiling.registers.columns != columns) {
    return Invalid("registers.columns must be ", columns, " for these channel counts");
  }
  if (tiling.staged.channels != lanes) return Invalid("staged.channels must be ", lanes);
  if (const int most =
          LongestStrip(device.cpu().vector_registers()) / (tiling.registers.patches ? 2 : 1);
      tiling.registers.rows > most) {
    return Invalid("registers.rows must be at most ", most);
  }
  if (tiling.registers.patches && columns > 1 && conv.in_channels > 1) {
    return Invalid("registers.pixel_order must be RUNS for groups that share a vector");
  }
  if (tiling.work.channels % columns != 0) {
    return Invalid("work.channels must be a multiple of registers.columns");
  }
  const Extent& taps = tiling.staged.taps;
  if (taps[0] != 1 || taps[1] != 1 || taps[2] > kMaxStripTaps) {
    return Invalid("staged.taps must be a single row of at most ", kMaxStripTaps);
  }
  const SlidingGeometry geometry(conv, tiling);
  if (!geometry.source_in_place && BoxBytes(conv, tiling.work.pixels, geometry) > 1 << 30) {
    return Invalid("the staged source must take at most 1 GiB");
  }
  if (conv.pass == Pass::kWeightGradient &&
      StripsInASplit(conv, tiling, tiling.work.reduction_splits) > kMostTerms) {
    return Invalid("work.reduction_splits must leave at most ", kMostTerms, " strips in a sum");
  }
  return absl::OkStatus();
}

Footprint Measure(const LoweredConv& conv, const Tiling& tiling) {
  const SlidingGeometry geometry(conv, tiling);
  const int64_t scratch = SlidingScratch(conv, tiling, geometry).Words();
  const int64_t packed = geometry.PackedWords();
  if (conv.pass != Pass::kWeightGradient) return FootprintOf(tiling, scratch, packed, packed);
  return {FootprintOf(tiling, scratch, packed * tiling.work.reduction_splits, 0).workspace_bytes};
}

std::string Packing(const Tiling& tiling) {
  return absl::StrCat("cpu strips ", tiling.registers.columns, "/", tiling.staged.channels, "/",
                      tiling.staged.taps[2]);
}

// Sets the depth and height, so that what is read again stays in the L2 cache.
void ChooseRows(const TilerQuery& query, const SlidingGeometry& geometry, Tiling& tiling) {
  constexpr int64_t kMostRows = 64;
  const LoweredConv& conv = query.conv;
  const Extent outputs = conv.PhaseOutputs();
  const double budget = 0.4 * Real(query.device.cpu().l2_bytes());
  Extent& tile = tiling.work.pixels;
  for (int i = 0; i < 2; ++i) tile[i] = EvenPart(outputs[i], kMostRows / (2 - i));
  if (geometry.source_in_place) {
    // Only the planes of one depth are in use at once.
    while (conv.axes[0].kernel > 1 && tile[1] > 4 &&
           BoxBytes(conv, {1, tile[1], tile[2]}, geometry) > budget) {
      tile[1] = EvenPart(outputs[1], CeilDiv(tile[1], 2));
    }
  } else {
    while (tile[0] * tile[1] > 4 && BoxBytes(conv, tile, geometry) > budget) {
      const int i = tile[0] >= tile[1] ? 0 : 1;
      tile[i] = EvenPart(outputs[i], CeilDiv(tile[i], 2));
    }
  }
  // Enough work in an item to be worth taking.
  constexpr int64_t kLeastResults = 1 << 13;
  tiling.work.batch = EvenPart(
      conv.batch,
      std::clamp<int64_t>(kLeastResults / (Volume(tile) * tiling.work.channels), 1, kMostRows));
}

// Never from the thread count, which must not change the order of a sum.
int64_t ChooseSplits(const LoweredConv& conv, const Tiling& tiling, int64_t items) {
  constexpr int64_t kEnoughItems = 16;
  const int64_t tiles = CountPixelTiles(conv, tiling.work);
  const auto tiles_in_a_sum = std::max<int64_t>(
      1, static_cast<int64_t>(Real(kMostTerms) / 2 / StripsInASplit(conv, tiling, tiles)));
  return std::min({std::max(CeilDiv(kEnoughItems, items), CeilDiv(tiles, tiles_in_a_sum)), tiles,
                   kMaxTilingValue});
}

Effort Estimate(const TilerQuery& query, const SlidingGeometry& geometry, const Tiling& tiling) {
  constexpr double kStripCycles = 30;
  constexpr double kRowCycles = 60;
  constexpr double kItemCycles = 500;
  const LoweredConv& conv = query.conv;
  const Tiling::Work& work = tiling.work;
  const bool gradient = conv.pass == Pass::kWeightGradient;
  const Extent outputs = conv.PhaseOutputs();
  const double rows =
      Real(conv.batch * outputs[0]) * Real(conv.Phases()) *
      Real(outputs[1] / work.pixels[1] * RoundUp(work.pixels[1], geometry.strip_rows) +
           RoundUp(outputs[1] % work.pixels[1], geometry.strip_rows));
  const int64_t whole_tiles = outputs[2] / work.pixels[2];
  const double strips = rows * (Real(whole_tiles) * StripsIn(conv, tiling, work.pixels[2]) +
                                StripsIn(conv, tiling, outputs[2] % work.pixels[2]));
  const double strip = rows * Real(outputs[2]) / strips + 1;
  const double tap_rows = Real(MostSlabs(conv, tiling.staged.taps));
  const double taps = Real(Volume(conv.Kernel())) / Real(conv.Phases());
  const double ranges = Real(geometry.groups * geometry.ranges);
  const double tiles = Real(CountPixelTiles(conv, work));
  const double items = tiles * ranges * Real(conv.Phases());
  const double steps =
      SumsInSteps(conv) ? std::ceil(tap_rows / Real(RowsInAStep(conv, tiling.staged.taps[2]))) : 1;

  const double arithmetic =
      strips * Real(geometry.groups * geometry.columns) *
      (steps * (kStripCycles + strip * (geometry.across_lanes ? 4 : 1)) +
       Real(geometry.repeats) * strip * (taps / 2 + tap_rows * (gradient ? 0.8 : 0.15)));
  const Extent box = SlidingGeometry::Box(conv, work.pixels);
  const double staging =
      items * Real(work.batch) * Real(Volume(box)) *
      CopyCycles(conv.source, geometry.across_lanes ? conv.in_channels : work.channels, conv.dtype);
  const double storing = Real(conv.batch * Volume(conv.OutSize())) *
                         CopyCycles(conv.result, conv.groups * conv.out_channels, conv.dtype);
  // Memory is slow to start on each run of bytes.
  const double runs = items * Real(work.batch) * Real(box[0]) * Real(box[1]) *
                      (geometry.ranges > 1 && conv.source.channel == 1 ? 1 + Real(box[2]) / 8 : 1);
  double cycles = (geometry.source_in_place ? Overlap(arithmetic, staging + storing)
                                            : arithmetic + staging + storing) +
                  runs * kRowCycles + items * (kItemCycles + 20 * tap_rows);
  const int64_t packed = geometry.PackedWords();
  if (!query.prepacked) cycles += 3 * kPackingCycles * Real(packed);
  return {cycles,
          geometry.groups * geometry.ranges *
              (gradient ? work.reduction_splits : CountPixelTiles(conv, work)),
          SlidingScratch(conv, tiling, geometry).Words(),
          gradient          ? packed * work.reduction_splits
          : query.prepacked ? 0
                            : packed};
}

// Whether two rows of results share inputs, and both of their rows of taps fit in registers.
bool SuitsTwoRows(const TilerQuery& query) {
  const LoweredConv& conv = query.conv;
  const Extent taps = Slabs::AllTaps(conv);
  const int64_t registers = query.device.cpu().vector_registers();
  const int64_t width = conv.axes[2].PhaseOutputs();
  // A row that fills most of one long strip would need two short ones.
  if (width > LongestStrip(registers) / 2 && width <= LongestStrip(registers)) return false;
  return conv.in_channels == 1 && conv.axes[1].PhaseOutputs() > 1 && taps[1] > 1 &&
         Slabs(conv, taps).pitch()[1] == 1 &&
         LongestStrip(registers) + 2 * EvenPart(taps[2], kMaxStripTaps) < registers;
}

std::vector<Candidate> Enumerate(const TilerQuery& query) {
  const LoweredConv& conv = query.conv;
  const int64_t lanes = query.device.cpu().lanes();
  const bool thin = IsThin(conv, lanes);
  const bool gradient = conv.pass == Pass::kWeightGradient;
  const int64_t width = conv.axes[2].PhaseOutputs();
  // Short strips go through memory more evenly, which counts where each input serves few taps.
  const bool light = !thin && conv.in_channels == 1 &&
                     Volume(conv.Kernel()) <= 4 * conv.Phases() * Volume(Strided(conv, {1, 1, 1}));
  Tiling tiling{.work = {.channels = lanes},
                .registers = {.columns = thin ? 1 : lanes},
                .staged = {lanes, {1, 1, EvenPart(Slabs::AllTaps(conv)[2], kMaxStripTaps)}}};
  const bool two_rows =
      !gradient && !SlidingGeometry(conv, tiling).lists_taps && SuitsTwoRows(query);
  const int64_t longest = std::min(
      light ? 8 : 16, LongestStrip(query.device.cpu().vector_registers()) / (two_rows ? 2 : 1));
  tiling.registers.rows = EvenPart(width, longest);
  tiling.registers.patches = two_rows;
  const int64_t columns =
      thin ? conv.out_channels : std::max<int64_t>(1, conv.groups * conv.out_channels / lanes);
  std::vector<Candidate> candidates;
  SumOrder order(query, candidates);
  const auto add = [&] {
    const SlidingGeometry geometry(conv, tiling);
    ChooseRows(query, geometry, tiling);
    if (gradient) {
      tiling.work.reduction_splits = ChooseSplits(conv, tiling, geometry.groups * geometry.ranges);
    }
    // Smaller items share out better, and only a weight gradient's sums depend on them.
    for (int halvings = 0; halvings < (gradient ? 1 : 3); ++halvings) {
      tiling.work.pixels[1] = RoundUp(tiling.work.pixels[1], geometry.strip_rows);
      if (!Validate(conv, query.device, tiling).ok()) return;
      const Effort effort = Estimate(query, geometry, tiling);
      if (!gradient) order.Add(tiling, effort);
      if (gradient) {
        SumOrder own(query, candidates);
        own.Add(tiling, effort);
        own.Finish();
      }
      Extent& tile = tiling.work.pixels;
      const int i = tile[0] >= tile[1] ? 0 : 1;
      if (tile[i] <= geometry.strip_rows) return;
      tile[i] = CeilDiv(tile[i], 2);
    }
  };
  int64_t last_columns = 0;
  // Wider items would push their own prefetched strips out of the cache.
  for (int64_t channels : {16, 64, 256, 768}) {
    const int64_t taken = thin ? columns : EvenPart(columns, channels / lanes);
    if (std::exchange(last_columns, taken) == taken) continue;
    tiling.work.channels = taken * tiling.registers.columns;
    int64_t last_width = 0;
    for (int64_t most : {16, 64, 256, 1024}) {
      tiling.work.pixels[2] =
          std::min(width, RoundUp(EvenPart(width, most), tiling.registers.rows));
      if (std::exchange(last_width, tiling.work.pixels[2]) != tiling.work.pixels[2]) add();
    }
  }
  order.Finish();
  return candidates;
}

}  // namespace

const Tiler kSlidingTiler = {
    {kFields, std::size(kFields) - 1}, Supports<false>, Enumerate, Validate, Measure, Packing};
const Tiler kSlidingWeightGradientTiler = {
    {kFields + 1, std::size(kFields) - 1}, Supports<true>, Enumerate, Validate, Measure, nullptr};

}  // namespace haloconv::cpu
