#include "platform/cpu/threads.h"

#include "oneapi/tbb/info.h"
#include "oneapi/tbb/parallel_for.h"

namespace haloconv {

int AvailableThreads() { return tbb::info::default_concurrency(); }

void ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> task) {
  if (count == 1) return task(0);
  tbb::parallel_for(int64_t{0}, count, task);
}

}  // namespace haloconv
