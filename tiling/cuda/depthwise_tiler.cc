#include <algorithm>

#include "tiling/cuda/copy_rules.h"
#include "tiling/cuda/costs.h"
#include "tiling/cuda/depthwise_geometry.h"
#include "tiling/cuda/tilers.h"

namespace haloconv::cuda {
namespace {

constexpr TilingField kFields[] = {
    {"work.batch"}, {"work.pixels"}, {"staged.taps"}, {"source_copy_mib", true}};

// The kernel loads whole words.
bool NeedsCopy(const LoweredConv& conv) {
  return SizeOf(conv.dtype) < 4 && !HasChannelVectors(conv.source, conv.groups, conv.dtype, 4);
}

int64_t CountSlabs(const LoweredConv& conv, const Extent& taps) {
  const Slabs slabs(conv, taps);
  int64_t count = 0;
  for (int64_t index = 0; index < conv.Phases(); ++index) count += slabs.Count(conv.PhaseAt(index));
  return count;
}

absl::Status Supports(const LoweredConv& conv, const DeviceDescription& device) {
  if (conv.pass == Pass::kWeightGradient) return Decline("it does not compute weight gradients");
  if (conv.in_channels != 1 || conv.out_channels != 1) return Decline("the layer is not depthwise");
  // It keeps one running sum, whose roundings add up.
  constexpr int64_t kMostTaps = 4096;
  if (SizeOf(conv.result_dtype) != 2 && Volume(conv.Kernel()) > kMostTaps * conv.Phases())
    return Decline("it takes up to ", kMostTaps, " taps, unless the result has 16 bits");
  if (conv.Phases() > kMaxListedPhases)
    return Decline("it takes up to ", kMaxListedPhases, " phases");
  return SupportsCuda(conv, device);
}

absl::Status Validate(const LoweredConv& conv, const DeviceDescription& device,
                      const Tiling& tiling) {
  const Extent& pixels = tiling.work.pixels;
  if (pixels[1] % kStripRows != 0 || pixels[2] % kStripWidth != 0 || Strips(tiling) > kMaxStrips) {
    return Invalid("work.batch and work.pixels must make at most ", kMaxStrips, " whole strips of ",
                   kStripRows, " by ", kStripWidth);
  }
  const Slabs slabs(conv, tiling.staged.taps);
  for (int i = 0; i < kAxes; ++i) {
    if (slabs.pitch()[i] != 1 && tiling.staged.taps[i] != 1) {
      return Invalid("staged.taps must be 1 along a dilated axis");
    }
  }
  if (CountSlabs(conv, tiling.staged.taps) > kMaxDepthwiseSlabs) {
    return Invalid("staged.taps must cut the filter into at most ", kMaxDepthwiseSlabs, " slabs");
  }
  HALOCONV_RETURN_IF_ERROR(FitsSharedMemory(
      DepthwiseSharedBytes(MergeAllGroups(conv), tiling, slabs.BoxFor(pixels)), device));
  if (DepthwiseItems(WithRows(MergeAllGroups(conv)), tiling) >= int64_t{1} << 31) {
    return Invalid("there must be under 2^31 work items");
  }
  return ValidateCopy(MergeAllGroups(conv), tiling, NeedsCopy(conv));
}

// Counts the instructions that a block's warps issue, and the loads that they wait for.
double Estimate(const TilerQuery& query, const LoweredConv& conv, const Tiling& tiling,
                const Extent& box, double slabs) {
  constexpr double kIssueRate = 3.7;
  constexpr double kWarpInstructions = 280;
  constexpr double kFinishInstructions = 650;
  constexpr double kMemoryExposure = 0.38;
  constexpr double kLatencyCycles = 1400;
  constexpr double kL2BytesPerCycle = 23;

  const DeviceDescription::Cuda& cuda = query.device.cuda();
  const Extent& taps = tiling.staged.taps;
  const int64_t warps = CeilDiv(Strips(tiling), 2);
  const double runs = Real(CeilDiv(taps[2], kMaxTapRun));
  const double all_taps = Real(Volume(conv.Kernel())) / Real(conv.Phases());
  const double rows_read = all_taps / Real(taps[2]) * (1 + 1 / Real(taps[1]));
  const double multiplying = (IsByte(conv.dtype) ? 59 : 31) * all_taps +
                             rows_read * 3 * (Real(taps[2]) + runs * kStripWidth);
  const double storing = StripEndOf(conv) == StripEnd::kFragments ? kFinishInstructions
                         : HasChannelVectors(conv.result, conv.out_channels, conv.dtype, 4)
                             ? kWarpInstructions
                             : 3000;
  const double staged = slabs * Real(tiling.work.batch * Volume(box));
  const double loading = staged * Real(SizeOf(conv.dtype)) / 2 *
                         (HasChannelVectors(conv.source, conv.in_channels, conv.dtype) ? 1.5 : 5);
  const double issuing =
      (Real(warps) * (multiplying + storing + 150 * slabs) + loading + 30 * all_taps) / kIssueRate;
  const double busy =
      std::max(issuing, staged * Real(kDepthwiseChannels * SizeOf(conv.dtype)) / kL2BytesPerCycle);
  const int64_t resident_warps = 512 / DepthwiseRegisters(StripEndOf(conv), SizeOf(conv.dtype)) * 4;
  const int64_t resident =
      std::min(resident_warps / warps,
               BlocksBySharedMemory(DepthwiseSharedBytes(conv, tiling, box), query.device));
  const double blocks = Real(CeilDiv(DepthwiseItems(conv, tiling), cuda.multiprocessors()));
  const double waiting = (slabs * kLatencyCycles + 0.5 * busy) / std::min(Real(resident), blocks);
  const double bytes =
      Real(conv.batch * conv.in_channels) *
      Real(Volume(conv.InSize()) * SizeOf(conv.dtype) + Volume(conv.OutSize()) * ResultBytes(conv));
  const double computing = blocks * (busy + waiting) / kCyclesPerMicrosecond;
  const double memory = MemoryMicroseconds(bytes, query.device);
  return kLaunchMicroseconds + std::max(computing, memory) +
         kMemoryExposure * std::min(computing, memory);
}

// All taps in one slab, or fewer planes or rows of them.
std::vector<Extent> ListCuts(const LoweredConv& conv) {
  Extent all = Slabs::AllTaps(conv);
  const Extent pitch = Slabs(conv, all).pitch();
  for (int i = 0; i < kAxes; ++i) all[i] = pitch[i] == 1 ? EvenPart(all[i], 256) : 1;
  std::vector<Extent> cuts = {all};
  if (all[0] > 3) cuts.push_back({EvenPart(all[0], 3), all[1], all[2]});
  if (all[0] > 1) cuts.push_back({1, all[1], all[2]});
  if (all[1] > 8) cuts.push_back({1, EvenPart(all[1], 8), all[2]});
  return cuts;
}

// `query` has been through MergeAllGroups.
std::vector<Candidate> EnumerateInPlace(const TilerQuery& query) {
  const LoweredConv conv = WithRows(query.conv);
  const Extent outputs = conv.PhaseOutputs();
  std::vector<Candidate> candidates;
  for (const Extent& taps : ListCuts(conv)) {
    const int64_t count = CountSlabs(conv, taps);
    if (count > kMaxDepthwiseSlabs) continue;
    const Slabs slabs(conv, taps);
    std::vector<Extent> seen;
    for (int64_t strips : {8, 16, kMaxStrips}) {
      for (int64_t across : {2, 4, 8}) {
        for (int64_t planes : {1, 2, 4}) {
          if (planes > 1 && taps[0] == 1) break;
          Extent tile = {EvenPart(outputs[0], planes), 1,
                         EvenPart(CeilDiv(outputs[2], kStripWidth), across)};
          if (Volume(tile) > strips) continue;
          tile[1] = EvenPart(CeilDiv(outputs[1], kStripRows), strips / Volume(tile));
          const Tiling tiling{.work = {EvenPart(conv.batch, strips / Volume(tile)),
                                       {tile[0], tile[1] * kStripRows, tile[2] * kStripWidth}},
                              .staged = {.taps = taps}};
          tile[0] += tiling.work.batch * kMaxStrips;
          if (std::ranges::contains(seen, tile)) continue;
          seen.push_back(tile);
          const Extent box = slabs.BoxFor(tiling.work.pixels);
          if (DepthwiseSharedBytes(conv, tiling, box) > query.device.cuda().shared_memory_bytes() ||
              DepthwiseItems(conv, tiling) >= int64_t{1} << 31) {
            continue;
          }
          candidates.emplace_back(
              tiling, Estimate(query, conv, tiling, box,
                               static_cast<double>(count) / static_cast<double>(conv.Phases())));
        }
      }
    }
  }
  return candidates;
}

std::vector<Candidate> Enumerate(const TilerQuery& query) {
  const LoweredConv merged = MergeAllGroups(query.conv);
  const TilerQuery whole{merged, query.device, query.prepacked, query.exhaustive,
                         query.workspace_limit};
  if (!NeedsCopy(query.conv)) return EnumerateInPlace(whole);
  std::vector<Candidate> candidates = EnumerateWithCopy(whole, EnumerateInPlace);
  std::erase_if(candidates, [&](const Candidate& each) {
    return !Validate(query.conv, query.device, each.tiling).ok();
  });
  return candidates;
}

Footprint Measure(const LoweredConv& conv, const Tiling& tiling) {
  const int64_t copy = tiling.source_copy_mib * kMebibyte;
  return {copy, copy, PackedBytes(conv)};
}

}  // namespace

const Tiler kDepthwiseTiler = {kFields, Supports, Enumerate, Validate, Measure, CudaPacking};

}  // namespace haloconv::cuda
