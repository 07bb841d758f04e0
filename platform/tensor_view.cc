#include "platform/tensor_view.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>

#include "platform/status.h"

namespace haloconv {
namespace {

// Wraps on a shape that CheckExtent is about to refuse.
int64_t NextStride(int64_t stride, int64_t size) {
  return static_cast<int64_t>(static_cast<uint64_t>(stride) * std::max<int64_t>(size, 1));
}

}  // namespace

Dims ChannelsFirstStrides(const Dims& shape) {
  Dims strides = Dims::Filled(shape.size(), 1);
  for (int i = shape.size() - 2; i >= 0; --i) strides[i] = NextStride(strides[i + 1], shape[i + 1]);
  return strides;
}

Dims ChannelsLastStrides(const Dims& shape) {
  if (shape.size() < 3) return ChannelsFirstStrides(shape);
  Dims strides = Dims::Filled(shape.size(), 1);
  int64_t stride = NextStride(1, shape[1]);
  for (int i = shape.size() - 1; i >= 2; --i) {
    strides[i] = stride;
    stride = NextStride(stride, shape[i]);
  }
  strides[0] = stride;
  return strides;
}

TensorView TensorView::ChannelsFirst(const void* data, DType dtype, const Dims& shape,
                                     DLDevice device) {
  return {const_cast<void*>(data), dtype, shape, ChannelsFirstStrides(shape), device};
}

TensorView TensorView::ChannelsLast(const void* data, DType dtype, const Dims& shape,
                                    DLDevice device) {
  return {const_cast<void*>(data), dtype, shape, ChannelsLastStrides(shape), device};
}

TensorView TensorView::FromDlpack(const DLTensor& tensor) {
  const Dims shape(absl::MakeConstSpan(tensor.shape, tensor.ndim));
  return {static_cast<std::byte*>(tensor.data) + tensor.byte_offset, DTypeFromDlpack(tensor.dtype),
          shape,
          tensor.strides != nullptr ? Dims(absl::MakeConstSpan(tensor.strides, tensor.ndim))
                                    : ChannelsFirstStrides(shape),
          tensor.device};
}

DLTensor TensorView::ToDlpack() const {
  return {data,
          device,
          shape.size(),
          haloconv::ToDlpack(dtype),
          const_cast<int64_t*>(shape.data()),
          const_cast<int64_t*>(strides.data()),
          0};
}

TensorView TensorView::Slice(int dimension, int64_t begin, int64_t size) const {
  Box box = Box::Whole(shape);
  box.origin[dimension] = begin;
  box.shape[dimension] = size;
  return Crop(box);
}

TensorView TensorView::Crop(const Box& box) const {
  TensorView part = *this;
  part.shape = box.shape;
  if (data != nullptr && !part.empty()) {
    part.data = static_cast<std::byte*>(data) + box.origin.Dot(strides) * SizeOf(dtype);
  }
  return part;
}

int64_t TensorView::Alignment() const {
  return int64_t{1} << std::countr_zero(reinterpret_cast<uintptr_t>(data) | 16);
}

bool TensorView::empty() const { return std::ranges::contains(shape, 0); }

OffsetRange Offsets(const Dims& shape, const Dims& strides) {
  OffsetRange range{0, 1};
  for (int i = 0; i < shape.size(); ++i) {
    if (shape[i] == 0) return {};
    (strides[i] < 0 ? range.begin : range.end) += (shape[i] - 1) * strides[i];
  }
  return range;
}

absl::Status CheckExtent(const Dims& shape, const Dims& strides) {
  if (!strides.empty() && strides.size() != shape.size()) {
    return Invalid("has ", strides.size(), " strides for the ", shape.size(), " dimensions of ",
                   shape);
  }
  double elements = 1;
  double span = 0;
  for (int i = 0; i < shape.size(); ++i) {
    if (shape[i] < 0) return Invalid("has a negative size in ", shape);
    const auto size = static_cast<double>(std::max<int64_t>(shape[i], 1));
    elements *= size;
    if (!strides.empty()) {
      span += std::max(size - 1, 1.0) * std::abs(static_cast<double>(strides[i]));
    }
  }
  if (std::max(elements, span) > kMaxElements) {
    return Invalid("of shape ", shape, " spans more than the limit of 2^48 elements");
  }
  return absl::OkStatus();
}

}  // namespace haloconv
