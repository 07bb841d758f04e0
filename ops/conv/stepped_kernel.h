// A TiledKernel that also takes problems with steps: see tiling/staging.h. Device is a
// StepDevice.
#ifndef HALOCONV_OPS_CONV_STEPPED_KERNEL_H_
#define HALOCONV_OPS_CONV_STEPPED_KERNEL_H_

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "ops/conv/step_device.h"
#include "ops/conv/step_operands.h"
#include "ops/conv/tiled_kernel.h"
#include "tiling/staging.h"

namespace haloconv {

inline constexpr const char* kStepFeatures[] = {
    "haloconv.ConvProblem.Axis.padding_mode",
    "haloconv.ConvProblem.Axis.upsampling",
    "haloconv.ConvProblem.Axis.crop",
    "haloconv.ConvProblem.REPLICATE",
    "haloconv.ConvProblem.REFLECT",
    "haloconv.ConvProblem.CIRCULAR",
    "haloconv.ConvProblem.joined",
    "haloconv.ConvProblem.normalization",
    "haloconv.ConvProblem.cache",
    "haloconv.ConvProblem.next_cache",
    "haloconv.ConvProblem.Part.size",
    "haloconv.ConvProblem.Part.tensor",
    "haloconv.ConvProblem.statistics",
};

plugin::Proposals<ConvTiling> ProposeWithSteps(const Tiler& tiler, const ConvProblem& problem,
                                               const plugin::Query& query);

// All of a prepared plan but its runner.
class StepSequence {
 public:
  using Convolve = absl::FunctionRef<absl::Status(const LoweredCall&)>;
  using Open = absl::StatusOr<SharedStepDevice> (*)(const DeviceDescription&);

  static absl::StatusOr<StepSequence> Create(const Tiler& tiler, const ConvProblem& problem,
                                             const DeviceDescription& description,
                                             ConvTiling tiling, Open open);

  const LoweredConv& conv() const { return staging_.conv; }
  const CheckedTiling& checked() const { return checked_; }

  absl::Status Pack(const HaloconvCall& host, Convolve pack) const;
  absl::Status Run(const HaloconvCall& host, Convolve convolve) const;

 private:
  StepSequence(const SteppedShape& shape, const Staging& staging, CheckedTiling checked,
               SharedStepDevice device);

  // Points the call at weights that it makes in `room`, if it needs any.
  absl::Status SumWeights(void* room, const HaloconvCall& host, LoweredCall& call) const;
  absl::Status WriteNextCache(const StepPointers& pointers, const HaloconvCall& host) const;

  SteppedShape shape_;
  Staging staging_;
  CheckedTiling checked_;
  SharedStepDevice device_;
  std::vector<StepOperand> operands_;
};

template <class Runner, class Device>
class SteppedKernel {
 public:
  using Problem = ConvProblem;
  using Tiling = ConvTiling;
  static constexpr const char* kName = Runner::kName;
  static constexpr const char* kOperator = "conv";
  static constexpr const char* kDeviceKind = Runner::kDeviceKind;
  static constexpr auto& kUnderstood =
      kAllFeatures<TiledKernel<Runner>::kUnderstood, kStepFeatures, kNormalizationFeatures>;

  static plugin::Proposals<ConvTiling> Propose(const ConvProblem& problem,
                                               const plugin::Query& query) {
    if (HasSteps(problem)) return ProposeWithSteps(Runner::kTiler, problem, query);
    return TiledKernel<Runner>::Propose(problem, query);
  }

  static absl::StatusOr<SteppedKernel> Prepare(const ConvProblem& problem,
                                               const DeviceDescription& device,
                                               const ConvTiling& tiling) {
    SteppedKernel kernel;
    if (!HasSteps(problem)) {
      HALOCONV_ASSIGN_OR_RETURN(kernel.plain_,
                                TiledKernel<Runner>::Prepare(problem, device, tiling));
      return kernel;
    }
    HALOCONV_ASSIGN_OR_RETURN(
        StepSequence steps,
        StepSequence::Create(Runner::kTiler, problem, device, tiling, Device::Open));
    HALOCONV_ASSIGN_OR_RETURN(Runner runner,
                              Runner::Create(steps.conv(), device, steps.checked().tiling));
    kernel.stepped_ = std::make_unique<const Stepped>(std::move(steps), std::move(runner));
    return kernel;
  }

  const plugin::Requirements& requirements() const {
    return plain_ ? plain_->requirements() : stepped_->steps.checked().requirements;
  }

  absl::Status Pack(const HaloconvCall& host) const
    requires requires { &Runner::Pack; }
  {
    if (plain_) return plain_->Pack(host);
    return stepped_->steps.Pack(
        host, [&](const LoweredCall& call) { return stepped_->runner.Pack(call, host); });
  }

  absl::Status Run(const HaloconvCall& host) const {
    if (plain_) return plain_->Run(host);
    return stepped_->steps.Run(
        host, [&](const LoweredCall& call) { return stepped_->runner.Run(call, host); });
  }

 private:
  struct Stepped {
    StepSequence steps;
    Runner runner;
  };

  // One of these.
  std::optional<TiledKernel<Runner>> plain_;
  std::unique_ptr<const Stepped> stepped_;
};

}  // namespace haloconv

#endif  // HALOCONV_OPS_CONV_STEPPED_KERNEL_H_
