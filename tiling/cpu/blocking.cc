#include "tiling/cpu/blocking.h"

#include <algorithm>
#include <bit>

#include "platform/status.h"

namespace haloconv::cpu {

absl::Status SupportsCpu(const LoweredConv& conv, const DeviceDescription& device) {
  const DeviceDescription::Cpu& cpu = device.cpu();
  if (conv.dtype == DType::kFp64) return Decline("it does not compute in fp64");
  if (cpu.lanes() < 4 || cpu.lanes() > kBlock || !std::has_single_bit<uint32_t>(cpu.lanes()) ||
      cpu.vector_registers() < 16 || cpu.threads() < 1 || cpu.l2_bytes() < 1) {
    return Decline(
        "the device description needs 4, 8 or 16 lanes, 16 or more vector registers, "
        "threads and an L2 size");
  }
  return absl::OkStatus();
}

absl::Status ValidateBlocking(const LoweredConv& conv, const DeviceDescription& device,
                              const Tiling& tiling) {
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
  if (tiling.merged_groups > 1 && (!IsDepthwise(conv) || tiling.merged_groups != kBlock ||
                                   registers.columns != kBlock || tiling.staged.channels != 1)) {
    return Invalid("merged_groups must be 1, or ", kBlock, " for a depthwise layer with ", kBlock,
                   " registers.columns and 1 staged channel");
  }

  // In floating point, because these bounds are what keeps the exact sizes from overflowing.
  const Extent box = Slabs(conv, tiling.staged.taps).BoxFor(tiling.work.pixels);
  const int64_t channels = tiling.merged_groups > 1 ? tiling.work.channels : tiling.staged.channels;
  auto words = static_cast<double>(tiling.work.batch * std::max<int64_t>(tiling.staged.slabs, 1) *
                                   RoundUp(channels, kBlock));
  for (int64_t side : box) words *= static_cast<double>(side);
  if (words > 1 << 28) return Invalid("the staged slabs must take at most 1 GiB");
  // Longer running sums would break the accuracy contract.
  constexpr int64_t kMostTerms = 8192;
  const int64_t terms =
      conv.pass == Pass::kWeightGradient
          ? tiling.work.batch * Volume(tiling.work.pixels)
          : Volume(tiling.staged.taps) * tiling.staged.slabs * tiling.staged.channels;
  if (terms > kMostTerms) {
    return Invalid("one step must sum at most ", kMostTerms, " terms, not ", terms);
  }
  return absl::OkStatus();
}

Extent ChooseTaps(const LoweredConv& conv) {
  constexpr Extent kMostHalo = {6, 32, 64};
  constexpr int64_t kMostTaps = 512;
  const Extent all = Slabs::AllTaps(conv);
  const Extent pitch = Slabs(conv, all).pitch();
  Extent taps = {1, 1, 1};
  for (int i = kAxes - 1; i >= 0; --i) {
    // Rows that lie far apart are cheaper to stage one by one.
    if (i < 2 && pitch[i] > 4) continue;
    taps[i] = EvenPart(all[i], std::min(1 + kMostHalo[i] / pitch[i], kMostTaps / Volume(taps)));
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

double TermCycles(double rows, double vectors, bool depthwise) {
  constexpr double kFmaLatency = 4;
  // The panel streams from the L2 cache, which slows the loop a little even below its limit.
  constexpr double kCyclesPerPanelVector = 0.25;
  const double loads = (depthwise ? rows * vectors : rows) + vectors + 1;
  return std::max({rows * vectors / 2, loads / 2, kFmaLatency}) + vectors * kCyclesPerPanelVector;
}

double CopyCycles(const Layout& layout, int64_t channels, DType dtype) {
  const auto count = static_cast<double>(channels);
  const double shuffling = layout.channel == 1    ? static_cast<double>(CeilDiv(channels, kBlock))
                           : layout.space[2] == 1 ? count / 2
                                                  : count * 2;
  return shuffling + count * static_cast<double>(SizeOf(dtype)) / (2 * kMemoryBytesPerCycle);
}

double ShareOut(const LoweredConv& conv, const DeviceDescription& device, double cycles,
                int64_t items, Tiling& tiling) {
  const double alone = cycles / kCyclesPerMicrosecond;
  const auto worth_waking = static_cast<int64_t>(std::min(alone / (2 * kWakeUpMicroseconds), 1e6));
  const int64_t affordable = kScratchBudget / (4 * Scratch(conv, tiling).Words());
  tiling.work.workers =
      std::max<int64_t>(1, std::min<int64_t>({device.cpu().threads(), items, worth_waking,
                                              affordable, kMaxTilingValue}));
  if (tiling.work.workers == 1) return alone;
  // Threads take items as they come free, and do not start or finish together.
  const double rounds = static_cast<double>(CeilDiv(items, tiling.work.workers)) + 0.1;
  return kWakeUpMicroseconds + alone * rounds / static_cast<double>(items);
}

}  // namespace haloconv::cpu
