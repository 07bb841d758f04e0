// The host's thread pool: oneTBB, which respects affinity and container limits, takes concurrent
// callers and sleeps when idle.
#ifndef HALOCONV_PLATFORM_CPU_THREADS_H_
#define HALOCONV_PLATFORM_CPU_THREADS_H_

#include <cstdint>

#include "absl/functional/function_ref.h"

namespace haloconv {

// How many threads this process may use.
int AvailableThreads();

// Calls task(0) to task(count - 1), side by side as far as threads are free, and waits for all.
void ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> task);

}  // namespace haloconv

#endif  // HALOCONV_PLATFORM_CPU_THREADS_H_
