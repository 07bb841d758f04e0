#include "tiling/cuda/halo_cost.h"

#include <algorithm>
#include <cmath>

#include "tiling/cuda/costs.h"

namespace haloconv::cuda {
namespace {

constexpr double kSharedBytesPerCycle = 128;
constexpr double kL2BytesPerCycle = 28;

double Real(int64_t value) { return static_cast<double>(value); }

// The tensor cores' time, or shared memory's for reading both operands.
double InstructionCycles(int64_t columns) {
  return std::max(Real(columns) / 2, Real(2 * kMmaDepth * (kMmaRows + columns)) / kSharedBytesPerCycle);
}

}  // namespace

HaloCostModel::HaloCostModel(const TilerQuery& query)
    : conv_(query.conv),
      processors_(query.device.cuda().multiprocessors()),
      instructions_(Real(Volume(conv_.Kernel()) * CeilDiv(conv_.in_channels, kMmaDepth)) /
                    Real(conv_.Phases())),
      fixed_microseconds_(kLaunchMicroseconds + (query.prepacked || WeightsAreMappable(conv_)
                                                     ? 0
                                                     : PackingMicroseconds(conv_, query.device))),
      memory_microseconds_(MemoryMicroseconds(TensorBytes(conv_), query.device)) {}

double HaloCostModel::Passes(const Tiling& tiling, int64_t items, int64_t workers) const {
  const int folded = tiling.registers.folded_axis;
  return Real(CeilDiv(items, workers)) *
         (folded == kNoAxis ? 1 : Real(tiling.work.pixels[folded] + kFoldedTaps - 1));
}

double HaloCostModel::LowerBound(const HaloVariant& variant) const {
  const double tiles = Real(conv_.batch * Volume(conv_.OutSize())) / kMmaRows *
                       Real(conv_.groups * CeilDiv(conv_.out_channels, variant.columns));
  const double busiest = std::max(tiles / Real(processors_), Real(variant.tiles * variant.warpgroups));
  return fixed_microseconds_ + busiest * Instructions(variant.fold) *
                                   InstructionCycles(variant.columns * variant.fold) /
                                   kCyclesPerMicrosecond;
}

double HaloCostModel::LowerBound(const Tiling& tiling, int64_t items) const {
  const Tiling::Registers& registers = tiling.registers;
  return fixed_microseconds_ +
         Passes(tiling, items, processors_) * Real(registers.rows / kMmaRows * registers.warpgroups) *
             Instructions(Fold(tiling)) * InstructionCycles(registers.columns * Fold(tiling)) /
             kCyclesPerMicrosecond;
}

double HaloCostModel::Estimate(const Tiling& tiling, const Extent& box, int64_t slabs,
                               int64_t items) const {
  const Tiling::Registers& registers = tiling.registers;
  const int64_t columns = registers.columns * Fold(tiling);
  const double tiles = Real(registers.rows / kMmaRows * registers.warpgroups);
  const double chunks = Real(CeilDiv(conv_.in_channels, tiling.staged.channels));
  const double boxes = Real(slabs) / Real(conv_.Phases()) * chunks;
  const double weight_bytes = Instructions(Fold(tiling)) * Real(2 * kMmaDepth * columns);
  const double input_bytes = boxes * Real(tiling.work.batch * Volume(box) * 2 * tiling.staged.channels);
  const double loaded = input_bytes + (tiling.resident_weights ? 0 : weight_bytes);

  const double multiplying = tiles * Instructions(Fold(tiling)) * InstructionCycles(columns);
  const double storing = Real(registers.rows / kMmaRows * registers.columns) * 8 + 300;
  const double exposed = tiling.resident_weights && registers.warpgroups > 2 ? 0.2 : 0.8;
  const double pass = std::max(multiplying + loaded / kSharedBytesPerCycle / 2 + exposed * storing,
                               loaded / kL2BytesPerCycle) *
                      (tiling.stages.input == 1 ? 1.3 : 1);
  const double start = (tiling.resident_weights ? weight_bytes : 0) / kL2BytesPerCycle + storing;
  const double computing = (start + pass * Passes(tiling, items, tiling.work.workers)) / kCyclesPerMicrosecond;
  return fixed_microseconds_ + std::max(computing, memory_microseconds_) +
         0.1 * std::min(computing, memory_microseconds_);
}

}  // namespace haloconv::cuda
