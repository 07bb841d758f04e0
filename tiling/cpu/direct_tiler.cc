#include <algorithm>

#include "platform/status.h"
#include "tiling/cpu/blocking.h"
#include "tiling/cpu/tilers.h"

namespace haloconv::cpu {
namespace {

constexpr TilingField kFields[] = {
    {"work.batch"},      {"work.pixels"},
    {"work.channels"},   {"work.workers"},
    {"registers.rows"},  {"registers.columns"},
    {"staged.channels"}, {"staged.taps"},
    {"staged.slabs"},    {"resident_weights", true},
};

absl::Status Supports(const LoweredConv& conv, const DeviceDescription& device) {
  if (conv.pass == Pass::kWeightGradient) return Decline("it does not compute weight gradients");
  return SupportsCpu(conv, device);
}

absl::Status Validate(const LoweredConv& conv, const DeviceDescription& device,
                      const Tiling& tiling) {
  if (tiling.staged.slabs > kMaxStagedSlabs) {
    return Invalid("staged.slabs must be at most ", kMaxStagedSlabs);
  }
  return ValidateBlocking(conv, device, tiling);
}

Footprint Measure(const LoweredConv& conv, const Tiling& tiling) {
  const int64_t packed = Panels(conv, tiling) * PanelWords(conv, tiling);
  return FootprintOf(tiling, Scratch(conv, tiling).Words(), tiling.resident_weights ? packed : 0,
                     packed);
}

std::string Packing(const Tiling& tiling) {
  const Tiling::Staged& staged = tiling.staged;
  return absl::StrCat("cpu panels ", tiling.registers.columns, "/", staged.channels, "/",
                      staged.taps[0], "x", staged.taps[1], "x", staged.taps[2]);
}

// Depends only on the filter, so that neither the image, the batch nor the thread count changes the
// order of a sum or the packed layout.
Tiling::Staged ChooseStaged(const LoweredConv& conv) {
  constexpr int64_t kTermsPerStep = 640;
  constexpr int64_t kMostChannels = 256;
  Tiling::Staged staged{.taps = ChooseTaps(conv)};
  const int64_t taps = Volume(staged.taps);
  const int64_t slabs = std::clamp<int64_t>(MostSlabs(conv, staged.taps), 1, kMaxStagedSlabs);
  const int64_t most = std::clamp(MostTerms(conv) / taps / kBlock * kBlock, kBlock, kMostChannels);
  const int64_t room = std::clamp(RoundUp(kTermsPerStep / (taps * slabs), kBlock), kBlock, most);
  staged.channels = std::min(conv.in_channels, RoundUp(EvenPart(conv.in_channels, room), kBlock));
  staged.slabs = EvenPart(slabs, std::max<int64_t>(1, std::min(2 * kTermsPerStep, MostTerms(conv)) /
                                                          (taps * staged.channels)));
  return staged;
}

// The microkernels of one output row, per term.
double RowCycles(const TilerQuery& query, const Tiling::Registers& registers, int64_t length,
                 int64_t tile) {
  const auto cycles = [&](int64_t pixels) {
    if (pixels == 0) return 0.0;
    const double calls = Real(CeilDiv(pixels, registers.rows));
    return calls * TermCycles(query, Real(pixels) / calls, registers.columns);
  };
  return Real(length / tile) * cycles(tile) + cycles(length % tile);
}

Effort Estimate(const TilerQuery& query, const Tiling& tiling, Feed feed) {
  constexpr double kCallCycles = 40;
  constexpr double kSlabCycles = 150;
  // Memory is slow to start on each row of a slab, and on each range of a pixel's channels.
  constexpr double kStagedRowCycles = 200;
  constexpr double kRangeCycles = 40;
  const LoweredConv& conv = query.conv;
  const DeviceDescription::Cpu& cpu = query.device.cpu();
  const Scratch scratch(conv, tiling);
  const Extent outputs = conv.PhaseOutputs();
  const int64_t tiles = CountPixelTiles(conv, tiling.work);
  const int64_t ranges = CeilDiv(conv.out_channels, tiling.work.channels);
  const int64_t items = tiles * conv.groups * ranges;
  const double panels = Real(Panels(conv, tiling));
  const bool along_batch = feed != Feed::kSlabs && outputs[2] == 1;
  // The rows of a pointwise layer's tile join up.
  const bool joined = !along_batch && IsPointwise(conv) && tiling.work.pixels[2] == outputs[2];
  const int64_t length = along_batch ? conv.batch : joined ? Volume(outputs) : outputs[2];
  const double rows = Real(conv.batch * Volume(outputs) / length);
  const double terms = Real(Volume(conv.Kernel()) * conv.in_channels);
  const double slabs = Real(MostSlabs(conv, tiling.staged.taps) * conv.Phases());
  const double chunks = Real(CeilDiv(conv.in_channels, tiling.staged.channels));
  const double steps = std::max(slabs / Real(tiling.staged.slabs), Real(conv.Phases())) * chunks;

  const int64_t tile = along_batch ? tiling.work.batch
                       : joined    ? Volume(tiling.work.pixels)
                                   : tiling.work.pixels[2];
  double cycles =
      rows * (Real(conv.groups) * terms * RowCycles(query, tiling.registers, length, tile) +
              panels * steps * kCallCycles * Real(CeilDiv(length, tiling.registers.rows)));
  const int64_t staged = feed == Feed::kSlabs ? tiling.staged.channels : conv.in_channels;
  const Extent box = feed == Feed::kSlabs ? scratch.box : SpanOf(conv, tiling.work.pixels);
  const double staging =
      Real(tiling.work.batch) * Real(box[0]) * Real(box[1]) *
      (kStagedRowCycles +
       Real(box[2]) * CopyCycles(conv.source, staged, conv.dtype,
                                 feed == Feed::kSlabs ? conv.axes[2].in_stride : 1));
  cycles += Real(items) * slabs * chunks * kSlabCycles;
  if (feed == Feed::kSlabs) cycles += Real(items) * slabs * chunks * staging;
  if (feed == Feed::kSpan) cycles += Real(items * conv.Phases()) * staging / 2;
  if (feed == Feed::kInPlace)
    cycles += Real(ranges * conv.groups) * rows * Real(length) * terms / kBlock;
  const double results = Real(conv.batch * Volume(conv.OutSize()));
  cycles += results * CopyCycles(conv.result, conv.groups * conv.out_channels, conv.result_dtype,
                                 conv.axes[2].out_stride);
  if (conv.result.channel == 1) cycles += kRangeCycles * results * Real(ranges - 1);

  const int64_t packed = Panels(conv, tiling) * PanelWords(conv, tiling);
  const double weights = Real(packed);
  const double packing = weights * kPackingCycles;
  cycles +=
      StreamCycles(query.device, 4 * weights * Real(tiles), 4 * (weights + Real(scratch.Words())));
  if (!query.prepacked) {
    cycles += tiling.resident_weights ? packing + weights * 4 / kMemoryBytesPerCycle
                                      : packing * Real(tiles);
  }
  // The next item's source is prefetched while this one's is in use.
  const double source = Real(tiling.work.batch * tiling.staged.channels) * Real(Volume(box));
  const double cache_load = 4 *
                            (Real(scratch.Words()) + (feed == Feed::kInPlace ? 2 * source : 0)) /
                            Real(cpu.l2_bytes());
  cycles *= 1 + 0.1 * std::clamp(cache_load - 0.5, 0.0, 3.0);
  return {cycles, items, scratch.Words(), tiling.resident_weights && !query.prepacked ? packed : 0};
}

void AddCandidates(const TilerQuery& query, Tiling tiling, Feed feed, int64_t registers,
                   SumOrder& order) {
  const LoweredConv& conv = query.conv;
  const int64_t columns = tiling.registers.columns;
  const int64_t blocks = CeilDiv(conv.out_channels, columns);
  tiling.registers.rows = std::min(MostRows(columns / query.device.cpu().lanes(), registers),
                                   feed == Feed::kSlabs ? kMaxRows : kMaxRowsInPlace);
  int64_t last_pixels = 0;
  for (int64_t pixels : {48, 192, 448, 1024}) {
    ChoosePixels(conv, pixels, tiling.registers.rows, tiling);
    const int64_t chosen = tiling.work.batch * Volume(tiling.work.pixels);
    if (std::exchange(last_pixels, chosen) == chosen) continue;
    int64_t last_blocks = 0;
    for (int64_t channels : {64, 128, 512}) {
      const int64_t taken = EvenPart(blocks, CeilDiv(channels, columns));
      if (std::exchange(last_blocks, taken) == taken) continue;
      tiling.work.channels = taken * columns;
      for (bool resident : {true, false}) {
        if (query.prepacked && !resident) continue;
        tiling.resident_weights = resident;
        order.Add(tiling, Estimate(query, tiling, feed));
      }
    }
  }
}

std::vector<Candidate> Enumerate(const TilerQuery& query, int64_t registers) {
  const LoweredConv& conv = query.conv;
  const int64_t lanes = query.device.cpu().lanes();
  std::vector<Candidate> candidates;
  candidates.reserve(96);
  SumOrder order(query, candidates);
  Tiling tiling{.staged = ChooseStaged(conv)};
  const Feed feed = FeedOf(conv, tiling);
  for (int64_t vectors = 1; vectors <= kMaxVectors; ++vectors) {
    tiling.registers.columns = vectors * lanes;
    if (tiling.registers.columns >= conv.out_channels + lanes) break;
    AddCandidates(query, tiling, feed, registers, order);
  }
  order.Finish();
  return candidates;
}

absl::Status SupportsPairs(const LoweredConv& conv, const DeviceDescription& device) {
  const std::string& set = device.cpu().instruction_set();
  if (set != kPairSet && set != kEmulatingSet)
    return Decline("it needs the dot products of ", kPairSet);
  if (conv.dtype != DType::kBf16) return Decline("it takes only bf16");
  const Layout& source = conv.source;
  const int64_t any =
      conv.in_channels | source.outer | source.space[0] | source.space[1] | source.space[2];
  if (source.channel != 1 || any % 2 != 0 || source.alignment < 4) {
    return Decline("it needs a source whose channels lie in aligned pairs");
  }
  return Supports(conv, device);
}

absl::Status SupportsQuads(const LoweredConv& conv, const DeviceDescription& device) {
  const std::string& set = device.cpu().instruction_set();
  if (set != kQuadSet && set != kPairSet && set != kEmulatingSet)
    return Decline("it needs the dot products of ", kQuadSet);
  if (conv.weight_dtype != DType::kInt8 || conv.fusion.weight_zero_point != 0 ||
      conv.fusion.weight_zero_points) {
    return Decline("it takes only int8 weights without zero points");
  }
  return Supports(conv, device);
}

// Other processors have no instruction that multiplies and adds pairs.
absl::Status SupportsShorts(const LoweredConv& conv, const DeviceDescription& device) {
  const std::string& set = device.cpu().instruction_set();
  if (!set.starts_with("AVX") && !set.starts_with("SSE"))
    return Decline("it needs an x86 processor");
  if (!IsByte(conv.dtype)) return Decline("it takes only bytes");
  const LoweredAxis& width = conv.axes[2];
  if (SuitsSpans(conv) && width.kernel > 1 && width.kernel == width.in_stride)
    return Decline("it would gather patches of few channels tap by tap");
  return Supports(conv, device);
}

template <int kPacking>
std::vector<Candidate> EnumerateInWords(const TilerQuery& query) {
  const DeviceDescription::Cpu& cpu = query.device.cpu();
  const Words words = WordsOf(query.conv.dtype, kPacking);
  // Pairs of int16 are multiplied into a register of their own, and then added.
  std::vector<Candidate> candidates =
      Enumerate({InWords(query.conv, kPacking), query.device, query.prepacked, query.exhaustive,
                 query.workspace_limit},
                cpu.vector_registers() - (words == Words::kShorts ? 1 : 0));
  if ((words == Words::kPairs || words == Words::kQuads) &&
      cpu.instruction_set() == kEmulatingSet) {
    constexpr double kEmulation = 3;
    for (Candidate& candidate : candidates) candidate.microseconds *= kEmulation;
  }
  return candidates;
}

template <int kPacking>
constexpr Tiler InWordsOf(decltype(Tiler::supports) supports) {
  return {kFields,
          supports,
          EnumerateInWords<kPacking>,
          [](const LoweredConv& conv, const DeviceDescription& device, const Tiling& tiling) {
            return Validate(InWords(conv, kPacking), device, tiling);
          },
          [](const LoweredConv& conv, const Tiling& tiling) {
            return Measure(InWords(conv, kPacking), tiling);
          },
          [](const Tiling& tiling) {
            return absl::StrCat(Packing(tiling), ", ", kPacking, " to a word");
          }};
}

}  // namespace

const Tiler kDirectTiler = InWordsOf<1>(Supports);
const Tiler kDirectPairsTiler = InWordsOf<2>(SupportsPairs);
const Tiler kDirectShortsTiler = InWordsOf<2>(SupportsShorts);
const Tiler kDirectQuadsTiler = InWordsOf<4>(SupportsQuads);

}  // namespace haloconv::cpu
