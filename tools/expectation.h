// What the outputs of one problem on one set of tensors should be. It is worked out once, on a
// sample of the elements if there are many, and then judges any number of runs.
#ifndef HALOCONV_TOOLS_EXPECTATION_H_
#define HALOCONV_TOOLS_EXPECTATION_H_

#include <cstdint>
#include <vector>

#include "haloconv.h"
#include "tools/conformance/error_meter.h"
#include "tools/conformance/mirrored_tensor.h"

namespace haloconv {

// It reads the host's copies of the tensors, which must outlive it.
class Expectation {
 public:
  // From the float64 reference.
  static absl::StatusOr<Expectation> OfConvolution(const Operator& op, const ConvProblem& problem,
                                                   const Tensors& tensors);
  // For an operator that has no reference: what the outputs hold now.
  static Expectation OfPresentOutputs(const Operator& op, const Tensors& tensors);

  // The relative error of what the outputs hold now. One outside the contract is an error.
  absl::StatusOr<double> Compare() const;

 private:
  struct Element {
    int64_t number = 0;
    const void* data = nullptr;
    int64_t offset = 0;
    ReferenceSum sum;
  };
  struct Sample {
    DType dtype;
    ErrorMeter meter;
    std::vector<Element> elements;
  };

  std::vector<Sample> samples_;
};

}  // namespace haloconv

#endif  // HALOCONV_TOOLS_EXPECTATION_H_
