// Shares work items out among threads. Each starts on a range of its own, so that neighbouring
// items and successive calls meet in one core's caches, and then helps with the others' ranges.
#ifndef HALOCONV_OPS_CONV_CPU_ITEM_QUEUE_H_
#define HALOCONV_OPS_CONV_CPU_ITEM_QUEUE_H_

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>

namespace haloconv::cpu {

class ItemQueue {
 public:
  // Calls visit(item, the next that this thread will take or else `items`) until none is left.
  // Every thread must pass the same numbers.
  template <class Visit>
  void ForEach(int64_t items, int64_t threads, Visit visit) {
    const int64_t ranges = std::min(threads, kMostRanges);
    const int64_t own = arrivals_.fetch_add(1, std::memory_order_relaxed);
    for (int64_t turn = 0; turn < ranges; ++turn) {
      const int64_t range = (own + turn) % ranges;
      const int64_t end = items * (range + 1) / ranges;
      const auto take = [&, begin = items * range / ranges] {
        return begin + taken_[range].count.fetch_add(1, std::memory_order_relaxed);
      };
      for (int64_t item = take(); item < end;) {
        // Taking an item early lets its source be prefetched, but near the end it would unbalance
        // the threads.
        const bool early = item + (threads == 1 ? 1 : 3) < end;
        const int64_t next = early ? take() : end;
        visit(item, next < end ? next : items);
        item = early ? next : take();
      }
    }
  }

 private:
  static constexpr int64_t kMostRanges = 32;

  struct alignas(64) Taken {
    std::atomic<int64_t> count = 0;
  };

  std::array<Taken, kMostRanges> taken_;
  std::atomic<int64_t> arrivals_ = 0;
};

}  // namespace haloconv::cpu

#endif  // HALOCONV_OPS_CONV_CPU_ITEM_QUEUE_H_
