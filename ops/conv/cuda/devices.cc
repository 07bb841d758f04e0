#include "ops/conv/cuda/devices.h"

#include <memory>
#include <type_traits>

#include "platform/cuda/runtime.h"

namespace haloconv::cuda {
namespace {

absl::Status Describe(int index, DeviceDescription& device) {
  cudaDeviceProp properties;
  int memory_kilohertz = 0;
  HALOCONV_RETURN_IF_ERROR(ToStatus(cudaGetDeviceProperties(&properties, index)));
  HALOCONV_RETURN_IF_ERROR(
      ToStatus(cudaDeviceGetAttribute(&memory_kilohertz, cudaDevAttrMemoryClockRate, index)));
  device.set_kind(CudaDevices::kName);
  device.set_index(index);
  device.set_name(properties.name);
  DeviceDescription::Cuda& cuda = *device.mutable_cuda();
  cuda.set_compute_capability(10 * properties.major + properties.minor);
  cuda.set_multiprocessors(properties.multiProcessorCount);
  cuda.set_shared_memory_bytes(static_cast<int64_t>(properties.sharedMemPerBlockOptin));
  // Two transfers to a clock.
  const int64_t gigabytes =
      int64_t{2} * memory_kilohertz * (properties.memoryBusWidth / 8) / 1000000;
  cuda.set_memory_gigabytes_per_second(static_cast<double>(gigabytes));
  return absl::OkStatus();
}

DeviceList Detect() {
  DeviceList list;
  int count = 0;
  absl::Status status = ToStatus(cudaGetDeviceCount(&count));
  for (int index = 0; status.ok() && index < count; ++index) {
    status = Describe(index, *list.add_devices());
  }
  if (status.ok()) return list;
  int driver = 0;
  cudaDriverGetVersion(&driver);
  list.clear_devices();
  list.set_absence(driver == 0 ? "no NVIDIA driver is installed" : status.message());
  return list;
}

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cudaError_t (*)(Handle)>;

// Calls create(&handle) and takes ownership.
template <class Handle, class Create>
absl::StatusOr<Owned<Handle>> Make(cudaError_t (*destroy)(Handle), Create create) {
  Handle handle = nullptr;
  HALOCONV_RETURN_IF_ERROR(ToStatus(create(&handle)));
  return Owned<Handle>(handle, destroy);
}

absl::Status TimeReplays(plugin::Work work, absl::Span<double> microseconds) {
  HALOCONV_ASSIGN_OR_RETURN(const auto stream, Make(cudaStreamDestroy, cudaStreamCreate));
  HALOCONV_RETURN_IF_ERROR(
      ToStatus(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeThreadLocal)));
  work(stream.get());
  const auto end_capture = [&](cudaGraph_t* graph) {
    return cudaStreamEndCapture(stream.get(), graph);
  };
  HALOCONV_ASSIGN_OR_RETURN(const auto graph, Make(cudaGraphDestroy, end_capture));
  const auto instantiate = [&](cudaGraphExec_t* ready) {
    return cudaGraphInstantiate(ready, graph.get(), 0);
  };
  HALOCONV_ASSIGN_OR_RETURN(const auto replay, Make(cudaGraphExecDestroy, instantiate));
  HALOCONV_ASSIGN_OR_RETURN(const auto start, Make(cudaEventDestroy, cudaEventCreate));
  HALOCONV_ASSIGN_OR_RETURN(const auto end, Make(cudaEventDestroy, cudaEventCreate));
  for (double& time : microseconds) {
    float milliseconds = 0;
    HALOCONV_RETURN_IF_ERROR(ToStatus(cudaEventRecord(start.get(), stream.get())));
    HALOCONV_RETURN_IF_ERROR(ToStatus(cudaGraphLaunch(replay.get(), stream.get())));
    HALOCONV_RETURN_IF_ERROR(ToStatus(cudaEventRecord(end.get(), stream.get())));
    HALOCONV_RETURN_IF_ERROR(ToStatus(cudaEventSynchronize(end.get())));
    HALOCONV_RETURN_IF_ERROR(ToStatus(cudaEventElapsedTime(&milliseconds, start.get(), end.get())));
    time = 1e3 * milliseconds;
  }
  return absl::OkStatus();
}

}  // namespace

const DeviceList& CudaDevices::List() {
  static const DeviceList& list = *new DeviceList(Detect());
  return list;
}

absl::StatusOr<void*> CudaDevices::Allocate(int index, int64_t bytes) {
  void* memory = nullptr;
  HALOCONV_RETURN_IF_ERROR(OnDevice(index, [&] { return ToStatus(cudaMalloc(&memory, bytes)); }));
  return memory;
}

void CudaDevices::Release(int index, void* memory) {
  OnDevice(index, [&] { return ToStatus(cudaFree(memory)); }).IgnoreError();
}

absl::Status CudaDevices::CopyToDevice(int index, void* to, const void* from, int64_t bytes) {
  return OnDevice(index, [&] {
    HALOCONV_RETURN_IF_ERROR(ToStatus(cudaMemcpy(to, from, bytes, cudaMemcpyHostToDevice)));
    // A copy from pageable memory returns before it has arrived.
    return ToStatus(cudaStreamSynchronize(nullptr));
  });
}

absl::Status CudaDevices::CopyToHost(int index, void* to, const void* from, int64_t bytes) {
  return OnDevice(index,
                  [&] { return ToStatus(cudaMemcpy(to, from, bytes, cudaMemcpyDeviceToHost)); });
}

absl::Status CudaDevices::Synchronize(int index) {
  return OnDevice(index, [] { return ToStatus(cudaDeviceSynchronize()); });
}

absl::Status CudaDevices::Time(int index, plugin::Work work, absl::Span<double> microseconds) {
  return OnDevice(index, [&] { return TimeReplays(work, microseconds); });
}

}  // namespace haloconv::cuda
