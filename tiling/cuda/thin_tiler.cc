#include <algorithm>

#include "absl/strings/str_join.h"
#include "tiling/cuda/costs.h"
#include "tiling/cuda/thin_geometry.h"
#include "tiling/cuda/tilers.h"

namespace haloconv::cuda {
namespace {

constexpr TilingField kFields[] = {{"work.pixels"}, {"work.workers"}, {"registers.columns"}};

int64_t CountItems(const LoweredConv& conv, const Extent& pixels) {
  return CountPixelTiles(conv, {.batch = 1, .pixels = pixels});
}

absl::Status Supports(const LoweredConv& conv, const DeviceDescription& device) {
  constexpr int64_t kMostChannels = 15;
  constexpr int64_t kMostTerms = 2048;
  // Past this no box fits shared memory, and its size could overflow.
  constexpr int64_t kLongestReach = 4096;
  if (conv.groups > 1 || conv.in_channels > kMostChannels)
    return Decline("it takes one group of up to ", kMostChannels, " input channels");
  if (conv.Phases() > 1) return Decline("it takes transposed layers only at stride 1");
  if (SizeOf(conv.dtype) != 2) return Decline("it takes only bf16 and fp16");
  HALOCONV_RETURN_IF_ERROR(SupportsHopper(conv, device));
  if (conv.fusion.residual && !HaveSameStrides(conv.fusion.residual.layout, conv.result))
    return Decline("a residual must have the result's strides");
  for (const LoweredAxis& axis : conv.axes) {
    if (axis.Halo() + axis.in_stride > kLongestReach)
      return Decline("a filter and its stride may span ", kLongestReach, " elements at most");
  }
  if (conv.in_channels * Volume(conv.Kernel()) > kMostTerms)
    return Decline("it takes sums of up to ", kMostTerms, " terms");
  return KeepsAccuracy(conv);
}

// The rules that depend on sizes, which the enumeration also has to test.
absl::Status CheckSizes(const LoweredConv& conv, const DeviceDescription& device,
                        const Tiling& tiling, const ThinSharedMemory& memory) {
  HALOCONV_RETURN_IF_ERROR(FitsSharedMemory(memory.total, device));
  const SourceRows rows(conv);
  if (!SegmentsFit(memory.source, rows.strides, rows.planes, conv.source.channel) ||
      !SegmentsFit(memory.result, conv.result.space)) {
    return Invalid("a work item may have ", kMaxSegmentSides[0], " planes, ", kMaxSegmentSides[1],
                   " rows and ", kMaxSegmentSides[2] * kSegment,
                   " elements in a row, which span under 2^31 elements of each tensor");
  }
  const int64_t row =
      (conv.axes[2].out_size * conv.axes[2].in_stride + conv.axes[2].in_size) * rows.pixel;
  if (row >= int64_t{1} << 30 ||
      CountItems(conv, tiling.work.pixels) * CeilDiv(conv.out_channels, tiling.registers.columns) >=
          int64_t{1} << 30) {
    return Invalid("there must be under 2^30 work items, and under 2^29 elements in a row");
  }
  return absl::OkStatus();
}

absl::Status Validate(const LoweredConv& conv, const DeviceDescription& device,
                      const Tiling& tiling) {
  if (!std::ranges::contains(kThinColumns, tiling.registers.columns))
    return Invalid("registers.columns must be one of ", absl::StrJoin(kThinColumns, ", "));
  constexpr int64_t kMostOutputs = 1 << 16;
  if (tiling.work.pixels[2] % kSegment != 0 || Volume(tiling.work.pixels) > kMostOutputs) {
    return Invalid("work.pixels must have a width that is a multiple of ", kSegment,
                   ", and at most ", kMostOutputs, " outputs");
  }
  return CheckSizes(conv, device, tiling, ThinSharedMemory(conv, tiling));
}

// Fitted, like the halo kernel's. In cycles. For one tile and one chunk of terms:
constexpr double kGatherCycles = 89;
constexpr double kPairedFactor = 0.67;
constexpr double kChunkLatencyCycles = 210;
// For storing one tile, and each of its columns.
constexpr double kTileCycles = 110;
constexpr double kVectorColumnCycles = 2.3;
constexpr double kElementColumnCycles = 4.1;
constexpr double kFinishColumnCycles = 2;
constexpr double kStoreLatencyFactor = 3.4;
// For each item, and each access that loads its box.
constexpr double kItemCycles = 350;
constexpr double kAccessCycles = 2.3;
constexpr double kStartCycles = 1900;
constexpr double kWeightChunkCycles = 680;
// The part of one item's time that the last blocks run alone.
constexpr double kEndExposure = 0.18;

double Estimate(const TilerQuery& query, const Tiling& tiling, const ThinSharedMemory& memory,
                int64_t resident) {
  const LoweredConv& conv = query.conv;
  const int64_t items = CountItems(conv, tiling.work.pixels);
  const int64_t workers = std::min(items, tiling.work.workers);
  const int64_t blocks = CeilDiv(workers * CeilDiv(conv.out_channels, tiling.registers.columns),
                                 query.device.cuda().multiprocessors());
  const double together = Real(std::min(resident, blocks));
  const double columns = Real(tiling.registers.columns);
  const double chunks = Real(memory.terms.chunks);
  const bool vector_stores =
      HasResultVectors(conv) || (HasPixelVectors(conv) && conv.axes[2].out_size % kSegment == 0);
  const double storing = kTileCycles +
                         (vector_stores ? kVectorColumnCycles : kElementColumnCycles) * columns +
                         (conv.fusion.active ? kFinishColumnCycles * columns : 0);
  const double gathering = kGatherCycles * (memory.terms.paired ? kPairedFactor : 1);
  const double tile =
      SoftMax(chunks * (gathering + columns / 2) + storing,
              (chunks * (kChunkLatencyCycles + columns) + kStoreLatencyFactor * storing) /
                  (kThinWarpgroups * together));
  const SourceRows rows(conv);
  const int64_t alignment = conv.axes[2].in_size * rows.pixel | rows.strides[1] | kSegment;
  const double accesses =
      Real(memory.stage / kSegmentBytes) / Real(rows.strides[2] == 1 ? alignment & -alignment : 1);
  const double item = kItemCycles + kAccessCycles * accesses +
                      Real(RoundUp(memory.result_entries / 8, kThinWarpgroups)) * tile;
  const double ends = kStartCycles + kWeightChunkCycles * chunks + kEndExposure * together * item;
  const double rounds = Real(items) / Real(workers) * Real(blocks);
  return kLaunchMicroseconds + ends / kCyclesPerMicrosecond +
         PartialSectorMicroseconds(conv, 16, true) +
         SoftMax(std::max(rounds, 1.0) * item / kCyclesPerMicrosecond,
                 MemoryMicroseconds(MovedBytes(conv), query.device));
}

// Rows are as long as they can be, since both tensors move along them.
Extent ChoosePixels(const LoweredConv& conv, int64_t outputs, int64_t widest) {
  const int64_t width =
      EvenPart(CeilDiv(conv.axes[2].out_size, kSegment), std::min(outputs, widest) / kSegment) *
      kSegment;
  const int64_t rows = outputs / width;
  const int64_t planes = conv.axes[0].kernel > 1 && rows >= 8 ? 2 : 1;
  const int64_t height = EvenPart(conv.axes[1].out_size, rows / planes);
  return {EvenPart(conv.axes[0].out_size, rows / height), height, width};
}

std::vector<Candidate> Enumerate(const TilerQuery& query) {
  const LoweredConv& conv = query.conv;
  std::vector<Candidate> candidates;
  const int64_t fewest_tiles = CeilDiv(conv.out_channels, kThinColumns.back());
  int64_t last_columns = 0;
  for (const int64_t tiles : {fewest_tiles, 2 * fewest_tiles}) {
    const int64_t columns =
        *std::ranges::lower_bound(kThinColumns, CeilDiv(conv.out_channels, tiles));
    if (std::exchange(last_columns, columns) == columns) continue;
    Extent last = {};
    for (const int64_t outputs : {128, 256, 512, 1024, 2048}) {
      Tiling tiling{
          .work = {.pixels = ChoosePixels(conv, outputs, conv.axes[1].out_size > 1 ? 128 : 512)},
          .registers = {.columns = columns}};
      if (std::exchange(last, tiling.work.pixels) == tiling.work.pixels) continue;
      const ThinSharedMemory memory(conv, tiling);
      const int64_t resident = std::min<int64_t>(ThinBlocks(columns, conv.fusion.active),
                                                 BlocksBySharedMemory(memory.total, query.device));
      if (resident == 0 || !CheckSizes(conv, query.device, tiling, memory).ok()) continue;
      tiling.work.workers = std::clamp<int64_t>(
          resident * query.device.cuda().multiprocessors() / CeilDiv(conv.out_channels, columns), 1,
          kMaxTilingValue);
      candidates.emplace_back(tiling, Estimate(query, tiling, memory, resident));
    }
  }
  return candidates;
}

}  // namespace

const Tiler kThinTiler = {kFields, Supports, Enumerate, Validate, WithoutWorkspace, CudaPacking};

}  // namespace haloconv::cuda
