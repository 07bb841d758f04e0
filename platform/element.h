// Reads and writes single elements of any dtype in host memory. For references, tools and tests.
#ifndef HALOCONV_PLATFORM_ELEMENT_H_
#define HALOCONV_PLATFORM_ELEMENT_H_

#include <cstdint>

#include "hwy/base.h"
#include "platform/dtype.h"

namespace haloconv {

inline double LoadElement(DType dtype, const void* data, int64_t index) {
  switch (dtype) {
    case DType::kFp32:
      return static_cast<const float*>(data)[index];
    case DType::kFp16:
      return hwy::F32FromF16(static_cast<const hwy::float16_t*>(data)[index]);
    case DType::kBf16:
      return hwy::F32FromBF16(static_cast<const hwy::bfloat16_t*>(data)[index]);
    case DType::kInt32:
      return static_cast<const int32_t*>(data)[index];
    case DType::kInt8:
      return static_cast<const int8_t*>(data)[index];
    case DType::kUint8:
      return static_cast<const uint8_t*>(data)[index];
    case DType::kInt64:
      return static_cast<double>(static_cast<const int64_t*>(data)[index]);
    default:
      return static_cast<const double*>(data)[index];
  }
}

// Rounds to the nearest even float. An integer type must hold the value.
inline void StoreElement(DType dtype, void* data, int64_t index, double value) {
  switch (dtype) {
    case DType::kFp32:
      static_cast<float*>(data)[index] = static_cast<float>(value);
      break;
    case DType::kFp16:
      static_cast<hwy::float16_t*>(data)[index] = hwy::F16FromF64(value);
      break;
    case DType::kBf16:
      static_cast<hwy::bfloat16_t*>(data)[index] = hwy::BF16FromF64(value);
      break;
    case DType::kInt32:
      static_cast<int32_t*>(data)[index] = static_cast<int32_t>(value);
      break;
    case DType::kInt8:
      static_cast<int8_t*>(data)[index] = static_cast<int8_t>(value);
      break;
    case DType::kUint8:
      static_cast<uint8_t*>(data)[index] = static_cast<uint8_t>(value);
      break;
    case DType::kInt64:
      static_cast<int64_t*>(data)[index] = static_cast<int64_t>(value);
      break;
    default:
      static_cast<double*>(data)[index] = value;
  }
}

inline double RoundTo(DType dtype, double value) {
  alignas(double) char element[sizeof(double)];
  StoreElement(dtype, element, 0, value);
  return LoadElement(dtype, element, 0);
}

}  // namespace haloconv

#endif  // HALOCONV_PLATFORM_ELEMENT_H_
