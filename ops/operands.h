// A Signature as plain data, and the checks of a call's tensors against it.
#ifndef HALOCONV_OPS_OPERANDS_H_
#define HALOCONV_OPS_OPERANDS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "platform/tensor_view.h"
#include "proto/signature.pb.h"

namespace haloconv {

inline constexpr int kMaxOperands = 16;

struct Operand {
  std::string name;
  Signature::Role role = Signature::INPUT;
  DType dtype = DType::kUnknown;
  Dims shape;
  Dims strides;
  int64_t alignment = 0;
  std::vector<Signature::Reach> reach;
  bool may_be_output = false;

  bool is_output() const { return role == Signature::OUTPUT; }

  // The box of this operand that a window reads or writes.
  Box Touched(const Box& window) const;

  // The whole operand, at `data`.
  TensorView View(const void* data, DLDevice device = kHost) const {
    return {const_cast<void*>(data), dtype, shape, strides, device};
  }

  // Checks a tensor that should be the whole operand.
  absl::Status CheckWhole(const TensorView& tensor, DLDevice device) const;
  // Checks a tensor that begins at `origin` and should hold `needed`.
  absl::Status CheckPart(const TensorView& tensor, DLDevice device, const Dims& origin,
                         const Box& needed) const;
};

// Refuses a signature that the core cannot work with.
absl::StatusOr<std::vector<Operand>> ReadOperands(const Signature& signature);

}  // namespace haloconv

#endif  // HALOCONV_OPS_OPERANDS_H_
