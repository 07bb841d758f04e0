// A tensor on a device, with a copy on the host. All of its allocation that is not an element, the
// gaps between elements and guard zones on both sides, holds a NaN pattern.
#ifndef HALOCONV_TOOLS_CONFORMANCE_MIRRORED_TENSOR_H_
#define HALOCONV_TOOLS_CONFORMANCE_MIRRORED_TENSOR_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "haloconv.h"
#include "tiling/conv_shape.h"

namespace haloconv {

inline constexpr std::byte kPoison{0xFF};

class MirroredTensor {
 public:
  // The first element is aligned as the operand says and, below 16 bytes, no better.
  static absl::StatusOr<MirroredTensor> Create(const Device& device, const Operand& operand,
                                               int64_t guard_bytes);

  const TensorView& host() const { return host_; }
  const TensorView& device() const { return device_view_; }
  // The host's copy of the whole allocation.
  absl::Span<std::byte> bytes() const {
    return {static_cast<std::byte*>(host_memory_.get()), size_};
  }

  void Poison() const;
  absl::Status Upload() const;
  absl::Status Download() const;

  // Whether the host's copy is still poisoned everywhere outside a box of elements.
  bool IsPoisonedOutside(const Box& box) const;

  // Another allocation on the device, with the host's contents.
  absl::StatusOr<MirroredTensor> Replicate() const;

 private:
  explicit MirroredTensor(const Device& device) : device_(&device) {}
  absl::Status AllocateOnDevice();

  const Device* device_;
  size_t size_ = 0;
  Buffer host_memory_;
  Buffer device_memory_;
  TensorView host_;
  TensorView device_view_;
};

using Tensors = std::vector<MirroredTensor>;

// One poisoned tensor for each operand.
absl::StatusOr<Tensors> CreateTensors(const Device& device, absl::Span<const Operand> operands,
                                      int64_t guard_bytes);

std::vector<TensorView> DeviceViews(const Tensors& tensors);

// The host's copies of a convolution's operands.
ConvPointers HostPointers(const ConvShape& shape, const Tensors& tensors);

// Packs the operands of the role WEIGHTS, and waits.
absl::StatusOr<PackedWeights> PackWeights(const Operator& op, const Tensors& tensors);

}  // namespace haloconv

#endif  // HALOCONV_TOOLS_CONFORMANCE_MIRRORED_TENSOR_H_
