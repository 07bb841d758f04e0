// One step of a CPU kernel, which threads share out item by item.
#ifndef HALOCONV_OPS_CONV_CPU_JOB_H_
#define HALOCONV_OPS_CONV_CPU_JOB_H_

#include <atomic>
#include <cstdint>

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
  // The call has been through InPairs.
  bool in_pairs = false;
  // Set by a step that may have made a result non-finite where a direct sum would not.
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

  // Entry r - 1 computes r rows of as many vectors as `columns` need.
  const Microkernel* MicrokernelsFor(Rows kind, int64_t columns) const {
    return (in_pairs ? set.pair_microkernels : set.microkernels)
        ->For(kind, CeilDiv(columns, set.lanes));
  }

  // Also the bias's, where that is read.
  DType ResultDType() const { return in_pairs ? DType::kBf16 : call.conv.dtype; }
  bool ResultHoldsVectors() const { return !in_pairs && HoldsVectors(call.conv, call.conv.result); }

  // Whether whole vectors from `first_channel` on are to be stored around the caches.
  bool Streams(int64_t first_channel) const {
    const Layout& layout = call.conv.result;
    const int64_t strides =
        first_channel | layout.outer | layout.space[0] | layout.space[1] | layout.space[2];
    return set.lanes == kBlock && ResultHoldsVectors() && call.conv.pass != Pass::kWeightGradient &&
           OverflowsCaches(call.conv) && strides % kBlock == 0 &&
           reinterpret_cast<uintptr_t>(call.result) % (4 * kBlock) == 0;
  }
};

// What each thread runs, with its own scratch memory.
using Step = void (*)(Job& job, float* scratch);

}  // namespace haloconv::cpu

#endif  // HALOCONV_OPS_CONV_CPU_JOB_H_
