// The halo kernel's variants and its use of shared memory, for the tiler and the kernel alike.
#ifndef HALOCONV_TILING_CUDA_HALO_GEOMETRY_H_
#define HALOCONV_TILING_CUDA_HALO_GEOMETRY_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "tiling/cuda/weights.h"
#include "tiling/lowering.h"
#include "tiling/slabs.h"
#include "tiling/tiling.h"

namespace haloconv::cuda {

// Pixels in one wgmma instruction.
inline constexpr int kMmaRows = 64;
// The filter size along a folded axis.
inline constexpr int kFoldedTaps = 3;

inline constexpr int kMaxHaloSlabs = 64;
inline constexpr int kMaxRepairedPhases = 8;
inline constexpr int kMaxSplits = 8;
inline constexpr int kMaxMmaTiles = 8;
inline constexpr int kMaxTileSamples = 64;
inline constexpr int kMaxTilePlanes = 64;

// Which operand, if any, lies in memory with the other dimension contiguous: a source's pixels, or
// the weights' output channels.
enum class Transposed : uint8_t { kNeither, kSource, kWeights };

struct HaloVariant {
  // Output channels.
  int columns;
  // 1, or kFoldedTaps.
  int fold;
  // Tiles of kMmaRows pixels for each warpgroup.
  int tiles;
  // A variant of four also runs with three.
  int warpgroups;
  Transposed transposed = Transposed::kNeither;

  // Whether it can multiply by filler zeros: see ops/conv/cuda/repair.cuh.
  constexpr bool Repairs() const { return columns <= 64 && transposed == Transposed::kNeither; }
  // Whether a cluster of blocks can share one item's input channels.
  constexpr bool CanSplit() const {
    return fold == 1 && tiles == 1 && warpgroups == 2 && columns <= 128;
  }
  // Output channels in one swizzled row of transposed weights.
  constexpr int WeightRow() const { return columns % 64 == 0 ? 64 : 32; }

