// One problem with one set of data and its reference result, on which any number of plans are
// tried.
#ifndef HALOCONV_TOOLS_CONFORMANCE_TRIAL_H_
#define HALOCONV_TOOLS_CONFORMANCE_TRIAL_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "tools/conformance/draw.h"
#include "tools/conformance/mirrored_tensor.h"
#include "tools/conformance/oracle.h"

namespace haloconv {

enum class Data : uint8_t {
  // Small integers, whose sums are exact: results must be equal.
  kIntegers,
  // The same, for a kernel that transforms its input: results must be equal once rounded.
  kRoundedIntegers,
  kRandom,
  // Random, with a few NaNs and infinities.
  kNonFinite,
};

class Trial {
 public:
  // `op` is any operator of the problem, and must outlive the trial.
  static absl::StatusOr<Trial> Create(const Operator& op, const ConvShape& shape, Data data,
                                      Random& random);

  // Runs the whole problem and compares it with the reference.
  absl::Status RunWhole(const Operator& op);
  // These compare with the bits of the last whole run, which must have been of the same operator.
  absl::Status RunPrepacked(const Operator& op);
  // With the result in the place of the residual, if they lie alike.
  absl::Status RunOverResidual(const Operator& op);
  absl::Status RunInWindows(const Operator& op, Random& random);

 private:
  Trial(const Operator& op, const ConvShape& shape, Data data)
      : operands_(op.operands()), shape_(shape), data_(data) {}

  void Fill(Random& random);
  // Calls visit(tensor, its operand) for each output.
  absl::Status ForEachOutput(
      absl::FunctionRef<absl::Status(const MirroredTensor&, const Operand&)> visit) const;
  absl::Status PoisonOutputs() const;
  // With a dirty workspace between guard zones. Downloads the outputs.
  absl::Status Run(const Operator& op, absl::Span<const TensorView> views,
                   RunContext context) const;
  absl::Status RunWindow(const Operator& op, const Box& box, Random& random) const;
  absl::Status CheckUntouched(const Box& window) const;
  std::vector<double> Results() const;
  absl::Status Compare(const std::vector<double>& results) const;
  std::vector<std::byte> OutputBytes() const;

  absl::Span<const Operand> operands_;
  ConvShape shape_;
  Data data_;
  int64_t guard_bytes_ = 0;
  Tensors tensors_;
  std::unique_ptr<const Oracle> oracle_;
  std::vector<HostReference::Element> expected_;
  std::vector<std::byte> whole_run_;
};

}  // namespace haloconv

#endif  // HALOCONV_TOOLS_CONFORMANCE_TRIAL_H_
