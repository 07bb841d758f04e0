#include "ops/device.h"

#include <algorithm>

#include "ops/reply.h"
#include "platform/status.h"

namespace haloconv {

absl::StatusOr<Buffer> Device::Allocate(int64_t bytes) const {
  Reply reply;
  void* memory = kind_.allocate(description_.index(), std::max<int64_t>(bytes, 1), &reply);
  HALOCONV_RETURN_IF_ERROR(reply.status);
  if (memory == nullptr) {
    return absl::ResourceExhaustedError(absl::StrCat("out of memory for ", bytes, " bytes"));
  }
  return Buffer(memory, [release = kind_.release, index = description_.index()](void* owned) {
    release(index, owned);
  });
}

absl::Status Device::CopyToDevice(void* to, const void* from, int64_t bytes) const {
  Reply reply;
  if (bytes > 0) kind_.copy_to_device(description_.index(), to, from, bytes, &reply);
  return reply.status;
}

absl::Status Device::CopyToHost(void* to, const void* from, int64_t bytes) const {
  Reply reply;
  if (bytes > 0) kind_.copy_to_host(description_.index(), to, from, bytes, &reply);
  return reply.status;
}

absl::Status Device::Synchronize() const {
  Reply reply;
  kind_.synchronize(description_.index(), &reply);
  return reply.status;
}

absl::StatusOr<std::vector<double>> Device::Time(
    int count, absl::FunctionRef<absl::Status(void* stream)> work) const {
  std::vector<double> microseconds(count);
  Reply reply;
  auto attempt = [&](void* stream) { reply.status.Update(work(stream)); };
  kind_.time(
      description_.index(),
      [](void* closure, void* stream) { (*static_cast<decltype(attempt)*>(closure))(stream); },
      &attempt, count, microseconds.data(), &reply);
  HALOCONV_RETURN_IF_ERROR(reply.status);
  return microseconds;
}

}  // namespace haloconv
