// The memory and timing functions of a device kind whose memory the host can address and whose
// kernels finish before they return. A DeviceKindClass derives from it and adds its name and list.
#ifndef HALOCONV_OPS_HOST_DEVICE_H_
#define HALOCONV_OPS_HOST_DEVICE_H_

#include <sys/mman.h>

#include <chrono>
#include <cstdlib>
#include <cstring>

#include "ops/plugin.h"
#include "platform/arithmetic.h"

namespace haloconv::plugin {

struct HostDevice {
  static absl::StatusOr<void*> Allocate(int /*index*/, int64_t bytes) {
    constexpr int64_t kHugePage = 2 << 20;
    const int64_t alignment = bytes >= kHugePage ? kHugePage : 256;
    void* memory = std::aligned_alloc(alignment, RoundUp(bytes, alignment));
    if (memory == nullptr) {
      return absl::ResourceExhaustedError(absl::StrCat("out of memory for ", bytes, " bytes"));
    }
    if (alignment == kHugePage) madvise(memory, bytes, MADV_HUGEPAGE);
    return memory;
  }

  static void Release(int /*index*/, void* memory) { std::free(memory); }

  static absl::Status CopyToDevice(int /*index*/, void* to, const void* from, int64_t bytes) {
    std::memcpy(to, from, bytes);
    return absl::OkStatus();
  }

  static absl::Status CopyToHost(int index, void* to, const void* from, int64_t bytes) {
    return CopyToDevice(index, to, from, bytes);
  }

  static absl::Status Synchronize(int /*index*/) { return absl::OkStatus(); }

  static absl::Status Time(int /*index*/, Work work, absl::Span<double> microseconds) {
    for (double& time : microseconds) {
      const auto start = std::chrono::steady_clock::now();
      work(nullptr);
      time = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
                 .count();
    }
    return absl::OkStatus();
  }
};

}  // namespace haloconv::plugin

#endif  // HALOCONV_OPS_HOST_DEVICE_H_
