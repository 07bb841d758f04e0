#include <algorithm>
#include <cstdlib>
#include <utility>

#include "absl/strings/str_join.h"
#include "tiling/cuda/banded_cost.h"
#include "tiling/cuda/costs.h"
#include "tiling/cuda/tilers.h"

namespace haloconv::cuda {
namespace {

constexpr TilingField kFields[] = {{"work.batch"},
                                   {"work.pixels"},
                                   {"work.workers"},
                                   {"registers.rows"},
                                   {"registers.pixel_order", true},
                                   {"stages.input"},
                                   {"registers.folded_axis", true}};

bool CanFold(const LoweredAxis& depth) {
  return depth.kernel > 1 && depth.in_stride == 1 && depth.tap_distance == 1;
}

bool CanStack(const LoweredConv& conv) {
  return conv.axes[1].in_stride == 1 && conv.axes[1].tap_distance == 1;
}

int64_t MostStages(const LoweredConv& conv) {
  return ChannelVector(conv.source, conv.groups) == 1 ? 2 : 1;
}

absl::Status Supports(const LoweredConv& conv, const DeviceDescription& device) {
  // Past this no box fits shared memory, and its size could overflow.
  constexpr int64_t kLongestReach = 1024;
  if (conv.in_channels != 1 || conv.out_channels != 1) return Decline("the layer is not depthwise");
  if (conv.Phases() > 1) return Decline("it takes transposed layers only at stride 1");
  for (const LoweredAxis& axis : conv.axes) {
    if (axis.Halo() + axis.in_stride > kLongestReach)
      return Decline("a filter and its stride may span ", kLongestReach, " elements at most");
  }
  if (SizeOf(conv.dtype) != 2 || conv.result_dtype != conv.dtype)
    return Decline("it takes only bf16 and fp16, and gives the same");
  if (const OptionalTensor& residual = conv.fusion.residual;
      residual &&
      (residual.dtype != conv.dtype || !HaveSameStrides(residual.layout, conv.result) ||
       ChannelVector(residual.layout, conv.groups) < ChannelVector(conv.result, conv.groups)))
    return Decline("a residual must have the result's dtype, strides and alignment");
  return SupportsHopper(conv, device);
}

// The rules that depend on sizes, which the enumeration also has to test.
absl::Status CheckSizes(const LoweredConv& conv, const DeviceDescription& device,
                        const Tiling& tiling, const BandedSharedMemory& memory) {
  HALOCONV_RETURN_IF_ERROR(FitsSharedMemory(memory.total, device));
  const auto strides = [](const Layout& layout) {
    return Extent{layout.outer, layout.space[1], layout.space[2]};
  };
  if (!SegmentsFit(memory.source.sides, strides(conv.source)) ||
      !SegmentsFit(memory.result.sides, strides(conv.result))) {
    return Invalid("a work item's plane must span under 2^31 elements of each tensor");
  }
  if (CountPixelTiles(conv, tiling.work) * ChannelTiles(conv) >= int64_t{1} << 30)
    return Invalid("there must be under 2^30 work items");
  return absl::OkStatus();
}

absl::Status Validate(const LoweredConv& conv, const DeviceDescription& device,
                      const Tiling& tiling) {
  const Extent& pixels = tiling.work.pixels;
  const int folded = tiling.registers.folded_axis;
  if (folded == kNoAxis ? pixels[0] != 1 : folded != 0 || !CanFold(conv.axes[0])) {
    return Invalid(
        "only the depth can be folded, at stride 1 and dilation 1, and otherwise "
        "work.pixels.depth must be 1");
  }
  if (FindBandedVariant(conv, tiling) < 0) {
    const auto format = [](std::string* out, const BandedVariant& variant) {
      absl::StrAppend(out, variant.tiles * kBandedTileOutputs,
                      variant.fold > 1 ? absl::StrCat(" with ", variant.fold, " folded taps") : "");
    };
    return Invalid("registers.rows must be one of ", absl::StrJoin(kBandedVariants, ", ", format));
  }
  if (pixels[2] % kSegment != 0 ||
      tiling.work.batch * pixels[1] * pixels[2] > tiling.registers.rows) {
    return Invalid("work.pixels.width must be a multiple of ", kSegment,
                   ", and one plane of a work item must fit registers.rows");
  }
  if (!tiling.registers.patches && (!CanStack(conv) || pixels[1] % StackedRows(tiling) != 0)) {
    return Invalid(
        "RUNS needs stride 1 and dilation 1 along the height, and a work.pixels.height that is a "
        "multiple of ",
        StackedRows(tiling));
  }
  if (tiling.stages.input > MostStages(conv))
    return Invalid("stages.input must be 1, or 2 for a source without vectors of channels");
  return CheckSizes(conv, device, tiling, BandedSharedMemory(conv, tiling));
}

class Enumerator {
 public:
  explicit Enumerator(const TilerQuery& query)
      : query_(query),
        conv_(query.conv),
        processors_(query.device.cuda().multiprocessors()),
        source_vector_(ChannelVector(conv_.source, conv_.groups)) {}

