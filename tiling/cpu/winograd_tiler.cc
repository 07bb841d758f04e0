#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "platform/status.h"
#include "tiling/cpu/blocking.h"
#include "tiling/cpu/tilers.h"
#include "tiling/cpu/winograd_geometry.h"

namespace haloconv::cpu {
namespace {

constexpr TilingField kFields[] = {
    {"work.batch"},      {"work.pixels"},    {"work.channels"},
    {"work.workers"},    {"registers.rows"}, {"registers.columns"},
    {"staged.channels"}, {"staged.taps"},    {"resident_weights", true},
    {"transform_tile"},
};

constexpr AxisMethod kDirectly = {1, 1, 1};
constexpr int64_t kChunk = 64;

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

// The standard deviation at a tile's worst result, relative to the root of its terms' squares. Each
// addition along the way to a point's sum adds as much variance, and the transforms 32 times that.
bool IsAccurate(const LoweredConv& conv, const Tiling::Staged& staged, double error_gain) {
  constexpr double kErrorOfOneAddition = 1.8e-8;
  // A fifth of the bound on a single result.
  constexpr double kMostError = 2e-6;
  const double chunks =
      Real(MostSlabs(conv, staged.taps)) * Real(CeilDiv(conv.in_channels, staged.channels));
  return error_gain * kErrorOfOneAddition * std::sqrt(Real(staged.channels) + chunks + 32) <=
         kMostError;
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
  double error_gain = 1;
  for (int i = 0; i < kAxes; ++i) {
    const std::pair wanted(tiling.transform_tile[i], tiling.staged.taps[i]);
    if (wanted.first == 1 && wanted.second == 1) continue;
    const auto* method = std::ranges::find(kAxisMethods, wanted, [](const AxisMethod& method) {
      return std::pair(method.outputs, method.taps);
    });
    if (method == kAxisMethods.end()) {
      return Invalid(
          "along each axis, transform_tile and staged.taps must both be 1, or both be 2 "
          "or more and add up to 5 or 7");
    }
    if (tiling.work.pixels[i] % method->outputs != 0) {
      return Invalid("work.pixels must be a multiple of transform_tile");
    }
    if (Slabs::AllTaps(conv)[i] == 1) {
      return Invalid("transform_tile must be 1 along an axis whose results share no input");
    }
    error_gain *= method->error_gain;
  }
  if (Volume(tiling.transform_tile) == 1) return Invalid("transform_tile must exceed 1 somewhere");
  if (!IsAccurate(conv, tiling.staged, error_gain)) {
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

Extent Grid(const LoweredConv& conv, const Tiling& tiling) {
  Extent grid = LatticesOf(conv, tiling);
  for (int i = 0; i < kAxes; ++i) grid[i] *= tiling.transform_tile[i] * conv.axes[i].out_stride;
  return grid;
}

// The problem as one choice of transforms sees it.
struct Transformed {
  Transformed(const LoweredConv& conv, const Tiling& transforms) : tiling(transforms) {
    const Extent lattices = LatticesOf(conv, tiling);
    const Slabs slabs(conv, tiling.staged.taps);
    images = conv.batch * Volume(lattices);
    for (int i = 0; i < kAxes; ++i) {
      tiles[i] = CeilDiv(conv.axes[i].PhaseOutputs(), lattices[i] * tiling.transform_tile[i]);
      passes += tiling.transform_tile[i] > 1 ? 1 : 0;
    }
    points = Real(Volume(PointsOf(tiling)));
    terms = Real(MostSlabs(conv, tiling.staged.taps) * conv.in_channels);
    all_tiles = Real(images * Volume(tiles)) * Real(conv.Phases() * conv.groups);
  }

  double MultiplyAdds(const LoweredConv& conv) const {
    return all_tiles * points * terms * Real(conv.out_channels);
  }

  Tiling tiling;
  int64_t images = 0;
  // Of an image.
  Extent tiles = {};
  double passes = 0;
  double points = 0;
  double terms = 0;
  double all_tiles = 0;
};

// Sets work.batch and work.pixels to about `most` tiles, in whole rows if those are short.
void ChooseTiles(const Transformed& problem, int64_t most, Tiling& tiling) {
  Extent tiles;
  int64_t room = most;
  for (int i = kAxes - 1; i >= 0; --i) {
    tiles[i] = EvenPart(problem.tiles[i], room);
    tiling.work.pixels[i] = tiles[i] * tiling.transform_tile[i];
    room /= tiles[i];
  }
  tiling.work.batch = EvenPart(problem.images, room);
}

// Adds the time that memory takes to the time of the arithmetic, which hides part of it.
double Overlap(double arithmetic, double memory) { return std::hypot(arithmetic, memory); }

Effort Estimate(const TilerQuery& query, const Transformed& problem, const Tiling& tiling) {
  constexpr double kCallCycles = 40;
  constexpr double kPassCycles = 25;
  constexpr double kPointCycles = 1.3;
  constexpr double kItemCycles = 600;
  const LoweredConv& conv = query.conv;
  const double lanes = query.device.cpu().lanes();
  const WinogradScratch scratch(conv, tiling);
  int64_t boxes = CeilDiv(problem.images, tiling.work.batch);
  for (int i = 0; i < kAxes; ++i) {
    boxes *= CeilDiv(problem.tiles[i] * tiling.transform_tile[i], tiling.work.pixels[i]);
  }
  const int64_t ranges = CeilDiv(conv.out_channels, tiling.work.channels);
  const double blocks = Real(CeilDiv(conv.out_channels, tiling.registers.columns));
  const double vectors = Real(tiling.registers.columns) / lanes;
  const double rounds = Real(boxes) * Real(conv.groups * conv.Phases());
  const double calls = Real(CeilDiv(scratch.tiles, tiling.registers.rows));
  const double chunks = std::ceil(problem.terms / Real(tiling.staged.channels));

  const double products = rounds * blocks * problem.points * calls *
                          (problem.terms * TermCycles(problem.all_tiles / rounds / calls, vectors) +
                           chunks * kCallCycles);
  const double per_vector =
      problem.passes * (kPassCycles + kPointCycles * problem.points) + problem.points;
  const double spread = problem.all_tiles * Real(ranges) * problem.terms / lanes * per_vector;
  const double gathered = problem.all_tiles * blocks * vectors * per_vector * 0.8;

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

  const double staged =
      rounds * Real(ranges * tiling.work.batch * Volume(scratch.box) * scratch.slabs);
  cycles += staged * CopyCycles(conv.source, conv.in_channels, conv.dtype) *
            (HoldsVectors(conv, conv.source) ? 0.3 : 1);
  cycles += Real(conv.batch * Volume(conv.OutSize())) *
            CopyCycles(conv.result, conv.groups * conv.out_channels, conv.dtype);
  if (!query.prepacked) {
    const double packing = Real(packed) / lanes / problem.points * per_vector +
                           Real(WeightWords(conv)) * (conv.weights.in_channel == 1 ? 0.5 : 1);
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
  const int64_t all_vectors = CeilDiv(conv.out_channels, cpu.lanes());
  for (int64_t vectors = std::min<int64_t>(all_vectors, 2);
       vectors <= std::min<int64_t>(all_vectors, kMaxVectors); ++vectors) {
    const int64_t blocks = CeilDiv(all_vectors, vectors);
    if (EvenPart(all_vectors, vectors) != vectors) continue;
    tiling.registers.columns = vectors * cpu.lanes();
    tiling.registers.rows = MostRows(vectors, cpu.vector_registers());
    int64_t last_tiles = 0;
    for (int64_t tiles : {12, 18, 28, 42, 66, 128}) {
      ChooseTiles(problem, tiles, tiling);
      const int64_t chosen = tiling.work.batch * Volume(tiling.work.pixels);
      if (std::exchange(last_tiles, chosen) == chosen || !FitsInMemory(conv, tiling)) continue;
      // Each range of columns transforms the input again, so they are cut only for want of tiles.
      const bool few_tiles = problem.all_tiles < Real(8 * tiles * cpu.threads());
      int64_t last_blocks = 0;
      for (int64_t ranges = 1; ranges <= (few_tiles ? 2 * cpu.threads() : 1); ranges *= 2) {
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

// No transform, and the methods of four and of six points that take the fewest products. They
// depend only on the filter, so that weights packed for one image size serve all.
absl::InlinedVector<AxisMethod, 3> MethodsFor(int64_t taps) {
  absl::InlinedVector<AxisMethod, 3> methods = {kDirectly};
  if (taps == 1) return methods;
  for (int64_t points : {4, 6}) {
    const auto products = [&](const AxisMethod& method) {
      if (method.outputs + method.taps - 1 != points) return Real(taps);
      return Real(points * CeilDiv(taps, method.taps)) / Real(method.outputs);
    };
    const AxisMethod best = std::ranges::min(kAxisMethods, {}, products);
    if (products(best) < Real(taps)) methods.push_back(best);
  }
  return methods;
}

std::vector<Candidate> Enumerate(const TilerQuery& query) {
  const LoweredConv& conv = query.conv;
  const Extent taps = Slabs::AllTaps(conv);
  std::vector<Transformed> problems;
  for (const AxisMethod& depth : MethodsFor(taps[0])) {
    for (const AxisMethod& height : MethodsFor(taps[1])) {
      for (const AxisMethod& width : MethodsFor(taps[2])) {
        Tiling tiling{.staged = {.taps = {depth.taps, height.taps, width.taps}},
                      .transform_tile = {depth.outputs, height.outputs, width.outputs}};
        if (Volume(tiling.transform_tile) == 1) continue;
        tiling.staged.channels =
            std::min(conv.in_channels, RoundUp(EvenPart(conv.in_channels, kChunk), kBlock));
        if (IsAccurate(conv, tiling.staged,
                       depth.error_gain * height.error_gain * width.error_gain)) {
          problems.emplace_back(conv, tiling);
        }
      }
    }
  }
  std::ranges::stable_sort(problems, {},
                           [&](const Transformed& problem) { return problem.MultiplyAdds(conv); });
  std::vector<Candidate> candidates;
  double least_cycles = std::numeric_limits<double>::infinity();
  for (const Transformed& problem : problems) {
    const double bound = problem.MultiplyAdds(conv) / (2 * query.device.cpu().lanes());
    if (!query.exhaustive && bound > least_cycles) break;
    least_cycles = std::min(least_cycles, AddCandidates(query, problem, candidates));
  }
  return candidates;
}

}  // namespace

const Tiler kWinogradTiler = {kFields, Supports, Enumerate, Validate, Measure, Packing, Grid};

}  // namespace haloconv::cpu
