#include "ops/conv/call_windows.h"

#include <algorithm>
#include <cstddef>

#include "platform/dims.h"
#include "tiling/windows.h"

namespace haloconv {
namespace {

// The window at `index` in a grid of windows of the size of `largest`.
CallWindow Window(const LoweredCall& whole, const LoweredConv& largest, const Dims& index) {
  CallWindow call{whole, index[kAxes] * largest.batch};
  LoweredConv& conv = call.conv;
  conv.batch = std::min(largest.batch, conv.batch - call.first_sample);
  Extent first;
  for (int i = 0; i < kAxes; ++i) {
    const int64_t size = largest.axes[i].out_size;
    first[i] = index[i] * size;
    call.origin[i] = conv.axes[i].Crop(first[i], std::min(size, conv.axes[i].out_size - first[i]));
  }
  const auto moved = [&](const void* data, const Layout& layout, DType dtype,
                         const Extent& at) -> void* {
    if (data == nullptr) return nullptr;
    return static_cast<std::byte*>(const_cast<void*>(data)) +
           (call.first_sample * layout.outer + Dot(at, layout.space)) * SizeOf(dtype);
  };
  const OptionalTensor& residual = conv.fusion.residual;
  call.source = moved(call.source, conv.source, conv.dtype, call.origin);
  call.result = moved(call.result, conv.result, conv.result_dtype, first);
  call.fusion.residual = moved(call.fusion.residual, residual.layout, residual.dtype, first);
  AlignToAddresses(call);
  return call;
}

}  // namespace

void AlignToAddresses(LoweredCall& window) {
  const auto align = [](Layout& layout, const void* data) {
    const int64_t both = layout.alignment | reinterpret_cast<intptr_t>(data);
    layout.alignment = std::min(layout.alignment, both & -both);
  };
  align(window.conv.source, window.source);
  align(window.conv.result, window.result);
  align(window.conv.fusion.residual.layout, window.fusion.residual);
}

absl::Status ForEachWindow(const LoweredCall& call, const LoweredConv& largest,
                           absl::FunctionRef<absl::Status(const CallWindow&)> run) {
  absl::Status status;
  ForEachIndex(Dims(CountWindows(call.conv, largest)), [&](const Dims& index) {
    if (status.ok()) status = run(Window(call, largest, index));
  });
  return status;
}

}  // namespace haloconv
