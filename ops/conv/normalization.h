// The operators `statistics` and `normalize`, for the ends of a chain of fused convolutions, and
// their kernels on any StepDevice.
#ifndef HALOCONV_OPS_CONV_NORMALIZATION_H_
#define HALOCONV_OPS_CONV_NORMALIZATION_H_

#include <string_view>
#include <utility>
#include <vector>

#include "ops/conv/conv_call.h"
#include "ops/conv/step_device.h"
#include "ops/conv/step_operands.h"
#include "ops/plugin.h"
#include "proto/conv_tiling.pb.h"
#include "proto/normalization.pb.h"
#include "tiling/tiling_proto.h"

namespace haloconv {

// Either operator's problem, checked.
struct LoneStep {
  static absl::StatusOr<LoneStep> Resolve(const StatisticsProblem& problem);
  static absl::StatusOr<LoneStep> Resolve(const NormalizeProblem& problem);

  Signature Describe() const;
  int64_t WorkspaceBytes() const {
    return measurement.samples > 0 ? measurement.WorkspaceBytes() : 0;
  }
  double Microseconds(const DeviceDescription& device) const;
  absl::Status Run(const StepDevice& device, const HaloconvCall& host) const;

  std::vector<StepOperand> operands;
  // One of these has samples.
  Measurement measurement;
  PrologueBox box;
};

template <class OwnProblem>
struct LoneStepOperator {
  using Problem = OwnProblem;
  static constexpr bool kMeasures = std::is_same_v<Problem, StatisticsProblem>;
  static constexpr const char* kName = kMeasures ? "statistics" : "normalize";

  static absl::StatusOr<Signature> Describe(std::string_view /*name*/, const Problem& problem) {
    HALOCONV_ASSIGN_OR_RETURN(const LoneStep step, LoneStep::Resolve(problem));
    return step.Describe();
  }
};

inline constexpr const char* kLoneStepFeatures[] = {
    "haloconv.StatisticsProblem.shape", "haloconv.StatisticsProblem.input",
    "haloconv.NormalizeProblem.shape",  "haloconv.NormalizeProblem.input",
    "haloconv.NormalizeProblem.output", "haloconv.NormalizeProblem.normalization",
};

// Its tiling is empty.
template <class OwnProblem, class Device>
struct LoneStepKernel {
  using Problem = OwnProblem;
  using Tiling = ConvTiling;
  static constexpr const char* kName =
      LoneStepOperator<Problem>::kMeasures ? Device::kStatisticsName : Device::kNormalizeName;
  static constexpr const char* kOperator = LoneStepOperator<Problem>::kName;
  static constexpr const char* kDeviceKind = Device::kDeviceKind;
  static constexpr auto& kUnderstood =
      kAllFeatures<kFusedConvFeatures, kNormalizationFeatures, kLoneStepFeatures>;

  static plugin::Proposals<Tiling> Propose(const Problem& problem, const plugin::Query& query) {
    HALOCONV_ASSIGN_OR_RETURN(const LoneStep resolved, LoneStep::Resolve(problem));
    return std::vector<plugin::Proposal<Tiling>>{
        {.microseconds = resolved.Microseconds(query.device),
         .workspace_bytes = resolved.WorkspaceBytes()}};
  }

  static absl::StatusOr<LoneStepKernel> Prepare(const Problem& problem,
                                                const DeviceDescription& description,
                                                const Tiling& tiling) {
    HALOCONV_RETURN_IF_ERROR(FromProto(tiling, {}).status());
    LoneStepKernel kernel;
    HALOCONV_ASSIGN_OR_RETURN(kernel.step, LoneStep::Resolve(problem));
    HALOCONV_ASSIGN_OR_RETURN(kernel.device, Device::Open(description));
    return kernel;
  }

  plugin::Requirements requirements() const { return {.workspace_bytes = step.WorkspaceBytes()}; }
  absl::Status Run(const HaloconvCall& call) const { return step.Run(*device, call); }

  LoneStep step;
  SharedStepDevice device;
};

}  // namespace haloconv

#endif  // HALOCONV_OPS_CONV_NORMALIZATION_H_
