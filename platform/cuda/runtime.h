// The CUDA runtime's errors and current device, in this project's terms.
#ifndef HALOCONV_PLATFORM_CUDA_RUNTIME_H_
#define HALOCONV_PLATFORM_CUDA_RUNTIME_H_

#include <cuda_runtime_api.h>

#include "platform/status.h"

namespace haloconv::cuda {

inline absl::Status ToStatus(cudaError_t error) {
  if (error == cudaSuccess) return absl::OkStatus();
  // Or the next call would report it again.
  cudaGetLastError();
  return {error == cudaErrorMemoryAllocation ? absl::StatusCode::kResourceExhausted
                                             : absl::StatusCode::kInternal,
          absl::StrCat("CUDA: ", cudaGetErrorString(error))};
}

// Runs `body` with `device` current, and restores the device that was.
template <class Body>
absl::Status OnDevice(int device, Body body) {
  int previous = 0;
  HALOCONV_RETURN_IF_ERROR(ToStatus(cudaGetDevice(&previous)));
  if (previous == device) return body();
  HALOCONV_RETURN_IF_ERROR(ToStatus(cudaSetDevice(device)));
  absl::Status status = body();
  status.Update(ToStatus(cudaSetDevice(previous)));
  return status;
}

}  // namespace haloconv::cuda

#endif  // HALOCONV_PLATFORM_CUDA_RUNTIME_H_
