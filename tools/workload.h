// Seeded tensors for one problem, on which its plans are checked and timed.
#ifndef HALOCONV_TOOLS_WORKLOAD_H_
#define HALOCONV_TOOLS_WORKLOAD_H_

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "haloconv.h"
#include "tools/conformance/draw.h"
#include "tools/conformance/mirrored_tensor.h"
#include "tools/expectation.h"

namespace haloconv {

// About normal, with deviation `scale`, or any integers. Time a peer on the same, since a GPU's
// clock depends on the data.
void FillWithNoise(absl::Span<std::byte> bytes, DType dtype, double scale, Random& random);

double Median(std::vector<double> values);

class Workload {
 public:
  // `op` is any operator of the problem, and must outlive the workload. If the operator has no
  // reference, the result of `op` stands in for one.
  static absl::StatusOr<Workload> Create(const Operator& op, bool prepack, uint64_t seed);

  // Runs once into poisoned outputs, and compares with the reference. Returns the relative error,
  // or nothing for an operator that has no reference. A result outside the contract is an error.
  absl::StatusOr<std::optional<double>> Check(const Operator& op) const;

  // The median of several runs, in microseconds. On an accelerator they go round enough copies of
  // the tensors to overflow its cache.
  absl::StatusOr<double> Time(const Operator& op) const;

 private:
  struct Ready;
  explicit Workload(bool prepack) : prepack_(prepack) {}
  absl::StatusOr<Ready> Prepare(const Operator& op, size_t sets) const;
  absl::Status Replicate(int64_t bytes);
  // Leaves the outputs in the host's copies of the first set.
  absl::Status RunOnce(const Operator& op) const;

  bool prepack_;
  std::vector<Tensors> sets_;
  Expectation expectation_;
};

}  // namespace haloconv

#endif  // HALOCONV_TOOLS_WORKLOAD_H_
