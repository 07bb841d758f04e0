#include <algorithm>

#include "absl/strings/str_join.h"
#include "tiling/cuda/costs.h"
#include "tiling/cuda/gather_geometry.h"
#include "tiling/cuda/tilers.h"

namespace haloconv::cuda {
namespace {

constexpr TilingField kFields[] = {{"registers.rows"}, {"registers.columns"}};
constexpr TilingField kGradientFields[] = {
    {"registers.rows"}, {"registers.columns"}, {"work.reduction_splits"}};

absl::Status Supports(const LoweredConv& conv, const DeviceDescription& device) {
  if (conv.pass == Pass::kWeightGradient) return Decline("it does not compute weight gradients");
  return SupportsCuda(conv, device);
}

absl::Status SupportsGradient(const LoweredConv& conv, const DeviceDescription& device) {
  if (conv.pass != Pass::kWeightGradient) return Decline("it computes only weight gradients");
  return SupportsCuda(conv, device);
}

absl::Status Validate(const LoweredConv& /*conv*/, const DeviceDescription& /*device*/,
                      const Tiling& tiling) {
  if (tiling.registers.rows != kGatherRows ||
      !std::ranges::contains(kGatherColumns, tiling.registers.columns)) {
    return Invalid("registers must have ", kGatherRows, " rows, and one of ",
                   absl::StrJoin(kGatherColumns, ", "), " columns");
  }
  return absl::OkStatus();
}

absl::Status ValidateGradient(const LoweredConv& conv, const DeviceDescription& device,
                              const Tiling& tiling) {
  if (tiling.work.reduction_splits > 1 && PartElements(conv) >= int64_t{1} << 31) {
    return Invalid("work.reduction_splits must be 1 for a gradient of 2^31 elements or more");
  }
  return Validate(conv, device, tiling);
}

// `blocks` blocks that each take `steps` steps, and load that many of their rows one by one.
double Estimate(const TilerQuery& query, int columns, int64_t blocks, double steps,
                int scalar_rows) {
  constexpr double kBlockCycles = 1600;
  constexpr double kStepLatency = 900;
  const LoweredConv& conv = query.conv;
  const double multiplying = (conv.dtype == DType::kFp32 ? 3.0 : 1.0) * 5 * std::max(columns, 24);
  const double loading = 1.5 * (kGatherRows + columns) +
                         0.55 * scalar_rows * static_cast<double>(GatherStep(conv.dtype));
  const double throughput =
      static_cast<double>(CeilDiv(blocks, query.device.cuda().multiprocessors())) *
      (kBlockCycles + 12 * columns + steps * (multiplying + loading));
  const double latency = 3 * kBlockCycles + steps * (kStepLatency + multiplying + loading);
  return kLaunchMicroseconds + std::max(std::max(throughput, latency) / kCyclesPerMicrosecond,
                                        1.5 * MemoryMicroseconds(MovedBytes(conv), query.device));
}

// Calls add(columns) up to the first variant that covers all output channels.
template <class Add>
void ForEachWidth(const LoweredConv& conv, Add add) {
  for (int columns : kGatherColumns) {
    add(columns);
    if (columns >= conv.out_channels) break;
  }
}

std::vector<Candidate> Enumerate(const TilerQuery& query) {
  const LoweredConv& conv = query.conv;
  const bool source_vectors =
      !IsByte(conv.dtype) && HasChannelVectors(conv.source, conv.in_channels, conv.dtype);
  const bool weight_vectors = !IsByte(conv.dtype) &&
                              conv.in_channels % VectorElements(conv.dtype) == 0 &&
                              (query.prepacked || WeightsAreMappable(conv));
  const int64_t terms = CeilDiv(Volume(conv.Kernel()), conv.Phases()) * conv.in_channels;
  std::vector<Candidate> candidates;
  ForEachWidth(conv, [&](int columns) {
    const int64_t blocks = CeilDiv(conv.batch * Volume(conv.PhaseOutputs()), kGatherRows) *
                           conv.Phases() * conv.groups * CeilDiv(conv.out_channels, columns);
    candidates.emplace_back(
        Tiling{.registers = {kGatherRows, columns}},
        Estimate(query, columns, blocks,
                 static_cast<double>(CeilDiv(terms, GatherStep(conv.dtype))),
                 (source_vectors ? 0 : kGatherRows) + (weight_vectors ? 0 : columns)));
  });
  return candidates;
}

std::vector<Candidate> EnumerateGradient(const TilerQuery& query) {
  constexpr int64_t kFewestSteps = 8;
  // Longer running sums would eat into the accuracy contract.
  constexpr int64_t kMostSteps = 4096;
  constexpr int64_t kPartialsBudget = int64_t{128} << 20;
  const LoweredConv& conv = query.conv;
  const int64_t steps = CeilDiv(conv.batch * Volume(conv.OutSize()), GatherStep(conv.dtype));
  const int64_t partial_bytes = 4 * PartElements(conv);
  std::vector<Candidate> candidates;
  ForEachWidth(conv, [&](int columns) {
    const int64_t tiles = conv.groups * CeilDiv(GradientRows(conv), kGatherRows) *
                          CeilDiv(conv.out_channels, columns);
    int64_t last = 0;
    for (int64_t blocks_each : {0, 2, 8}) {
      const int64_t filling = query.device.cuda().multiprocessors() * blocks_each / tiles;
      const int64_t wanted =
          std::max(std::min(filling, steps / kFewestSteps), CeilDiv(steps, kMostSteps));
      const int64_t splits = std::clamp<int64_t>(std::min(wanted, kPartialsBudget / partial_bytes),
                                                 1, kMaxTilingValue);
      if (std::exchange(last, splits) == splits) continue;
      double microseconds =
          Estimate(query, columns, tiles * splits, static_cast<double>(CeilDiv(steps, splits)),
                   kGatherRows + columns);
      if (splits > 1) {
        microseconds +=
            kLaunchMicroseconds +
            MemoryMicroseconds(static_cast<double>(2 * splits * partial_bytes), query.device);
      }
      candidates.emplace_back(
          Tiling{.work = {.reduction_splits = splits}, .registers = {kGatherRows, columns}},
          microseconds);
    }
  });
  return candidates;
}

Footprint Measure(const LoweredConv& conv, const Tiling& /*tiling*/) {
  return {.packed_bytes = PackedBytes(conv)};
}

Footprint MeasureGradient(const LoweredConv& conv, const Tiling& tiling) {
  const int64_t splits = tiling.work.reduction_splits;
  return {.workspace_bytes = splits > 1 ? 4 * splits * PartElements(conv) : 0};
}

}  // namespace

const Tiler kGatherTiler = {kFields, Supports, Enumerate, Validate, Measure, CudaPacking};
const Tiler kGatherWeightGradientTiler = {kGradientFields,  SupportsGradient, EnumerateGradient,
                                          ValidateGradient, MeasureGradient,  nullptr};

}  // namespace haloconv::cuda
