// Holds results to the accuracy contract, as a norm and element by element.
#ifndef HALOCONV_TOOLS_CONFORMANCE_ERROR_METER_H_
#define HALOCONV_TOOLS_CONFORMANCE_ERROR_METER_H_

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "ops/conv/reference/reference.h"
#include "platform/element.h"
#include "platform/status.h"

namespace haloconv {

// The bound on |result - reference| / |reference|.
constexpr double Tolerance(DType dtype) {
  switch (dtype) {
    case DType::kFp32:
      return 5e-6;
    case DType::kFp16:
      return 5e-4;
    case DType::kBf16:
      return 4e-3;
    default:
      return 1e-13;
  }
}

inline constexpr double kTf32Tolerance = 1e-3;

class ErrorMeter {
 public:
  // An activation may leave little of a sum, so fused results are measured against their terms.
  explicit ErrorMeter(DType dtype, const Fusion& fusion = {}, bool allow_tf32 = false)
      : dtype_(dtype),
        fused_(fusion.active),
        // An epilogue computes its integers in fp32.
        tolerance_(
            std::max(Tolerance(fused_ && !fusion.exact && !IsFloat(dtype) ? DType::kFp32 : dtype),
                     allow_tf32 ? kTf32Tolerance : 0)) {}

  // Normalized inputs and summed weights are rounded to `dtype` before they are multiplied. The
  // bound on the norm is then that dtype's, and each term of an element has one more error.
  void ExpectRoundedOperand(DType dtype) {
    tolerance_ = std::max(tolerance_, Tolerance(dtype));
    term_errors_ += 2;
  }

  // A non-finite reference needs a non-finite result, and the other way round.
  void Add(int64_t number, double actual, const ReferenceSum& expected) {
    if (!std::isfinite(expected.value) && !std::isfinite(actual)) return;
    // Half of the smallest step between two values.
    const double rounding = dtype_ == DType::kFp16   ? 0x1p-25
                            : !IsFloat(dtype_)       ? 0.5
                            : dtype_ == DType::kFp32 ? 0x1p-150
                            : dtype_ == DType::kBf16 ? 0x1p-134
                                                     : 0;
    const double error = std::max(std::abs(actual - expected.value) - rounding, 0.0);
    const double scale = std::abs(expected.value) + term_errors_ * std::sqrt(expected.squares);
    // A value that the dtype cannot hold rounds to infinity.
    if (std::isinf(actual) &&
        RoundTo(dtype_, expected.value + std::copysign(tolerance_ * scale, actual)) == actual)
      return;
    if (!std::isfinite(expected.value) || !(error <= tolerance_ * scale)) {
      elements_.Update(absl::DataLossError(
          absl::StrCat("element ", number, " is ", actual, ", and should be ", expected.value)));
    }
    ++count_;
    errors_ += error * error;
    values_ += expected.value * expected.value;
    terms_ += expected.squares;
  }

  double error() const {
    // A few sums can cancel by chance; the size of their terms is then the fair scale.
    const double norm = count_ < 64 || fused_ ? std::max(values_, terms_) : values_;
    return errors_ == 0 ? 0 : std::sqrt(errors_ / norm);
  }

  absl::Status status() const {
    HALOCONV_RETURN_IF_ERROR(elements_);
    if (error() <= tolerance_) return absl::OkStatus();
    return absl::DataLossError(
        absl::StrCat("the relative error is ", error(), ", over ", tolerance_));
  }

 private:
  DType dtype_;
  bool fused_;
  double tolerance_;
  double term_errors_ = 2;
  absl::Status elements_;
  int64_t count_ = 0;
  double errors_ = 0;
  double values_ = 0;
  double terms_ = 0;
};

}  // namespace haloconv

#endif  // HALOCONV_TOOLS_CONFORMANCE_ERROR_METER_H_
