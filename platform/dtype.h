// Element types, free of protobuf so that device code can use them.
#ifndef HALOCONV_PLATFORM_DTYPE_H_
#define HALOCONV_PLATFORM_DTYPE_H_

#include <array>
#include <cstdint>
#include <string_view>

#include "dlpack/dlpack.h"

namespace haloconv {

// Numbered like the schemas' DataType.
enum class DType : uint8_t { kUnknown, kFp32, kFp16, kBf16, kFp64, kInt32, kInt64, kInt8, kUint8 };

struct DTypeInfo {
  std::string_view name;
  DLDataType dlpack;
};

inline constexpr std::array<DTypeInfo, 9> kDTypes = {{
    {"an unsupported dtype", {kDLOpaqueHandle, 8, 1}},
    {"fp32", {kDLFloat, 32, 1}},
    {"fp16", {kDLFloat, 16, 1}},
    {"bf16", {kDLBfloat, 16, 1}},
    {"fp64", {kDLFloat, 64, 1}},
    {"int32", {kDLInt, 32, 1}},
    {"int64", {kDLInt, 64, 1}},
    {"int8", {kDLInt, 8, 1}},
    {"uint8", {kDLUInt, 8, 1}},
}};

constexpr DLDataType ToDlpack(DType dtype) { return kDTypes[static_cast<int>(dtype)].dlpack; }
constexpr std::string_view Name(DType dtype) { return kDTypes[static_cast<int>(dtype)].name; }
constexpr int64_t SizeOf(DType dtype) { return ToDlpack(dtype).bits / 8; }
constexpr bool IsFloat(DType dtype) { return dtype >= DType::kFp32 && dtype <= DType::kFp64; }
constexpr bool IsByte(DType dtype) { return dtype == DType::kInt8 || dtype == DType::kUint8; }

struct IntegerRange {
  int64_t least;
  int64_t most;
};

// Of an integer type of up to 32 bits.
constexpr IntegerRange RangeOf(DType dtype) {
  const int64_t count = int64_t{1} << ToDlpack(dtype).bits;
  const int64_t least = dtype == DType::kUint8 ? 0 : -count / 2;
  return {least, least + count - 1};
}

// These three return kUnknown for anything else.
constexpr DType DTypeFromNumber(int number) {
  return number > 0 && number < std::ssize(kDTypes) ? static_cast<DType>(number) : DType::kUnknown;
}

constexpr DType DTypeFromDlpack(DLDataType type) {
  for (int i = 1; i < std::ssize(kDTypes); ++i) {
    const DLDataType known = kDTypes[i].dlpack;
    if (known.code == type.code && known.bits == type.bits && type.lanes == 1) {
      return static_cast<DType>(i);
    }
  }
  return DType::kUnknown;
}

constexpr DType DTypeFromName(std::string_view name) {
  for (int i = 1; i < std::ssize(kDTypes); ++i) {
    if (kDTypes[i].name == name) return static_cast<DType>(i);
  }
  return DType::kUnknown;
}

}  // namespace haloconv

#endif  // HALOCONV_PLATFORM_DTYPE_H_
