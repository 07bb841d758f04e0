#include "tiling/cpu/blocking.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "platform/status.h"

namespace haloconv::cpu {

absl::Status SupportsCpu(const LoweredConv& conv, const DeviceDescription& device) {
  const DeviceDescription::Cpu& cpu = device.cpu();
  if (conv.dtype == DType::kFp64) return Decline("it does not compute in fp64");
  if (cpu.lanes() < 4 || cpu.lanes() > kBlock || !std::has_single_bit<uint32_t>(cpu.lanes()) ||
      cpu.vector_registers() < 16 || cpu.vector_registers() > 32 || cpu.threads() < 1 ||
      cpu.l2_bytes() < 1 || cpu.l2_bytes() > int64_t{1} << 32) {
    return Decline(
        "the device description needs 4, 8 or 16 lanes, 16 to 32 vector registers, "
        "threads and an L2 cache of at most 4 GiB");
  }
  // Each work item visits every phase.
  constexpr int64_t kMostEmptyPhases = 4096;
  const Extent with_results = conv.PerAxis(
      [](const LoweredAxis& axis) { return std::min(axis.out_stride, axis.out_size); });
  if (conv.Phases() - Volume(with_results) > kMostEmptyPhases)
    return Decline("the stride is far larger than the result");
  return absl::OkStatus();
}

absl::Status ValidateRegisters(const DeviceDescription& device, const Tiling& tiling) {
  const DeviceDescription::Cpu& cpu = device.cpu();
  const Tiling::Registers& registers = tiling.registers;
  const int64_t vectors = registers.columns / cpu.lanes();
  if (registers.columns % cpu.lanes() != 0 || vectors > kMaxVectors) {
    return Invalid("registers.columns must be 1 to ", kMaxVectors, " vectors of ", cpu.lanes());
  }
  if (const int most = MostRows(vectors, cpu.vector_registers()); registers.rows > most) {
    return Invalid("registers.rows must be at most ", most, " with ", registers.columns,
                   " columns");
  }
  if (tiling.work.channels % registers.columns != 0) {
    return Invalid("work.channels must be a multiple of registers.columns");
  }
  return absl::OkStatus();
}

absl::Status ValidateBlocking(const LoweredConv& conv, const DeviceDescription& device,
                              const Tiling& tiling) {
  HALOCONV_RETURN_IF_ERROR(ValidateRegisters(device, tiling));
  // In floating point, because these bounds are what keeps the exact sizes from overflowing.
  const Extent box = Slabs(conv, tiling.staged.taps).BoxFor(tiling.work.pixels);
  auto words = static_cast<double>(tiling.work.batch * std::max<int64_t>(tiling.staged.slabs, 1) *
                                   RoundUp(tiling.staged.channels, kBlock));
  for (int64_t side : box) words *= static_cast<double>(side);
  if (FeedOf(conv, tiling) == Feed::kSpan) {
    words = Real(tiling.work.batch * conv.in_channels);
    for (int64_t side : SpanOf(conv, tiling.work.pixels)) words *= Real(side);
  }
  if (words > 1 << 28) return Invalid("the staged slabs must take at most 1 GiB");
  const int64_t terms =
      conv.pass == Pass::kWeightGradient
          ? tiling.work.batch * Volume(tiling.work.pixels)
          : Volume(tiling.staged.taps) * tiling.staged.slabs * tiling.staged.channels;
  if (terms > MostTerms(conv)) {
    return Invalid("one step must sum at most ", MostTerms(conv), " terms, not ", terms);
  }
  return absl::OkStatus();
}

Extent ChooseTaps(const LoweredConv& conv) {
  constexpr Extent kMostHalo = {6, 32, 64};
  const int64_t most_taps =
      std::min<int64_t>(512, MostTerms(conv) / std::min(conv.in_channels, kBlock));
  const Extent all = Slabs::AllTaps(conv);
  const Extent pitch = Slabs(conv, all).pitch();
  Extent taps = {1, 1, 1};
  for (int i = kAxes - 1; i >= 0; --i) {
    // Rows that lie far apart are cheaper to stage one by one.
    if (i < 2 && pitch[i] > 4) continue;
    taps[i] = EvenPart(all[i], std::min(1 + kMostHalo[i] / pitch[i], most_taps / Volume(taps)));
  }
  return taps;
}

void ChoosePixels(const LoweredConv& conv, int64_t pixels, int64_t row_multiple, Tiling& tiling) {
  const Extent outputs = conv.PhaseOutputs();
  const Extent halo = Slabs(conv, tiling.staged.taps).BoxFor({});
  Extent& tile = tiling.work.pixels;
  // Whole rows stream best, so only a filter that spans rows makes the tile squarer.
  const int64_t least_height = std::min<int64_t>(outputs[1], halo[1] > 0 ? 4 : 1);
  const int64_t least_depth = std::min<int64_t>(outputs[0], halo[0] > 0 ? 4 : 1);
  const int64_t widest = std::max(pixels / (least_height * least_depth), 2 * row_multiple);
  tile[2] = std::min(outputs[2], RoundUp(EvenPart(outputs[2], widest), row_multiple));
  const int64_t rows = std::max<int64_t>(1, pixels / tile[2]);
  tile[1] = EvenPart(outputs[1], std::max(rows / least_depth, std::min(rows, least_height)));
  tile[0] = EvenPart(outputs[0], rows / tile[1]);
  tiling.work.batch = EvenPart(conv.batch, rows / (tile[1] * tile[0]));
}

double TermCycles(const TilerQuery& query, double rows, int64_t block_columns) {
  constexpr double kFmaLatency = 4;
  // Broadcasts slow the loop a little even below the limit on loads.
  constexpr double kCyclesPerBroadcast = 0.2;
  // Panels come from the L2 cache, which bounds a microkernel of few rows.
  constexpr double kCyclesPerPanelVector = 1.25;
  const auto cycles = [&](int64_t columns) {
    const double vectors = Real(CeilDiv(columns, query.device.cpu().lanes()));
    const double loads = rows + vectors + 1;
    return std::max({rows * vectors / 2, loads / 2, kFmaLatency, vectors * kCyclesPerPanelVector}) +
           rows * kCyclesPerBroadcast;
  };
  const int64_t rest = query.conv.out_channels % block_columns;
  return Real(query.conv.out_channels / block_columns) * cycles(block_columns) +
         (rest > 0 ? cycles(rest) : 0);
}

double CopyCycles(const Layout& layout, int64_t channels, DType dtype, int64_t step) {
  const auto count = static_cast<double>(channels);
  const int64_t apart = std::abs(layout.space[2]) * step;
  const double shuffling = layout.channel == 1 ? Real(CeilDiv(channels, kBlock))
                           : apart <= 2        ? count * Real(apart) / 3
                                               : count * 2;
  return shuffling + count * static_cast<double>(SizeOf(dtype)) / (2 * kMemoryBytesPerCycle);
}

double StreamCycles(const DeviceDescription& device, double bytes, double footprint) {
  // The last level is shared, often with other machines, so only this much of it is counted on.
  constexpr double kLastLevelInL2s = 16;
  constexpr double kLastLevelBytesPerCycle = 16;
  // Prefetched reads are faster than copies.
  constexpr double kPrefetchedBytesPerCycle = 10;
  const double load = footprint / Real(device.cpu().l2_bytes());
  const double past_l2 = std::clamp(load - 0.6, 0.0, 1.0);
  const double past_last_level = std::clamp(load / kLastLevelInL2s - 1, 0.0, 1.0);
  return bytes * (past_l2 / kLastLevelBytesPerCycle +
                  past_last_level * (1 / kPrefetchedBytesPerCycle - 1 / kLastLevelBytesPerCycle));
}

Footprint FootprintOf(const Tiling& tiling, int64_t scratch_words, int64_t resident_words,
                      int64_t packed_words) {
  const int64_t scratch = 4 * scratch_words * tiling.work.workers + kAlignmentSlack;
  return {scratch + 4 * resident_words, scratch, 4 * packed_words};
}

void SumOrder::Add(Tiling tiling, const Effort& effort, bool ranked) {
  const double alone = effort.cycles / kCyclesPerMicrosecond;
  const auto worth_waking = static_cast<int64_t>(std::min(alone / (2 * kWakeUpMicroseconds), 1e6));
  const int64_t room = query_.workspace_limit - kAlignmentSlack - 4 * effort.shared_words;
  const int64_t affordable = std::min(room, kScratchBudget) / (4 * effort.scratch_words);
  const int64_t workers =
      std::max<int64_t>(1, std::min<int64_t>({query_.device.cpu().threads(), effort.items,
                                              worth_waking, affordable, kMaxTilingValue}));
  tiling.work.workers = workers;
  // Threads take items as they come free, and do not start or finish together.
  const double rounds = Real(CeilDiv(effort.items, workers)) + 0.1;
  const double microseconds =
      workers == 1 ? alone : kWakeUpMicroseconds + alone * rounds / Real(effort.items);
  candidates_.emplace_back(tiling, microseconds);
  if (4 * effort.scratch_words > room) return;
  if (ranked) least_cycles_ = std::min(least_cycles_, effort.cycles);
  least_microseconds_ = std::min(least_microseconds_, microseconds);
}

double SumOrder::Finish() {
  if (least_cycles_ == kNever) return kNever;
  const double alone = least_cycles_ / kCyclesPerMicrosecond;
  const double best = std::min(alone, kWakeUpMicroseconds + alone / query_.device.cpu().threads());
  for (Candidate& candidate : absl::MakeSpan(candidates_).subspan(first_)) {
    candidate.microseconds = best * (candidate.microseconds / least_microseconds_);
  }
  return least_cycles_;
}

}  // namespace haloconv::cpu
