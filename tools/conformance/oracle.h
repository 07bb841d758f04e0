// What any convolution problem should give on a set of tensors, in float64. A prologue is worked
// out whole, by its definition.
#ifndef HALOCONV_TOOLS_CONFORMANCE_ORACLE_H_
#define HALOCONV_TOOLS_CONFORMANCE_ORACLE_H_

#include <memory>
#include <vector>

#include "ops/conv/reference/host_reference.h"
#include "tiling/step_rules.h"
#include "tools/conformance/error_meter.h"
#include "tools/conformance/mirrored_tensor.h"

namespace haloconv {

// It reads the host's copies of the tensors, which must outlive it.
class Oracle {
 public:
  Oracle(const ConvProblem& problem, const SteppedShape& shape, const Tensors& tensors);
  Oracle(const Oracle&) = delete;
  Oracle& operator=(const Oracle&) = delete;

  int64_t size() const { return reference_->size(); }
  HostReference::Element Compute(int64_t number) const;

  // For the result.
  ErrorMeter Meter() const;
  // Whether small integers must give exact results.
  bool IsExact() const {
    return !shape_.conv.fusion.active && !shape_.steps.prologue.normalization.active();
  }

  // Checks what the next cache and the statistics hold now.
  absl::Status CheckOtherOutputs() const;

 private:
  using Position = std::array<int64_t, kAxes>;

  // Sets all channels of a pixel, and the sizes of the terms that make each. Padding is not its
  // job.
  void PreparePixel(int64_t sample, const Position& at, double* values, double* sizes) const;
  void PrepareSource();
  absl::Status CheckNextCache() const;
  absl::Status CheckStatistics() const;

  SteppedShape shape_;
  ConvPointers pointers_;
  StepPointers steps_;
  std::vector<double> values_;
  std::vector<double> sizes_;
  std::unique_ptr<HostReference> reference_;
  // Over `sizes_`, since normalizing may cancel.
  std::unique_ptr<HostReference> scales_;
};

}  // namespace haloconv

#endif  // HALOCONV_TOOLS_CONFORMANCE_ORACLE_H_
