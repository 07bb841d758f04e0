// A tensor that someone else owns. Shapes are in logical order (N, C, then space), and a layout is
// only strides:
//
//   TensorView x = TensorView::ChannelsLast(data, DType::kFp32, {1, 64, 56, 56});
//   TensorView half = x.Slice(/*dimension=*/1, /*begin=*/0, /*size=*/32);
#ifndef HALOCONV_PLATFORM_TENSOR_VIEW_H_
#define HALOCONV_PLATFORM_TENSOR_VIEW_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "dlpack/dlpack.h"
#include "platform/dims.h"
#include "platform/dtype.h"
#include "platform/window.h"

namespace haloconv {

inline constexpr DLDevice kHost = {kDLCPU, 0};

inline bool SameDevice(DLDevice a, DLDevice b) {
  return a.device_type == b.device_type && (a.device_id == b.device_id || a.device_type == kDLCPU);
}

Dims ChannelsFirstStrides(const Dims& shape);
Dims ChannelsLastStrides(const Dims& shape);

struct TensorView {
  // The element at index zero.
  void* data = nullptr;
  DType dtype = DType::kUnknown;
  Dims shape;
  // In elements. Zero broadcasts and a negative stride flips.
  Dims strides;
  DLDevice device = kHost;

  // These take const data because one type serves inputs and outputs.
  static TensorView ChannelsFirst(const void* data, DType dtype, const Dims& shape,
                                  DLDevice device = kHost);
  static TensorView ChannelsLast(const void* data, DType dtype, const Dims& shape,
                                 DLDevice device = kHost);
  static TensorView FromDlpack(const DLTensor& tensor);

  // Points into this view's shape and strides.
  DLTensor ToDlpack() const;

  TensorView Slice(int dimension, int64_t begin, int64_t size) const;
  TensorView Crop(const Box& box) const;

  // The largest power of two, up to 16, that divides the address.
  int64_t Alignment() const;
  bool empty() const;
};

// The lowest and one past the highest offset of any element; both 0 when there is none.
struct OffsetRange {
  int64_t begin = 0;
  int64_t end = 0;
};
OffsetRange Offsets(const Dims& shape, const Dims& strides);

// The most elements that a tensor may have or span. Byte offsets then fit int64 with room to spare.
inline constexpr int64_t kMaxElements = int64_t{1} << 48;

// Refuses negative sizes, and tensors past kMaxElements. Empty strides mean dense.
absl::Status CheckExtent(const Dims& shape, const Dims& strides);

}  // namespace haloconv

#endif  // HALOCONV_PLATFORM_TENSOR_VIEW_H_
