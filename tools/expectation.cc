#include "tools/expectation.h"

#include <algorithm>
#include <cmath>

#include "platform/cpu/threads.h"
#include "tiling/shape_rules.h"
#include "tools/conformance/draw.h"
#include "tools/conformance/oracle.h"

namespace haloconv {
namespace {

constexpr double kLargestSample = 1e5;

// The first and last elements, and any others.
std::vector<int64_t> SampleNumbers(int64_t size, double wanted) {
  const int64_t count = std::min(size, static_cast<int64_t>(wanted));
  Random random(count);
  std::vector<int64_t> numbers(count);
  for (int64_t i = 0; i < count; ++i) {
    numbers[i] = count == size || i < count / 8 ? i
                 : i < count / 4                ? size - 1 - (i - count / 8)
                                                : random.Between(0, size - 1);
  }
  return numbers;
}

int64_t OffsetOf(int64_t number, const TensorView& tensor) {
  int64_t offset = 0;
  for (int i = tensor.shape.size() - 1; i >= 0; --i) {
    offset += number % tensor.shape[i] * tensor.strides[i];
    number /= tensor.shape[i];
  }
  return offset;
}

}  // namespace

absl::StatusOr<Expectation> Expectation::OfConvolution(const Operator& op,
                                                       const ConvProblem& problem,
                                                       const Tensors& tensors) {
  constexpr double kSampleOperations = 1e8;
  HALOCONV_ASSIGN_OR_RETURN(const SteppedShape stepped, ResolveSteps(problem));
  const ConvShape& shape = stepped.conv;
  const ConvPointers pointers = HostPointers(shape, tensors);
  const Oracle reference(problem, stepped, tensors);
  const double affordable =
      kSampleOperations / std::max(op.operations(), 1.0) * static_cast<double>(reference.size());
  const std::vector<int64_t> numbers =
      SampleNumbers(reference.size(), std::clamp(affordable, 64.0, kLargestSample));
  Expectation expectation;
  Sample& sample = expectation.samples_.emplace_back(ResultDType(shape), reference.Meter());
  sample.elements.resize(numbers.size());
  ParallelFor(std::ssize(numbers), [&](int64_t i) {
    const auto [in_bias, offset, sum] = reference.Compute(numbers[i]);
    sample.elements[i] = {numbers[i], Destination(shape.pass, pointers, in_bias), offset, sum};
  });
  return expectation;
}

Expectation Expectation::OfPresentOutputs(const Operator& op, const Tensors& tensors) {
  Expectation expectation;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (!op.operands()[i].is_output()) continue;
    const TensorView& output = tensors[i].host();
    std::vector<Element>& elements =
        expectation.samples_.emplace_back(output.dtype, ErrorMeter(output.dtype)).elements;
    double squares = 0;
    for (int64_t number : SampleNumbers(output.shape.Product(), kLargestSample)) {
      const int64_t offset = OffsetOf(number, output);
      const double value = LoadElement(output.dtype, output.data, offset);
      elements.push_back({number, output.data, offset, {.value = value}});
      if (std::isfinite(value)) squares += value * value;
    }
    // The terms are unknown, so a typical result stands in as the scale of rounding errors.
    for (Element& element : elements) {
      element.sum.squares = squares / static_cast<double>(elements.size());
    }
  }
  return expectation;
}

absl::StatusOr<double> Expectation::Compare() const {
  double error = 0;
  for (const auto& [dtype, unused_meter, elements] : samples_) {
    ErrorMeter meter = unused_meter;
    for (const Element& element : elements) {
      meter.Add(element.number, LoadElement(dtype, element.data, element.offset), element.sum);
    }
    HALOCONV_RETURN_IF_ERROR(Annotate(meter.status(), "wrong result"));
    error = std::max(error, meter.error());
  }
  return error;
}

}  // namespace haloconv
