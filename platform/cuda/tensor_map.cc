#include "platform/cuda/tensor_map.h"

#include <cudaTypedefs.h>

#include <algorithm>

#include "platform/cuda/runtime.h"

namespace haloconv::cuda {
namespace {

CUtensorMapDataType DataType(MapElement element) {
  if (element.as_tf32) return CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  if (element.bytes == 4) return CU_TENSOR_MAP_DATA_TYPE_UINT32;
  return element.bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16 : CU_TENSOR_MAP_DATA_TYPE_UINT8;
}

struct Driver {
  PFN_cuTensorMapEncodeTiled_v12000 encode = nullptr;
  int version = 0;
};

Driver FindDriver() {
  Driver driver;
  cudaGetDriverEntryPointByVersion(
      "cuTensorMapEncodeTiled", reinterpret_cast<void**>(&driver.encode), 12000, cudaEnableDefault);
  cudaDriverGetVersion(&driver.version);
  return driver;
}

}  // namespace

absl::Status EncodeTensorMap(const void* data, MapElement element,
                             absl::Span<const MapDimension> dimensions, CUtensorMap& map) {
  static const Driver driver = FindDriver();
  if (driver.encode == nullptr) return absl::InternalError("the driver cannot encode tensor maps");
  cuuint64_t sizes[5];
  cuuint64_t strides[5];
  cuuint32_t spans[5];
  cuuint32_t steps[5];
  int64_t bytes = element.bytes;
  for (size_t i = 0; i < dimensions.size(); ++i) {
    const MapDimension& dimension = dimensions[i];
    sizes[i] = std::max<int64_t>(dimension.size, 1);
    strides[i] = i == 0 ? element.bytes : sizes[i] == 1 ? 16 : dimension.stride * element.bytes;
    spans[i] = (dimension.box - 1) * dimension.step + 1;
    steps[i] = dimension.step;
    bytes += static_cast<int64_t>((sizes[i] - 1) * strides[i]);
  }
  const int64_t row_bytes = dimensions[0].box * element.bytes;
  const auto encode = [&] {
    return driver.encode(&map, DataType(element), dimensions.size(), const_cast<void*>(data), sizes,
                         strides + 1, spans, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                         row_bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                         : row_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                           : CU_TENSOR_MAP_SWIZZLE_32B,
                         CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  };
  CUresult result = encode();
  if (result == CUDA_ERROR_INVALID_CONTEXT) {
    // The runtime binds a thread to its device's context only on first use.
    int device = 0;
    HALOCONV_RETURN_IF_ERROR(ToStatus(cudaGetDevice(&device)));
    HALOCONV_RETURN_IF_ERROR(ToStatus(cudaSetDevice(device)));
    result = encode();
  }
  if (result != CUDA_SUCCESS) {
    return absl::InternalError(absl::StrCat("cuTensorMapEncodeTiled failed with error ", result));
  }
  // CUTLASS clears this bit for small tensors under these drivers, and so do we.
  if (driver.version <= 13010 && bytes < 128 << 10) map.opaque[1] &= ~(cuuint64_t{1} << 21);
  return absl::OkStatus();
}

}  // namespace haloconv::cuda
