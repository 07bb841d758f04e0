#include "ops/operands.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "absl/strings/str_join.h"
#include "platform/arithmetic.h"
#include "platform/status.h"

namespace haloconv {
namespace {

// Operand::Touched must not overflow inside the window.
bool IsValid(const Signature::Reach& reach, const Dims& shape, const Dims& window) {
  if (reach.dimension() < 0 || reach.dimension() >= shape.size() || reach.window_axis() < 0 ||
      reach.window_axis() >= window.size() || reach.divisor() < 1) {
    return false;
  }
  const auto magnitude = [](int64_t value) { return std::abs(static_cast<double>(value)); };
  return magnitude(window[reach.window_axis()] + 1) * magnitude(reach.scale()) +
             std::max(magnitude(reach.low()), magnitude(reach.high())) <
         0x1p62;
}

absl::StatusOr<Operand> ReadOperand(const Signature::Operand& proto, const Dims& window) {
  const TensorSpec& spec = proto.spec();
  Operand operand{.name = proto.name(),
                  .role = proto.role(),
                  .dtype = DTypeFromNumber(spec.dtype()),
                  .shape = Dims(proto.shape()),
                  .strides = Dims(spec.strides()),
                  .alignment = spec.alignment() == 0 ? 16 : spec.alignment(),
                  .reach = {proto.reach().begin(), proto.reach().end()},
                  .may_be_output = proto.may_be_output()};
  if (proto.shape_size() >= kMaxRank) return Invalid("has ", kMaxRank, " or more dimensions");
  if (operand.dtype == DType::kUnknown) return Invalid("has no dtype");
  if (operand.alignment < 0 || !std::has_single_bit<uint64_t>(operand.alignment)) {
    return Invalid("has an alignment that is no power of two");
  }
  HALOCONV_RETURN_IF_ERROR(CheckExtent(operand.shape, operand.strides));
  if (operand.strides.empty()) operand.strides = ChannelsLastStrides(operand.shape);
  for (const Signature::Reach& reach : operand.reach) {
    if (!IsValid(reach, operand.shape, window)) return Invalid("has an invalid reach");
  }
  return operand;
}

std::string DeviceName(DLDevice device) {
  if (device.device_type == kDLCPU) return "the CPU";
  if (device.device_type == kDLCUDA) return absl::StrCat("cuda:", device.device_id);
  return absl::StrCat("DLPack device ", static_cast<int>(device.device_type), ":",
                      device.device_id);
}

// `skipped` is the offset of the tensor's first element in the whole operand.
absl::Status CheckMemory(const Operand& operand, const TensorView& tensor, DLDevice device,
                         int64_t skipped) {
  const std::string& name = operand.name;
  if (tensor.dtype != operand.dtype) {
    return Invalid(name, " is ", Name(tensor.dtype), ", and the plan is for ", Name(operand.dtype));
  }
  if (!SameDevice(tensor.device, device)) {
    return Invalid(name, " is on ", DeviceName(tensor.device), ", and the plan is for ",
                   DeviceName(device));
  }
  if (tensor.empty()) return absl::OkStatus();
  if (tensor.data == nullptr) return Invalid(name, " has no data");
  for (int i = 0; i < tensor.shape.size(); ++i) {
    if (tensor.shape[i] > 1 && tensor.strides[i] != operand.strides[i]) {
      return Invalid(name, " has strides ", absl::StrJoin(tensor.strides, ","),
                     ", and the plan is for ", absl::StrJoin(operand.strides, ","));
    }
  }
  // A part is in order as a buffer of its own, or as a crop of an aligned whole.
  const auto address = reinterpret_cast<uintptr_t>(tensor.data);
  const auto mask = static_cast<uintptr_t>(operand.alignment - 1);
  if ((address & mask) != 0 && ((address - skipped * SizeOf(operand.dtype)) & mask) != 0) {
    return Invalid(name, " is not aligned to the plan's ", operand.alignment, " bytes");
  }
  return absl::OkStatus();
}

}  // namespace

Box Operand::Touched(const Box& window) const {
  Box box = Box::Whole(shape);
  for (const Signature::Reach& rule : reach) {
    const int dimension = rule.dimension();
    const int64_t first = window.origin[rule.window_axis()];
    const int64_t count = window.shape[rule.window_axis()];
    const int64_t begin = -FloorDiv(-(first * rule.scale() + rule.low()), rule.divisor());
    const int64_t end =
        FloorDiv((first + count - 1) * rule.scale() + rule.high(), rule.divisor()) + 1;
    box.origin[dimension] = std::clamp<int64_t>(begin, 0, shape[dimension]);
    box.shape[dimension] = count == 0 ? 0
                                      : std::clamp(end, box.origin[dimension], shape[dimension]) -
                                            box.origin[dimension];
  }
  return box;
}

absl::Status Operand::CheckWhole(const TensorView& tensor, DLDevice device) const {
  if (tensor.shape != shape) {
    return Invalid(name, " has shape ", tensor.shape, ", and the plan is for ", shape);
  }
  return CheckMemory(*this, tensor, device, 0);
}

absl::Status Operand::CheckPart(const TensorView& tensor, DLDevice device, const Dims& origin,
                                const Box& needed) const {
  bool holds = tensor.shape.size() == shape.size() && origin.size() == shape.size();
  const bool unused = needed.shape.Product() == 0;
  for (int i = 0; holds && i < shape.size(); ++i) {
    holds = origin[i] >= 0 && tensor.shape[i] >= 0 && tensor.shape[i] <= shape[i] - origin[i] &&
            (unused || (origin[i] <= needed.origin[i] &&
                        needed.origin[i] + needed.shape[i] <= origin[i] + tensor.shape[i]));
  }
  if (!holds) {
    return Invalid(name, " holds ", tensor.shape, " from ", absl::StrJoin(origin, ","),
                   ", and the window needs ", needed.shape, " from ",
                   absl::StrJoin(needed.origin, ","), " of ", shape);
  }
  return CheckMemory(*this, tensor, device, origin.Dot(strides));
}

absl::StatusOr<std::vector<Operand>> ReadOperands(const Signature& signature) {
  if (signature.operands_size() > kMaxOperands || signature.window_size() > kMaxRank) {
    return Invalid("an operator has at most ", kMaxOperands, " operands and ", kMaxRank,
                   " window axes");
  }
  const Dims window(signature.window());
  HALOCONV_RETURN_IF_ERROR(Annotate(CheckExtent(window, {}), "the window"));
  std::vector<Operand> operands;
  operands.reserve(signature.operands_size());
  for (const Signature::Operand& proto : signature.operands()) {
    absl::StatusOr<Operand> operand = ReadOperand(proto, window);
    if (!operand.ok()) return Invalid(proto.name(), " ", operand.status().message());
    operands.push_back(*std::move(operand));
  }
  return operands;
}

}  // namespace haloconv
