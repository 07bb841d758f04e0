// Encodes TMA tensor maps.
#ifndef HALOCONV_PLATFORM_CUDA_TENSOR_MAP_H_
#define HALOCONV_PLATFORM_CUDA_TENSOR_MAP_H_

#include <cuda.h>

#include <cstdint>

#include "absl/status/status.h"
#include "absl/types/span.h"

namespace haloconv::cuda {

struct MapElement {
  // 1, 2 or 4.
  int64_t bytes;
  // Loads round each float to the nearest TF32.
  bool as_tf32 = false;
};

struct MapDimension {
  int64_t size;
  // In elements. Ignored for the innermost dimension and for one of size 1.
  int64_t stride;
  // The elements that one load brings, and the distance between them.
  int64_t box = 1;
  int64_t step = 1;
};

// Dimensions go innermost first. The swizzle is as wide as the box's innermost side, which must be
// 32, 64 or 128 bytes. Elements outside the tensor load as zero.
absl::Status EncodeTensorMap(const void* data, MapElement element,
                             absl::Span<const MapDimension> dimensions, CUtensorMap& map);

}  // namespace haloconv::cuda

#endif  // HALOCONV_PLATFORM_CUDA_TENSOR_MAP_H_