  friend constexpr bool operator==(const HaloVariant&, const HaloVariant&) = default;
};

// Each with transposed weights has a twin without, for weights that come packed.
inline constexpr auto kPlainVariants = [] {
  using enum Transposed;
  return std::to_array<HaloVariant>({
      {8, 3, 2, 4},
      {16, 3, 2, 4},
      {32, 3, 1, 4},
      {32, 3, 2, 3},
      {48, 3, 1, 3},
      {64, 3, 1, 3},
      {16, 1, 2, 4},
      {32, 1, 1, 2},
      {32, 1, 2, 4},
      {48, 1, 2, 4},
      {64, 1, 1, 2},
      {64, 1, 1, 4},
      {64, 1, 2, 4},
      {96, 1, 1, 4},
      {96, 1, 2, 3},
      {128, 1, 1, 2},
      {128, 1, 1, 4},
      {128, 1, 2, 2},
      {144, 1, 2, 2},
      {160, 1, 2, 2},
      {192, 1, 1, 3},
      {192, 1, 2, 2},
      {256, 1, 1, 2},
      {32, 1, 1, 2, kWeights},
      {64, 1, 1, 2, kWeights},
      {64, 1, 1, 4, kWeights},
      {96, 1, 1, 4, kWeights},
      {128, 1, 1, 2, kWeights},
      {128, 1, 2, 2, kWeights},
      {160, 1, 2, 2, kWeights},
      {256, 1, 1, 2, kWeights},
      {32, 1, 2, 4, kSource},
      {64, 3, 1, 3, kSource},
      {64, 1, 1, 4, kSource},
      {128, 1, 1, 4, kSource},
      {256, 1, 1, 2, kSource},
  });
}();

// The full epilogue needs more registers. wgmma can transpose only 16-bit operands.
inline constexpr auto kFusedVariants = std::to_array<HaloVariant>({
    {8, 3, 2, 4},   {16, 3, 1, 4},  {32, 3, 1, 4},  {48, 3, 1, 3},  {64, 3, 1, 3},  {16, 1, 2, 4},
    {32, 1, 1, 2},  {32, 1, 2, 4},  {48, 1, 2, 3},  {64, 1, 1, 2},  {64, 1, 1, 4},  {64, 1, 2, 3},
    {96, 1, 1, 4},  {96, 1, 2, 3},  {128, 1, 1, 2}, {128, 1, 1, 3}, {128, 1, 2, 2}, {160, 1, 2, 2},
    {192, 1, 1, 3}, {256, 1, 1, 2}, {32, 3, 2, 3},  {144, 1, 2, 2},
});

// TF32 can take a transposed source too, which is turned in shared memory.
inline constexpr auto kTf32Variants = [] {
  constexpr Transposed kSource = Transposed::kSource;
  constexpr auto kTurning = std::to_array<HaloVariant>({{32, 1, 2, 4, kSource},
                                                        {64, 3, 1, 2, kSource},
                                                        {64, 1, 1, 4, kSource},
                                                        {128, 1, 1, 3, kSource},
                                                        {128, 1, 2, 2, kSource},
                                                        {256, 1, 1, 2, kSource}});
  std::array<HaloVariant, kFusedVariants.size() + kTurning.size()> variants = {};
  std::ranges::copy(kTurning, std::ranges::copy(kFusedVariants, variants.begin()).out);
  return variants;
}();

// The warps that prepare stages leave too few for three warpgroups of 96 folded sums.
inline constexpr auto kByteVariants = [] {
  auto variants = kFusedVariants;
  for (HaloVariant& variant : variants) {
    if (variant.fold > 1 && variant.columns * variant.tiles == 64) variant.warpgroups = 2;
  }
  return variants;
}();

// Each sum has a total beside it.
inline constexpr auto kSplitVariants = std::to_array<HaloVariant>({
    {8, 3, 1, 4},
    {16, 3, 1, 3},
    {32, 3, 1, 3},
    {64, 3, 1, 2},
    {16, 1, 2, 4},
    {32, 1, 1, 2},
    {32, 1, 2, 3},
    {48, 1, 2, 3},
    {64, 1, 1, 2},
    {64, 1, 1, 3},
    {64, 1, 2, 2},
    {96, 1, 1, 3},
    {128, 1, 1, 2},
    {128, 1, 1, 3},
    {160, 1, 1, 2},
});

constexpr std::span<const HaloVariant> HaloVariants(Format format) {
  if (format == Format::kPlain) return kPlainVariants;
  if (format == Format::kTf32) return kTf32Variants;
  if (format == Format::kSplit) return kSplitVariants;
  return format == Format::kBytes ? kByteVariants : kFusedVariants;
}

// A TF32 source whose pixels are contiguous is turned in squares of this many pixels and channels.
inline constexpr int kTurnedSide = 32;

constexpr bool TurnsStages(const LoweredConv& conv) {
  return FormatOf(conv) == Format::kTf32 && conv.source.space[2] == 1 && conv.axes[2].in_size > 1;
}

// Corrections, and the sums that a zero point needs, come only from packing.
constexpr bool NeedsPacking(const LoweredConv& conv) {
  return FormatOf(conv) == Format::kSplit || conv.fusion.source_zero_point != 0;
}

// Whether two spare warps go over each stage of the source before it is multiplied: to split it, to
// put the zero point in its padding, or to turn it.
constexpr bool PreparesStages(const LoweredConv& conv) {
  return NeedsPacking(conv) || TurnsStages(conv);
}

constexpr bool ReadsWeightsInPlace(const LoweredConv& conv) {
  return WeightsAreMappable(conv) && !NeedsPacking(conv);
}

constexpr int64_t Splits(const Tiling& tiling) {
  return std::max<int64_t>(tiling.work.reduction_splits, 1);
}

constexpr int Fold(const Tiling& tiling) {
  return tiling.registers.folded_axis == kNoAxis ? 1 : kFoldedTaps;
}

// The index into HaloVariants(format), or -1.
constexpr int FindHaloVariant(Format format, const Tiling& tiling, Transposed transposed) {
  const std::span<const HaloVariant> variants = HaloVariants(format);
  const Tiling::Registers& registers = tiling.registers;
  const HaloVariant wanted{static_cast<int>(registers.columns), Fold(tiling),
                           static_cast<int>(registers.rows / kMmaRows),
                           static_cast<int>(registers.warpgroups), transposed};
  const auto found = std::ranges::find_if(variants, [&](HaloVariant variant) {
    if (variant.warpgroups == 4 && wanted.warpgroups == 3) variant.warpgroups = 3;
    return variant == wanted;
  });
  const bool exists = found != variants.end() && registers.rows % kMmaRows == 0;
  return exists ? static_cast<int>(found - variants.begin()) : -1;
}

// A phase as the slabs see it: a folded axis's taps are in the columns instead.
constexpr Phase UnfoldedPhase(const LoweredConv& conv, int folded_axis, int64_t index) {
  Phase phase = conv.PhaseAt(index);
  if (folded_axis != kNoAxis) phase[folded_axis].taps = 1;
  return phase;
}

// The outputs that one staged box serves: a folded axis goes one plane at a time.
constexpr Extent PlaneOutputs(const Tiling& tiling) {
  Extent outputs = tiling.work.pixels;
  if (tiling.registers.folded_axis != kNoAxis) outputs[tiling.registers.folded_axis] = 1;
  return outputs;
}

// Where the wgmma tiles lie in the staged box. Row r of a tile is the box's pixel
// offsets[tile] + r / 8 * group_stride + r % 8, shifted by the tap. Rows that fall on the halo are
// computed and dropped.
struct MmaTiles {
  constexpr MmaTiles(const Tiling& tiling, const Extent& box)
      : group_stride(tiling.registers.patches ? box[2] : 8) {
    const Extent outputs = PlaneOutputs(tiling);
    const bool patches = tiling.registers.patches;
    int64_t covered = 0;
    const int64_t rows = tiling.work.batch * outputs[0] * outputs[1];
    for (int64_t row = 0; row < rows && count <= kMaxMmaTiles; ++row) {
      const int64_t plane = row / outputs[1];
      const int64_t begin =
          ((plane / outputs[0] * box[0] + plane % outputs[0]) * box[1] + row % outputs[1]) * box[2];
      if (patches && begin >= covered) {
        for (int64_t column = 0; column < outputs[2]; column += 8) Add(begin + column);
        covered = begin + 8 * box[2];
      }
      while (!patches && covered < begin + outputs[2]) {
        covered = std::max(covered, begin);
        Add(covered);
        covered += kMmaRows;
      }
    }
  }

