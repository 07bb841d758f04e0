#include "tiling/cpu/winograd_rules.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "platform/status.h"

namespace haloconv::cpu {
namespace {

constexpr AxisMethod kDirectly = {1, 1, 1};

// Null if there is none.
const AxisMethod* FindMethod(int64_t outputs, int64_t taps) {
  if (outputs == 1 && taps == 1) return &kDirectly;
  const auto* method = std::ranges::find_if(kAxisMethods, [&](const AxisMethod& method) {
    return method.outputs == outputs && method.taps == taps;
  });
  return method == kAxisMethods.end() ? nullptr : method;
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

}  // namespace

absl::Status ValidateTransforms(const LoweredConv& conv, const Tiling& tiling) {
  for (int i = 0; i < kAxes; ++i) {
    const int64_t outputs = tiling.transform_tile[i];
    if (FindMethod(outputs, tiling.staged.taps[i]) == nullptr) {
      return Invalid(
          "along each axis, transform_tile and staged.taps must both be 1, or both be 2 "
          "or more and add up to 5 or 7");
    }
    if (tiling.work.pixels[i] % outputs != 0) {
      return Invalid("work.pixels must be a multiple of transform_tile");
    }
    if (outputs > 1 && Slabs::AllTaps(conv)[i] == 1) {
      return Invalid("transform_tile must be 1 along an axis whose results share no input");
    }
  }
  if (Volume(tiling.transform_tile) == 1) return Invalid("transform_tile must exceed 1 somewhere");
  return absl::OkStatus();
}

double ErrorGain(const LoweredConv& conv, const Tiling& tiling) {
  double gain = 1;
  for (int i = 0; i < kAxes; ++i) {
    int64_t outputs = tiling.transform_tile[i];
    int64_t taps = tiling.staged.taps[i];
    if (conv.pass == Pass::kWeightGradient) std::swap(outputs, taps);
    gain *= FindMethod(outputs, taps)->error_gain;
  }
  return gain;
}

// It bounds the standard deviation at a tile's worst result, relative to the root of its terms'
// squares. Each addition on the way to a point's sum adds as much variance, and the transforms 32
// times that.
bool IsAccurate(const LoweredConv& conv, const Tiling& tiling, double terms, double blocks) {
  constexpr double kErrorOfOneAddition = 1.8e-8;
  // A fifth of the bound on a single result.
  constexpr double kMostError = 2e-6;
  return kErrorOfOneAddition * std::sqrt(terms + blocks + 32) * ErrorGain(conv, tiling) <=
         kMostError;
}

Extent TransformGrid(const LoweredConv& conv, const Tiling& tiling) {
  Extent grid = LatticesOf(conv, tiling);
  for (int i = 0; i < kAxes; ++i) grid[i] *= tiling.transform_tile[i] * conv.axes[i].out_stride;
  return grid;
}

Transformed::Transformed(const LoweredConv& conv, const Tiling& transforms) : tiling(transforms) {
  const Extent lattices = LatticesOf(conv, tiling);
  images = conv.batch * Volume(lattices);
  for (int i = 0; i < kAxes; ++i) {
    tiles[i] = CeilDiv(conv.axes[i].PhaseOutputs(), lattices[i] * tiling.transform_tile[i]);
    passes += tiling.transform_tile[i] > 1 ? 1 : 0;
  }
  points = Real(Volume(PointsOf(tiling)));
  terms = Real(MostSlabs(conv, tiling.staged.taps) * conv.in_channels);
  all_tiles = Real(images * Volume(tiles)) * Real(conv.Phases() * conv.groups);
}

void Transformed::ChooseTiles(int64_t most, Tiling& chosen) const {
  for (int i = kAxes - 1; i >= 0; --i) {
    const int64_t count = EvenPart(tiles[i], most);
    chosen.work.pixels[i] = count * tiling.transform_tile[i];
    most /= count;
  }
  chosen.work.batch = EvenPart(images, most);
}

int64_t Transformed::CountBoxes(const Tiling& chosen) const {
  int64_t boxes = CeilDiv(images, chosen.work.batch);
  for (int i = 0; i < kAxes; ++i) {
    boxes *= CeilDiv(tiles[i] * tiling.transform_tile[i], chosen.work.pixels[i]);
  }
  return boxes;
}

double Transformed::TransformCycles() const {
  constexpr double kPassCycles = 50;
  constexpr double kPointCycles = 2.7;
  return passes * (kPassCycles + kPointCycles * points) + points;
}

std::vector<Candidate> EnumerateTransforms(
    const TilerQuery& query,
    absl::FunctionRef<double(const Transformed&, std::vector<Candidate>&)> add) {
  const LoweredConv& conv = query.conv;
  const Extent taps = Slabs::AllTaps(conv);
  std::vector<Transformed> problems;
  for (const AxisMethod& depth : MethodsFor(taps[0])) {
    for (const AxisMethod& height : MethodsFor(taps[1])) {
      for (const AxisMethod& width : MethodsFor(taps[2])) {
        const Tiling tiling{.staged = {.taps = {depth.taps, height.taps, width.taps}},
                            .transform_tile = {depth.outputs, height.outputs, width.outputs}};
        if (Volume(tiling.transform_tile) > 1) problems.emplace_back(conv, tiling);
      }
    }
  }
  const auto least_cycles = [&](const Transformed& problem) {
    return problem.all_tiles * problem.points * problem.terms * Real(conv.out_channels) /
           (2 * query.device.cpu().lanes());
  };
  std::ranges::stable_sort(problems, {}, least_cycles);
  std::vector<Candidate> candidates;
  double best = std::numeric_limits<double>::infinity();
  for (const Transformed& problem : problems) {
    if (!query.exhaustive && least_cycles(problem) > best) break;
    best = std::min(best, add(problem, candidates));
  }
  return candidates;
}

}  // namespace haloconv::cpu
