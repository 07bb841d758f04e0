// Rules, choices and costs that the CPU tilers share.
#ifndef HALOCONV_TILING_CPU_BLOCKING_H_
#define HALOCONV_TILING_CPU_BLOCKING_H_

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

#include "tiling/cpu/geometry.h"
#include "tiling/tiler.h"

namespace haloconv::cpu {

// The cost models count cycles of a core with two FMA pipes and two load ports.
inline constexpr double kCyclesPerMicrosecond = 3500;
inline constexpr double kMemoryBytesPerCycle = 6;
// For each weight.
inline constexpr double kPackingCycles = 0.7;
inline constexpr double kWakeUpMicroseconds = 4;

// Lets a kernel align its workspace to a cache line.
inline constexpr int64_t kAlignmentSlack = 64;

// Keeps the default tilings' scratch well inside the default workspace limit on any core count.
inline constexpr int64_t kScratchBudget = int64_t{128} << 20;

// Longer running sums would break the accuracy contract.
inline constexpr int64_t kMostTerms = 8192;

absl::Status SupportsCpu(const LoweredConv& conv, const DeviceDescription& device);

absl::Status ValidateRegisters(const DeviceDescription& device, const Tiling& tiling);

// The rules for registers and the size of the scratch memory.
absl::Status ValidateBlocking(const LoweredConv& conv, const DeviceDescription& device,
                              const Tiling& tiling);

constexpr double Real(int64_t value) { return static_cast<double>(value); }

// Of one step of a running sum.
constexpr int64_t MostTerms(const LoweredConv& conv) {
  return IsByte(conv.dtype)            ? kMostByteTerms
         : conv.dtype == DType::kInt32 ? kMostQuadTerms
                                       : kMostTerms;
}

// As many taps as can share a slab of a sensible size. Depends only on the filter.
Extent ChooseTaps(const LoweredConv& conv);

// Sets work.batch and work.pixels to about `pixels` outputs with little halo. Widths that do not
// span the image are multiples of `row_multiple`.
void ChoosePixels(const LoweredConv& conv, int64_t pixels, int64_t row_multiple, Tiling& tiling);

// One term of the microkernels for all blocks of a group's columns. The last may be narrower.
double TermCycles(const TilerQuery& query, double rows, int64_t block_columns);

// Moving `channels` channels of one pixel between a tensor and scratch memory, for every `step`-th
// pixel of a row.
double CopyCycles(const Layout& layout, int64_t channels, DType dtype, int64_t step = 1);

// Reading `bytes` again and again, from the level of the memory that holds `footprint` bytes.
double StreamCycles(const DeviceDescription& device, double bytes, double footprint);

// Adds the time that memory takes to the time of the arithmetic, which hides part of it.
inline double Overlap(double arithmetic, double memory) { return std::hypot(arithmetic, memory); }

// For a kernel whose workspace is each worker's scratch memory, and packed weights if they are
// resident.
Footprint FootprintOf(const Tiling& tiling, int64_t scratch_words, int64_t resident_words,
                      int64_t packed_words);

struct Effort {
  // On one thread.
  double cycles;
  // Equal parts that threads can share.
  int64_t items;
  int64_t scratch_words;
  // Workspace that does not grow with the threads.
  int64_t shared_words = 0;
};

// Collects tilings that all sum in one order, and so give the same bits.
//
// The thread count may choose among those, but not between orders. So the best of them is given a
// time that depends only on the least of their one-thread times, and the rest keep their ratio to
// it.
class SumOrder {
 public:
  SumOrder(const TilerQuery& query, std::vector<Candidate>& candidates)
      : query_(query), candidates_(candidates), first_(candidates.size()) {}

  // Sets work.workers. A tiling that is not listed at every thread count must not be `ranked`.
  void Add(Tiling tiling, const Effort& effort, bool ranked = true);

  // Sets the times, and returns the fewest cycles.
  double Finish();

 private:
  static constexpr double kNever = std::numeric_limits<double>::infinity();

  const TilerQuery& query_;
  std::vector<Candidate>& candidates_;
  const size_t first_;
  double least_cycles_ = kNever;
  double least_microseconds_ = kNever;
};

}  // namespace haloconv::cpu

#endif  // HALOCONV_TILING_CPU_BLOCKING_H_