  int64_t group_stride;
  // More than kMaxMmaTiles means too many, not how many.
  int count = 0;
  std::array<int64_t, kMaxMmaTiles> offsets = {};

 private:
  constexpr void Add(int64_t offset) {
    if (count < kMaxMmaTiles) offsets[count] = offset;
    ++count;
  }
};

// A box of one row may be wider than TMA allows. It then takes several loads.
struct RowPieces {
  constexpr RowPieces(const LoweredAxis& axis, int64_t box_width) : width(box_width) {
    const int64_t widest = (kMaxBoxSide - 1) / axis.in_stride + 1;
    if (width <= widest) return;
    // Each begins at a whole period of the swizzle.
    count = CeilDiv(width, widest / 8 * 8);
    width = RoundUp(CeilDiv(width, count), 8);
  }

  int64_t count = 1;
  int64_t width;
};

// In bytes: the input ring, then the weights, then a full and an empty barrier for every stage
// and for one more, and a second pair for each stage that is prepared.
struct HaloSharedMemory {
  constexpr HaloSharedMemory(const LoweredConv& conv, const Tiling& tiling, const Extent& box) {
    constexpr int64_t kSwizzlePeriod = 1024;
    const int64_t pixel = SizeOf(conv.dtype) * tiling.staged.channels;
    const int planes = Planes(FormatOf(conv));
    const RowPieces pieces(conv.axes[2], box[2]);
    box_bytes = tiling.work.batch * box[0] * box[1] * pieces.count * pieces.width * pixel;
    input_stage = planes * RoundUp(box_bytes, kSwizzlePeriod);
    weights_offset = input_stage * tiling.stages.input;
    tap = pixel * tiling.registers.columns * Fold(tiling);
    const bool resident = tiling.resident_weights;
    weight_stages = resident ? planes * CeilDiv(conv.in_channels, tiling.staged.channels)
                             : tiling.stages.weights;
    const int64_t taps =
        resident ? Volume(conv.Kernel()) / Fold(tiling) : tiling.staged.weight_taps;
    barriers_offset = weights_offset + weight_stages * taps * tap;
    const int64_t barriers =
        16 * ((PreparesStages(conv) ? 2 : 1) * tiling.stages.input + weight_stages + 1);
    // The last tile's dropped rows may read past the box, but never past the allocation.
    const int64_t overhang = pixel * (tiling.registers.patches ? 7 * box[2] : kMmaRows - 1);
    // The parts of a split sum take the rings' place.
    const int64_t parts =
        Splits(tiling) == 1
            ? 0
            : 4 * tiling.registers.rows * tiling.registers.warpgroups * tiling.registers.columns;
    total = std::max({barriers_offset + barriers, weights_offset + overhang, parts});
  }

  int64_t box_bytes;
  int64_t input_stage;
  int64_t weights_offset;
  // One tap's weights for the staged channels.
  int64_t tap;
  int64_t weight_stages;
  int64_t barriers_offset;
  int64_t total;
};

constexpr int64_t ColumnTiles(const LoweredConv& conv, const Tiling& tiling) {
  return conv.groups * CeilDiv(conv.out_channels, tiling.registers.columns);
}

constexpr int64_t HaloItems(const LoweredConv& conv, const Tiling& tiling) {
  return ColumnTiles(conv, tiling) * conv.Phases() * CountPixelTiles(conv, tiling.work);
}

}  // namespace haloconv::cuda

#endif  // HALOCONV_TILING_CUDA_HALO_GEOMETRY_H_
