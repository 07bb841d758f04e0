// A plan made ready to run. It is immutable and cheap to copy, and many threads and streams may run
// it at once, each with its own workspace:
//
//   absl::StatusOr<Operator> op = Operator::Create(plan);
//   absl::Status done = op->Run({x, w, y}, {.stream = stream, .workspace = {arena, arena_bytes}});
#ifndef HALOCONV_OPS_OPERATOR_H_
#define HALOCONV_OPS_OPERATOR_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ops/operands.h"
#include "ops/registry.h"
#include "platform/tensor_view.h"
#include "platform/window.h"
#include "proto/plan.pb.h"

namespace haloconv {

// Bytes on the plan's device, aligned to 16.
struct Memory {
  void* data = nullptr;
  int64_t bytes = 0;
};

// Weights in a kernel's own layout. They belong to a filter and a device, not to a batch or image
// size: see PlanOptions::packing.
struct PackedWeights {
  Memory memory;
  DLDevice device = kHost;
  std::string packing;
  // Null if the caller owns the memory.
  Buffer owner;
};

struct RunContext {
  // A cudaStream_t on CUDA.
  void* stream = nullptr;
  // May be dirty.
  Memory workspace;
  // Null for the whole problem.
  const Window* window = nullptr;
  // If given, the weight tensors are ignored.
  const PackedWeights* packed = nullptr;
  // Calls task(0) to task(count - 1), in any order, and waits. Empty means haloconv's own pool.
  std::function<void(int64_t count, absl::FunctionRef<void(int64_t)> task)> parallel_for;
};

class Operator {
 public:
  // Refuses a plan, which may have been edited, with the rule that it breaks.
  static absl::StatusOr<Operator> Create(const Plan& plan,
                                         const Registry& registry = Registry::Default());

  const Plan& plan() const;
  const Device& device() const;
  // In the order that Run takes them. Operand::Touched gives the box that a window needs.
  absl::Span<const Operand> operands() const;
  // Arithmetic operations of the direct method.
  double operations() const;

  int64_t workspace_bytes(bool prepacked = false) const;
  int64_t packed_bytes() const;
  // Empty if the kernel packs no weights.
  const std::string& packing() const;

  const Box& full_window() const;
  // Windows that begin at multiples of this give the whole run's bits. Empty if the kernel takes
  // only the full window.
  const Dims& grid() const;

  // Packs the operands of the role WEIGHTS on the context's stream, into `memory` if it is given.
  absl::StatusOr<PackedWeights> Pack(absl::Span<const TensorView> weights,
                                     const RunContext& context = {}, Memory memory = {}) const;

  // Allocates nothing and does not wait for the stream. A call that is refused has written nothing.
  absl::Status Run(absl::Span<const TensorView> tensors, const RunContext& context = {}) const;

 private:
  struct State;
  explicit Operator(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace haloconv

#endif  // HALOCONV_OPS_OPERATOR_H_
