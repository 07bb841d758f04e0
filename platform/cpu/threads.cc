#include "platform/cpu/threads.h"

#include <atomic>
#include <thread>

#include "oneapi/tbb/info.h"
#include "oneapi/tbb/parallel_for.h"

namespace haloconv {

int AvailableThreads() { return tbb::info::default_concurrency(); }

void ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> task) {
  if (count == 1) return task(0);
#ifdef __SANITIZE_THREAD__
  // ThreadSanitizer cannot see how a prebuilt oneTBB orders its tasks.
  std::atomic<int64_t> next = 0;
  const auto work = [&] {
    for (int64_t i = next.fetch_add(1, std::memory_order_relaxed); i < count;
         i = next.fetch_add(1, std::memory_order_relaxed)) {
      task(i);
    }
  };
  const std::jthread first(work);
  const std::jthread second(work);
#else
  tbb::parallel_for(int64_t{0}, count, task);
#endif
}

}  // namespace haloconv
