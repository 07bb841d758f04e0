// One step of a CPU kernel, which threads share out item by item.
#ifndef HALOCONV_OPS_CONV_CPU_JOB_H_
#define HALOCONV_OPS_CONV_CPU_JOB_H_

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <utility>

#include "hwy/cache_control.h"
#include "ops/conv/cpu/instruction_set.h"
#include "ops/conv/cpu/item_queue.h"
#include "ops/conv/lowered_call.h"
#include "tiling/tiling.h"

namespace haloconv::cpu {

struct Job {
  const InstructionSet& set;
  const LoweredCall& call;
  const Tiling& tiling;
  // Packed weights or null; for a weight gradient, the parts of its split reduction.
  float* shared = nullptr;
  // How many of the source's channels a word holds, and the convolution before InWords.
  int packing = 1;
  const LoweredConv* unpacked = &call.conv;
  // Set by a step that may have made a weight gradient non-finite where a direct sum would not.
  std::atomic<bool> needs_repair = false;
  ItemQueue queue = {};

  // See ItemQueue::ForEach. A step calls it once.
  template <class Visit>
  void ForEachItem(int64_t items, Visit visit) {
    queue.ForEach(items, tiling.work.workers, visit);
    // Streamed stores are not ordered by the thread pool's own synchronization.
    hwy::FlushStream();
  }

  void Fetch(const TensorMatrix& from, float* to, int64_t pitch, int64_t rows,
             int64_t columns) const {
    set.copies->fetch(from, to, pitch, rows, columns);
  }
  void Deliver(const float* from, int64_t pitch, const TensorMatrix& to, int64_t rows,
               int64_t columns) const {
    set.copies->deliver(from, pitch, to, rows, columns);
  }

  // Whether words hold several bytes of the source, or their values as int16.
  bool GathersBytes() const { return packing > 1 && IsByte(unpacked->dtype); }

  // Entry r - 1 computes r rows of as many vectors as `columns` need.
  const Microkernel* MicrokernelsFor(Rows kind, int64_t columns) const {
    const Words words = WordsOf(unpacked->dtype, packing);
    return set.microkernels[std::to_underlying(words)]->For(kind, CeilDiv(columns, set.lanes));
  }

  // Of the source, the first channel and the count that some of a group's words hold.
  std::pair<int64_t, int64_t> WordChannels(int64_t first_word, int64_t words) const {
    const int64_t first = first_word % call.conv.in_channels * packing;
    return {first_word / call.conv.in_channels * unpacked->in_channels + first,
            std::min(packing * words, unpacked->in_channels - first)};
  }

  // What is staged for padding: zero, or in quads the zero point.
  uint32_t PaddingBits() const {
    if (packing != 4) return 0;
    return (call.conv.fusion.source_zero_point - RangeOf(unpacked->dtype).least) * 0x01010101U;
  }

  // Whether sums can go straight to the result.
  bool ResultHoldsVectors() const {
    const LoweredConv& conv = call.conv;
    return conv.result_dtype == DType::kFp32 && conv.result.channel == 1 && !conv.fusion.active;
  }

  // Whether whole vectors from `first_channel` on are to be stored around the caches.
  bool Streams(int64_t first_channel) const {
    const Layout& layout = call.conv.result;
    const int64_t strides =
        first_channel | layout.outer | layout.space[0] | layout.space[1] | layout.space[2];
    return set.lanes == kBlock && call.conv.result_dtype == DType::kFp32 && layout.channel == 1 &&
           call.fusion.residual != call.result && call.conv.pass != Pass::kWeightGradient &&
           OverflowsCaches(call.conv) && strides % kBlock == 0 &&
           reinterpret_cast<uintptr_t>(call.result) % (4 * kBlock) == 0;
  }
};

// What each thread runs, with its own scratch memory.
using Step = void (*)(Job& job, float* scratch);

}  // namespace haloconv::cpu

#endif  // HALOCONV_OPS_CONV_CPU_JOB_H_
