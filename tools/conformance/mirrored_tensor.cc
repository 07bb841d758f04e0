#include "tools/conformance/mirrored_tensor.h"

#include <algorithm>

#include "ops/conv/conv_call.h"
#include "ops/host_device.h"
#include "platform/arithmetic.h"

namespace haloconv {

absl::StatusOr<MirroredTensor> MirroredTensor::Create(const Device& device, const Operand& operand,
                                                      int64_t guard_bytes) {
  const int64_t element = SizeOf(operand.dtype);
  const OffsetRange range = Offsets(operand.shape, operand.strides);
  const int64_t first =
      RoundUp(guard_bytes - range.begin * element, std::max<int64_t>(operand.alignment, 16)) +
      operand.alignment % 16;
  MirroredTensor tensor(device);
  tensor.size_ = std::max<int64_t>(first + range.end * element + guard_bytes, 1);
  HALOCONV_ASSIGN_OR_RETURN(void* memory,
                            plugin::HostDevice::Allocate(0, static_cast<int64_t>(tensor.size_)));
  tensor.host_memory_ = Buffer(memory, [](void* owned) { plugin::HostDevice::Release(0, owned); });
  tensor.host_ = operand.View(tensor.bytes().data() + first);
  tensor.Poison();
  HALOCONV_RETURN_IF_ERROR(tensor.AllocateOnDevice());
  return tensor;
}

absl::Status MirroredTensor::AllocateOnDevice() {
  HALOCONV_ASSIGN_OR_RETURN(device_memory_, device_->Allocate(static_cast<int64_t>(size_)));
  device_view_ = host_;
  device_view_.device = device_->dlpack();
  device_view_.data = static_cast<std::byte*>(device_memory_.get()) +
                      (static_cast<std::byte*>(host_.data) - bytes().data());
  return absl::OkStatus();
}

void MirroredTensor::Poison() const { std::ranges::fill(bytes(), kPoison); }

absl::Status MirroredTensor::Upload() const {
  return device_->CopyToDevice(device_memory_.get(), host_memory_.get(),
                               static_cast<int64_t>(size_));
}

absl::Status MirroredTensor::Download() const {
  return device_->CopyToHost(host_memory_.get(), device_memory_.get(), static_cast<int64_t>(size_));
}

bool MirroredTensor::IsPoisonedOutside(const Box& box) const {
  std::vector<std::byte> copy(bytes().begin(), bytes().end());
  const int64_t element = SizeOf(host_.dtype);
  const int64_t first = static_cast<std::byte*>(host_.Crop(box).data) - bytes().data();
  ForEachIndex(box.shape, [&](const Dims& index) {
    std::fill_n(&copy[first + index.Dot(host_.strides) * element], element, kPoison);
  });
  return std::ranges::count(copy, kPoison) == std::ssize(copy);
}

absl::StatusOr<MirroredTensor> MirroredTensor::Replicate() const {
  MirroredTensor replica = *this;
  HALOCONV_RETURN_IF_ERROR(replica.AllocateOnDevice());
  HALOCONV_RETURN_IF_ERROR(replica.Upload());
  return replica;
}

absl::StatusOr<Tensors> CreateTensors(const Device& device, absl::Span<const Operand> operands,
                                      int64_t guard_bytes) {
  Tensors tensors;
  for (const Operand& operand : operands) {
    absl::StatusOr<MirroredTensor> tensor = MirroredTensor::Create(device, operand, guard_bytes);
    HALOCONV_RETURN_IF_ERROR(Annotate(tensor.status(), operand.name));
    tensors.push_back(*std::move(tensor));
  }
  return tensors;
}

std::vector<TensorView> DeviceViews(const Tensors& tensors) {
  std::vector<TensorView> views;
  for (const MirroredTensor& tensor : tensors) views.push_back(tensor.device());
  return views;
}

ConvPointers HostPointers(const ConvShape& shape, const Tensors& tensors) {
  return PointersOf(shape, static_cast<int>(tensors.size()),
                    [&](int i) { return tensors[i].host().data; });
}

absl::StatusOr<PackedWeights> PackWeights(const Operator& op, const Tensors& tensors) {
  std::vector<TensorView> weights;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (op.operands()[i].role == Signature::WEIGHTS) weights.push_back(tensors[i].device());
  }
  HALOCONV_ASSIGN_OR_RETURN(PackedWeights packed, op.Pack(weights));
  HALOCONV_RETURN_IF_ERROR(op.device().Synchronize());
  return packed;
}

}  // namespace haloconv