  std::vector<Candidate> Run() {
    for (const BandedVariant& variant : kBandedVariants) {
      if (variant.fold > 1 && (variant.fold != conv_.axes[0].kernel || !CanFold(conv_.axes[0])))
        continue;
      const int64_t segments = int64_t{variant.tiles} * kBandedTileOutputs / kSegment;
      const int64_t row_segments = CeilDiv(conv_.axes[2].out_size, kSegment);
      int64_t last = 0;
      for (int64_t most = 1; most <= segments; most *= 2) {
        const int64_t across = EvenPart(row_segments, most);
        if (std::exchange(last, across) == across) continue;
        const int64_t rows = EvenPart(conv_.axes[1].out_size, segments / across);
        // Few rows waste loads on the halo, and narrow ones do too, unless the image is no larger.
        if (rows < std::min<int64_t>(4, conv_.axes[1].out_size)) continue;
        if (across < std::min<int64_t>(2, row_segments)) continue;
        Add(variant, across, rows, /*patches=*/true);
        if (rows % 8 != 0 && RoundUp(rows, 8) * across <= segments)
          Add(variant, across, RoundUp(rows, 8), true);
        if (CanStack(conv_) && conv_.axes[1].kernel > 1 && most <= 16) {
          const int64_t stacks =
              EvenPart(CeilDiv(conv_.axes[1].out_size, variant.tiles), 16 / most);
          Add(variant, most, stacks * variant.tiles, false);
        }
      }
    }
    return std::move(candidates_);
  }

 private:
  void Add(const BandedVariant& variant, int64_t across, int64_t rows, bool patches) {
    const int64_t outputs = int64_t{variant.tiles} * kBandedTileOutputs;
    // Offsets inside an item have 32 bits.
    const int64_t apart =
        std::max({std::abs(conv_.source.outer), std::abs(conv_.result.outer), int64_t{1}});
    const int64_t samples = std::min(outputs / (rows * across * kSegment), 1 + (1 << 30) / apart);
    Tiling tiling{
        .work = {EvenPart(conv_.batch, samples), {1, rows, across * kSegment}},
        .registers = {
            .rows = outputs, .patches = patches, .folded_axis = variant.fold > 1 ? 0 : kNoAxis}};
    int64_t most_resident = 0;
    // One stage is for when two leave less room.
    for (tiling.stages.input = MostStages(conv_); tiling.stages.input > 0; --tiling.stages.input) {
      tiling.work.pixels[0] = 1;
      const BandedSharedMemory memory(conv_, tiling);
      const int64_t resident = std::min<int64_t>(variant.Blocks(source_vector_ > 1),
                                                 BlocksBySharedMemory(memory.total, query_.device));
      if (resident <= most_resident || !CheckSizes(conv_, query_.device, tiling, memory).ok())
        continue;
      most_resident = resident;
      tiling.work.workers =
          std::clamp<int64_t>(resident * processors_ / ChannelTiles(conv_), 1, kMaxTilingValue);
      if (variant.fold > 1) {
        const int64_t planes = conv_.axes[0].out_size;
        tiling.work.pixels[0] =
            StreamedPlanes(planes, variant.fold - 1, CountPixelTiles(conv_, tiling.work) / planes,
                           tiling.work.workers);
      }
      const double microseconds = EstimateBanded(query_, variant, tiling, memory, resident);
      tiling.work.workers =
          RenewedWorkers(conv_, kBandedChannels, tiling.work.workers, microseconds);
      candidates_.emplace_back(tiling, microseconds);
    }
  }

  const TilerQuery& query_;
  const LoweredConv& conv_;
  const int64_t processors_;
  const int source_vector_;

  std::vector<Candidate> candidates_;
};

std::vector<Candidate> Enumerate(const TilerQuery& query) { return Enumerator(query).Run(); }

// Where a band is cut into several steps, an output's place in its segment decides how.
Extent Grid(const LoweredConv& conv, const Tiling& /*tiling*/) {
  return {1, 1, Band(conv.axes[2]).steps > 1 ? kSegment : 1};
}

}  // namespace

const Tiler kBandedTiler = {.fields = kFields,
                            .supports = Supports,
                            .enumerate = Enumerate,
                            .validate = Validate,
                            .footprint = WithoutWorkspace,
                            .packing = CudaPacking,
                            .grid = Grid};

}  // namespace haloconv::cuda
