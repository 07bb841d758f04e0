#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "platform/status.h"
#include "tiling/cpu/tilers.h"
#include "tiling/cpu/winograd_rules.h"

namespace haloconv::cpu {
namespace {

constexpr TilingField kFields[] = {
    {"work.batch"},      {"work.pixels"},    {"work.channels"},
    {"work.workers"},    {"registers.rows"}, {"registers.columns"},
    {"staged.channels"}, {"staged.taps"},    {"resident_weights", true},
    {"transform_tile"},
};

// A tile's rounding errors reach all of its results, so each must have a sum of its own to match.
bool HasEmptySums(const LoweredAxis& axis) {
  for (int64_t index = 0; index < axis.out_stride; ++index) {
    const AxisPhase phase = axis.Phase(index);
    if (phase.taps == 0 || phase.in_offset + (phase.taps - 1) * axis.tap_distance < 0 ||
        phase.in_offset + (phase.outputs - 1) * axis.in_stride >= axis.in_size ||
        (phase.taps > 1 && axis.tap_distance > axis.in_size)) {
      return true;
    }
  }
  return false;
}

absl::Status Supports(const LoweredConv& conv, const DeviceDescription& device) {
  if (conv.pass == Pass::kWeightGradient) return Decline("it does not compute weight gradients");
  if (IsByte(conv.dtype)) return Decline("its sums are not exact");
  if (conv.in_channels < kBlock) return Decline("it needs 16 or more channels in a group's source");
  // One small value, repeated, would leave a result far smaller than its neighbours' errors.
  if (conv.source.channel == 0 || conv.weights.in_channel == 0) {
    return Decline("it needs channels that differ, and these are broadcast");
  }
  if (Volume(Slabs::AllTaps(conv)) == 1) return Decline("neighbouring results share no input");
  if (std::ranges::any_of(conv.axes, HasEmptySums)) {
    return Decline("some results would be sums of nothing but padding");
  }
  return SupportsCpu(conv, device);
}

bool SumsAccurately(const LoweredConv& conv, const Tiling& tiling) {
  const Tiling::Staged& staged = tiling.staged;
  return IsAccurate(
      conv, tiling, Real(staged.channels),
      Real(MostSlabs(conv, staged.taps)) * Real(CeilDiv(conv.in_channels, staged.channels)));
}

// In floating point, because this bound is what keeps the exact sizes from overflowing.
bool FitsInMemory(const LoweredConv& conv, const Tiling& tiling) {
  const double tiles =
      Real(tiling.work.batch * Volume(tiling.work.pixels)) / Real(Volume(tiling.transform_tile));
  const double terms = Real(MostSlabs(conv, tiling.staged.taps)) *
                       Real(CeilDiv(conv.in_channels, tiling.staged.channels) *
                            RoundUp(tiling.staged.channels, kBlock));
  return Real(Volume(PointsOf(tiling))) * tiles * terms <= 1 << 28;
}

absl::Status Validate(const LoweredConv& conv, const DeviceDescription& device,
                      const Tiling& tiling) {
  HALOCONV_RETURN_IF_ERROR(ValidateTransforms(conv, tiling));
  if (!SumsAccurately(conv, tiling)) {
    return Invalid("transform_tile and staged.channels together must keep the accuracy contract");
  }
  if (!FitsInMemory(conv, tiling)) return Invalid("the transformed tiles must take at most 1 GiB");
  return ValidateRegisters(device, tiling);
}

Footprint Measure(const LoweredConv& conv, const Tiling& tiling) {
  const int64_t transformed = WinogradWords(conv, tiling);
  return FootprintOf(tiling, WinogradScratch(conv, tiling).words,
                     tiling.resident_weights ? transformed : 0, transformed + WeightWords(conv));
}

std::string Packing(const Tiling& tiling) {
  std::string name = absl::StrCat("cpu winograd ", tiling.registers.columns);
  for (int i = 0; i < kAxes; ++i) {
    absl::StrAppend(&name, " F(", tiling.transform_tile[i], ",", tiling.staged.taps[i], ")");
  }
  return name;
}

Effort Estimate(const TilerQuery& query, const Transformed& problem, const Tiling& tiling) {
  constexpr double kCallCycles = 60;
  constexpr double kItemCycles = 600;
  const LoweredConv& conv = query.conv;
  const double lanes = query.device.cpu().lanes();
  const WinogradScratch scratch(conv, tiling);
  const int64_t boxes = problem.CountBoxes(tiling);
  const int64_t ranges = CeilDiv(conv.out_channels, tiling.work.channels);
  const double blocks = Real(CeilDiv(conv.out_channels, tiling.registers.columns));
  const double vectors = Real(tiling.registers.columns) / lanes;
  const double rounds = Real(boxes) * Real(conv.groups * conv.Phases());
  const double calls = Real(CeilDiv(scratch.tiles, tiling.registers.rows));
  const double chunks = std::ceil(problem.terms / Real(tiling.staged.channels));

  const double term =
      TermCycles(query, problem.all_tiles / rounds / calls, tiling.registers.columns);
  const double products =
      rounds * problem.points * calls * (problem.terms * term + blocks * chunks * kCallCycles);
  const double per_vector = problem.TransformCycles();
  const double spread = problem.all_tiles * Real(ranges) * problem.terms / lanes * per_vector;
  const double gathered =
      problem.all_tiles * std::ceil(Real(conv.out_channels) / lanes) * per_vector * 0.8;

  const int64_t packed = WinogradWords(conv, tiling);
  const double weights = 4 * Real(packed);
  const double item_bytes = 4 * Real(scratch.sums + scratch.transformed + scratch.panel);
  const double inputs = 4 * problem.all_tiles * problem.points * problem.terms;
  const double sums = 4 * problem.all_tiles * problem.points * Real(conv.out_channels);
  const double weights_held = tiling.resident_weights ? weights : 0;
  // Weights that stream past push the rest out of the cache.
  const double held =
      item_bytes + std::min(weights_held, 4 * problem.points * problem.terms * vectors * lanes);
  double cycles =
      Overlap(products,
              StreamCycles(query.device, weights * Real(boxes), item_bytes + weights_held) +
                  StreamCycles(query.device, inputs * blocks, held)) +
      spread + gathered + StreamCycles(query.device, inputs * Real(ranges) + sums, held) +
      rounds * Real(ranges) * kItemCycles;

  const int64_t lattices = LatticesOf(conv, tiling)[2];
  const double staged =
      rounds * Real(ranges * tiling.work.batch * Volume(scratch.box) * scratch.slabs);
  cycles +=
      staged *
      CopyCycles(conv.source, conv.in_channels, conv.dtype, lattices * conv.axes[2].in_stride) *
      (HoldsVectors(conv, conv.source) && Volume(Strided(conv, {1, 1, 1})) == 1 ? 0.3 : 1);
  cycles += Real(conv.batch * Volume(conv.OutSize())) *
            CopyCycles(conv.result, conv.groups * conv.out_channels, conv.dtype,
                       lattices * conv.axes[2].out_stride);
  if (!query.prepacked) {
    const double packing = Real(packed) / lanes / problem.points * per_vector +
                           Real(WeightWords(conv)) * kPackingCycles;
    cycles +=
        tiling.resident_weights
            ? packing + StreamCycles(query.device, 2 * weights, weights)
            : packing * Real(boxes) + StreamCycles(query.device, weights * Real(boxes), item_bytes);
  }
  return {cycles, boxes * conv.groups * ranges, scratch.words,
          tiling.resident_weights && !query.prepacked ? packed : 0};
}

// Returns the fewest cycles.
double AddCandidates(const TilerQuery& query, const Transformed& problem,
                     std::vector<Candidate>& candidates) {
  const LoweredConv& conv = query.conv;
  const DeviceDescription::Cpu& cpu = query.device.cpu();
  SumOrder order(query, candidates);
  Tiling tiling = problem.tiling;
  // Shorter running sums make up for a transform that magnifies their errors.
  const int64_t chunk = ErrorGain(conv, tiling) > 5 ? 32 : 64;
  tiling.staged.channels =
      std::min(conv.in_channels, RoundUp(EvenPart(conv.in_channels, chunk), kBlock));
  if (!SumsAccurately(conv, tiling)) return order.Finish();
  const int64_t all_vectors = CeilDiv(conv.out_channels, cpu.lanes());
  for (int64_t vectors = std::min<int64_t>(all_vectors, 2);
       vectors <= std::min<int64_t>(all_vectors, kMaxVectors); ++vectors) {
    const int64_t blocks = CeilDiv(all_vectors, vectors);
    tiling.registers.columns = vectors * cpu.lanes();
    tiling.registers.rows = MostRows(vectors, cpu.vector_registers());
    int64_t last_tiles = 0;
    for (int64_t tiles : {12, 18, 28, 42, 66, 128}) {
      problem.ChooseTiles(tiles, tiling);
      const int64_t chosen = tiling.work.batch * Volume(tiling.work.pixels);
      if (std::exchange(last_tiles, chosen) == chosen || !FitsInMemory(conv, tiling)) continue;
      // Each range of columns transforms the input again, so they are cut only for want of tiles.
      const bool few_tiles = problem.all_tiles < Real(8 * tiles * cpu.threads());
      int64_t last_blocks = 0;
      for (int64_t ranges = 1; ranges <= (few_tiles ? 2 * int64_t{cpu.threads()} : 1);
           ranges *= 2) {
        const int64_t taken = EvenPart(
            blocks, std::min(CeilDiv(blocks, ranges), kMaxTilingValue / tiling.registers.columns));
        if (std::exchange(last_blocks, taken) == taken) break;
        tiling.work.channels = taken * tiling.registers.columns;
        for (bool resident : {true, false}) {
          if (query.prepacked && !resident) continue;
          tiling.resident_weights = resident;
          order.Add(tiling, Estimate(query, problem, tiling), ranges == 1);
        }
      }
    }
  }
  return order.Finish();
}

std::vector<Candidate> Enumerate(const TilerQuery& query) {
  return EnumerateTransforms(query, std::bind_front(AddCandidates, std::cref(query)));
}

}  // namespace

const Tiler kWinogradTiler = {kFields, Supports, Enumerate,    Validate,
                              Measure, Packing,  TransformGrid};

}  // namespace haloconv::cpu
