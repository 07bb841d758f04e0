// The reference as a CPU kernel. It proposes itself only for fp64, or when asked for by name.
#ifndef HALOCONV_OPS_CONV_REFERENCE_REFERENCE_KERNEL_H_
#define HALOCONV_OPS_CONV_REFERENCE_REFERENCE_KERNEL_H_

#include "ops/conv/conv_call.h"
#include "ops/plugin.h"
#include "proto/conv_problem.pb.h"
#include "proto/conv_tiling.pb.h"

namespace haloconv {

struct ReferenceKernel {
  using Problem = ConvProblem;
  using Tiling = ConvTiling;
  static constexpr const char* kName = "reference";
  static constexpr const char* kOperator = "conv";
  static constexpr const char* kDeviceKind = "cpu";
  static constexpr auto& kUnderstood = kFusedConvFeatures;

  static plugin::Proposals<ConvTiling> Propose(const ConvProblem& problem,
                                               const plugin::Query& query);
  static absl::StatusOr<ReferenceKernel> Prepare(const ConvProblem& problem,
                                                 const DeviceDescription& device,
                                                 const ConvTiling& tiling);
  plugin::Requirements requirements() const;
  absl::Status Run(const HaloconvCall& call) const;

  ConvShape shape;
};

}  // namespace haloconv

#endif  // HALOCONV_OPS_CONV_REFERENCE_REFERENCE_KERNEL_H_
