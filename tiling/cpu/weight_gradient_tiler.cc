// The tilers of the direct and the Winograd weight gradient, which share their work items.
#include <algorithm>
#include <functional>
#include <utility>

#include "platform/status.h"
#include "tiling/cpu/tilers.h"
#include "tiling/cpu/winograd_rules.h"

namespace haloconv::cpu {
namespace {

// The last is Winograd's alone.
constexpr TilingField kFields[] = {
    {"work.batch"},        {"work.pixels"},           {"work.channels"},
    {"work.workers"},      {"work.reduction_splits"}, {"registers.rows"},
    {"registers.columns"}, {"staged.channels"},       {"staged.taps"},
    {"transform_tile"},
};

constexpr int64_t kLongestRunningSum = 1024;

absl::Status Supports(const LoweredConv& conv, const DeviceDescription& device) {
  if (conv.pass != Pass::kWeightGradient) return Decline("it computes only weight gradients");
  return SupportsCpu(conv, device);
}

int64_t SplitWords(const LoweredConv& conv, const Tiling& tiling) {
  return tiling.work.reduction_splits > 1 ? tiling.work.reduction_splits * PartialWords(conv) : 0;
}

template <class Memory>
Footprint Measure(const LoweredConv& conv, const Tiling& tiling) {
  return {FootprintOf(tiling, Memory(conv, tiling).Words(), SplitWords(conv, tiling), 0)
              .workspace_bytes};
}

// An item's sums stay in the L2 cache, so one with few taps can take more channels, and each tensor
// is staged fewer times.
int64_t ItemChannels(const Tiling& tiling) { return Volume(tiling.staged.taps) > 4 ? 64 : 128; }

// Never from the thread count, which must not change the order of a sum.
int64_t ChooseSplits(const LoweredConv& conv, const Tiling& tiling, int64_t item_columns,
                     int64_t longest_sum) {
  constexpr int64_t kEnoughItems = 32;
  const int64_t tiles = CountPixelTiles(conv, tiling.work);
  const int64_t items = conv.groups * CeilDiv(conv.out_channels, item_columns) *
                        CeilDiv(conv.in_channels, tiling.staged.channels);
  const int64_t wanted =
      std::max(std::min(CeilDiv(kEnoughItems, items), tiles / 8), CeilDiv(tiles, longest_sum));
  const int64_t affordable = kScratchBudget / 2 / (4 * PartialWords(conv));
  return std::clamp<int64_t>(std::min(wanted, affordable), 1, kMaxTilingValue);
}

// Clearing each part's sums, storing them and merging them.
double StoreCycles(const LoweredConv& conv, const Tiling& tiling) {
  return Real(WeightWords(conv)) * (0.5 + 0.5 * Real(tiling.work.reduction_splits));
}

void AddCandidate(const TilerQuery& query, Tiling tiling, SumOrder& order) {
  const LoweredConv& conv = query.conv;
  const DeviceDescription::Cpu& cpu = query.device.cpu();
  const int64_t columns = tiling.registers.columns;
  const int64_t vectors = columns / cpu.lanes();
  tiling.registers.rows = MostRows(vectors, cpu.vector_registers());
  tiling.work.channels = columns * EvenPart(CeilDiv(conv.out_channels, columns),
                                            CeilDiv(ItemChannels(tiling), columns));

  const int64_t chunks = CeilDiv(conv.in_channels, tiling.staged.channels);
  const int64_t items = conv.groups * chunks * CeilDiv(conv.out_channels, tiling.work.channels);
  const int64_t tiles = CountPixelTiles(conv, tiling.work);
  tiling.work.reduction_splits =
      ChooseSplits(conv, tiling, ItemChannels(tiling), kLongestRunningSum);

  const bool span = FeedOf(conv, tiling) == Feed::kSpan;
  const int64_t side =
      span ? conv.in_channels * conv.axes[2].kernel : std::min(conv.in_channels, kBlock);
  const double rows = Real(side) / Real(CeilDiv(side, tiling.registers.rows));
  const double pixels = Real(conv.batch * Volume(conv.OutSize()));
  const double slabs = span ? 1 : Real(MostSlabs(conv, tiling.staged.taps));
  const double cycles =
      Real(conv.groups) * pixels *
          (Real(Volume(conv.Kernel()) * conv.in_channels) / rows *
               TermCycles(query, rows, columns) +
           slabs * Real(chunks) * CopyCycles(conv.result, conv.out_channels, conv.dtype)) +
      Real(items * tiles) * slabs * Real(Scratch(conv, tiling).staged / kBlock) *
          CopyCycles(conv.source, kBlock, conv.dtype) +
      StoreCycles(conv, tiling);
  order.Add(tiling, {cycles, items * tiling.work.reduction_splits, Scratch(conv, tiling).Words(),
                     SplitWords(conv, tiling)});
}

// Candidates differ only in their columns, so all of them sum in one order.
std::vector<Candidate> Enumerate(const TilerQuery& query) {
  const LoweredConv& conv = query.conv;
  const int64_t lanes = query.device.cpu().lanes();
  Tiling tiling{.staged = {.taps = ChooseTaps(conv)}};
  const int64_t room = Volume(tiling.staged.taps) > 9   ? 32
                       : Volume(tiling.staged.taps) > 1 ? 64
                                                        : 128;
  tiling.staged.channels =
      std::min(conv.in_channels, RoundUp(EvenPart(conv.in_channels, room), kBlock));
  ChoosePixels(conv, 128, 8, tiling);
  if (SuitsSpans(conv)) tiling.staged.taps = conv.Kernel();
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

absl::Status SupportsWinograd(const LoweredConv& conv, const DeviceDescription& device) {
  HALOCONV_RETURN_IF_ERROR(Supports(conv, device));
  if (Volume(Slabs::AllTaps(conv)) == 1) return Decline("neighbouring results share no input");
  if (conv.in_channels < kBlock / 2)
    return Decline("it needs 8 or more channels in a group's source");
  // A tile's rounding errors reach all of its taps, so each needs a long sum of its own to match.
  double fewest_terms = Real(conv.batch);
  bool broadcast = conv.batch > 1 && (conv.source.outer == 0 || conv.result.outer == 0);
  for (int i = 0; i < kAxes; ++i) {
    const LoweredAxis& axis = conv.axes[i];
    if (axis.tap_distance > 1 && axis.kernel > 1) return Decline("it takes no dilation");
    for (int64_t tap : {int64_t{0}, axis.kernel - 1}) {
      const auto [begin, end] = Inside(axis, tap - axis.padding, axis.in_stride, axis.out_size);
      if (2 * (end - begin) <= axis.out_size) return Decline("some taps read mostly padding");
    }
    fewest_terms *= Real(axis.out_size / 2 + 1);
    broadcast = broadcast || (axis.in_size > 1 && conv.source.space[i] == 0) ||
                (axis.out_size > 1 && conv.result.space[i] == 0);
  }
  if (broadcast || fewest_terms < kBlock) return Decline("it needs sums over more distinct pixels");
  return absl::OkStatus();
}

absl::Status ValidateWinograd(const LoweredConv& conv, const DeviceDescription& device,
                              const Tiling& tiling) {
  HALOCONV_RETURN_IF_ERROR(ValidateTransforms(conv, tiling));
  HALOCONV_RETURN_IF_ERROR(ValidateBlocking(conv, device, tiling));
  if (!IsAccurate(conv, tiling, Real(TilesOf(tiling)), kBoxesPerFold)) {
    return Invalid("transform_tile and work.pixels together must keep the accuracy contract");
  }
  return absl::OkStatus();
}

Effort EstimateWinograd(const TilerQuery& query, const Transformed& problem, const Tiling& tiling) {
  constexpr double kCallCycles = 40;
  const LoweredConv& conv = query.conv;
  const double lanes = query.device.cpu().lanes();
  const WinogradGradientScratch scratch(conv, tiling);
  const int64_t splits = tiling.work.reduction_splits;
  const int64_t chunks = CeilDiv(conv.in_channels, tiling.staged.channels);
  const int64_t ranges = CeilDiv(conv.out_channels, tiling.work.channels);
  const int64_t boxes = problem.CountBoxes(tiling);
  const double slabs = problem.terms / Real(conv.in_channels);
  const double vectors = Real(tiling.registers.columns) / lanes;
  const double blocks = Real(CeilDiv(conv.out_channels, tiling.registers.columns));
  const int64_t side = std::min(conv.in_channels, kBlock);
  const double rows = Real(side) / Real(CeilDiv(side, tiling.registers.rows));
  const double rounds = Real(boxes * conv.groups);

  const double products = problem.points * problem.terms / rows *
                          (problem.all_tiles * TermCycles(query, rows, tiling.registers.columns) +
                           blocks * rounds * kCallCycles);
  const double inputs = problem.all_tiles * slabs * std::ceil(Real(conv.in_channels) / lanes);
  const double gradients = problem.all_tiles * slabs * Real(chunks) * blocks * vectors;
  const double sums = problem.terms * blocks * vectors;
  const double folds = Real(conv.groups * splits * CeilDiv(boxes, splits * kBoxesPerFold));
  const double held = 4 * Real(scratch.inputs + scratch.gradients + scratch.sums);
  const double bytes = 4 * lanes * problem.points;
  const double transforms = inputs * Real(ranges) + gradients + 1.5 * sums * folds;
  double cycles =
      Overlap(products,
              StreamCycles(query.device, bytes * (inputs * blocks + gradients + 2 * sums * rounds),
                           held)) +
      transforms * problem.TransformCycles() + StreamCycles(query.device, bytes * transforms, held);
  const double pixels = slabs * Real(conv.batch * Volume(conv.OutSize()) * conv.groups);
  cycles += pixels * (Real(ranges) * CopyCycles(conv.source, conv.in_channels, conv.dtype) +
                      Real(chunks) * CopyCycles(conv.result, conv.out_channels, conv.dtype)) +
            StoreCycles(conv, tiling);
  return {cycles, conv.groups * chunks * ranges * splits, scratch.Words(),
          SplitWords(conv, tiling)};
}

// Each candidate sums in an order of its own.
double AddWinogradCandidates(const TilerQuery& query, const Transformed& problem,
                             std::vector<Candidate>& candidates) {
  const LoweredConv& conv = query.conv;
  const DeviceDescription::Cpu& cpu = query.device.cpu();
  Tiling tiling = problem.tiling;
  const int64_t all_vectors = CeilDiv(conv.out_channels, cpu.lanes());
  const int64_t vectors = EvenPart(all_vectors, cpu.vector_registers() >= 32 ? 4 : 3);
  tiling.registers = {MostRows(vectors, cpu.vector_registers()), vectors * cpu.lanes()};
  double least_cycles = std::numeric_limits<double>::infinity();
  std::pair<int64_t, int64_t> last_channels;
  for (const auto& [rows, columns] : {std::pair(32, 64), {64, 64}, {128, 128}, {256, 256}}) {
    tiling.staged.channels =
        std::min(conv.in_channels, RoundUp(EvenPart(conv.in_channels, rows), kBlock));
    tiling.work.channels =
        tiling.registers.columns *
        EvenPart(CeilDiv(all_vectors, vectors), CeilDiv(columns, tiling.registers.columns));
    const std::pair channels(tiling.staged.channels, tiling.work.channels);
    if (std::exchange(last_channels, channels) == channels) continue;
    int64_t last_tiles = 0;
    for (int64_t tiles : {16, 32, 64}) {
      problem.ChooseTiles(tiles, tiling);
      if (std::exchange(last_tiles, TilesOf(tiling)) == TilesOf(tiling) ||
          !IsAccurate(conv, tiling, Real(TilesOf(tiling)), kBoxesPerFold)) {
        continue;
      }
      tiling.work.reduction_splits =
          ChooseSplits(conv, tiling, tiling.work.channels, 4 * kLongestRunningSum);
      SumOrder order(query, candidates);
      order.Add(tiling, EstimateWinograd(query, problem, tiling));
      least_cycles = std::min(least_cycles, order.Finish());
    }
  }
  return least_cycles;
}

std::vector<Candidate> EnumerateWinograd(const TilerQuery& query) {
  return EnumerateTransforms(query, std::bind_front(AddWinogradCandidates, std::cref(query)));
}

}  // namespace

const Tiler kWeightGradientTiler = {{kFields, std::size(kFields) - 1},
                                    Supports,
                                    Enumerate,
                                    ValidateBlocking,
                                    Measure<Scratch>,
                                    nullptr};
const Tiler kWinogradWeightGradientTiler = {kFields,
                                            SupportsWinograd,
                                            EnumerateWinograd,
                                            ValidateWinograd,
                                            Measure<WinogradGradientScratch>,
                                            nullptr,
                                            TransformGrid};

}  // namespace haloconv::cpu
