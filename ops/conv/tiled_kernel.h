// Makes a plugin kernel of a Tiler and the code that runs its tilings. A Runner has:
//
//   static constexpr const char* kName;
//   static constexpr const char* kDeviceKind;
//   static constexpr const Tiler& kTiler;
//   static constexpr bool kFuses = true;  // only if it heeds LoweredConv::fusion
//   static absl::StatusOr<Runner> Create(const LoweredConv&, const DeviceDescription&,
//                                        const Tiling&);
//   absl::Status Run(const LoweredCall&, const HaloconvCall&) const;
//   absl::Status Pack(const LoweredCall&, const HaloconvCall&) const;  // with the tiler's packing
//
// Create is given only tilings that the tiler has validated. A result's bits must not depend on its
// position, except within the tiler's transform_grid, since windows are promised the whole run's
// bits.
#ifndef HALOCONV_OPS_CONV_TILED_KERNEL_H_
#define HALOCONV_OPS_CONV_TILED_KERNEL_H_

#include <span>
#include <utility>

#include "ops/conv/conv_call.h"
#include "ops/conv/lowered_call.h"
#include "ops/plugin.h"
#include "proto/conv_problem.pb.h"
#include "proto/conv_tiling.pb.h"
#include "tiling/tiler.h"

namespace haloconv {

plugin::Proposals<ConvTiling> ProposeTilings(const Tiler& tiler, const ConvProblem& problem,
                                             const plugin::Query& query);

plugin::Proposals<ConvTiling> ProposeTilings(const Tiler& tiler, LoweredConv conv, bool direct_sum,
                                             const plugin::Query& query);

struct CheckedTiling {
  ConvShape shape;
  Tiling tiling;
  plugin::Requirements requirements;
};

absl::StatusOr<CheckedTiling> CheckTiling(const Tiler& tiler, const ConvProblem& problem,
                                          const DeviceDescription& device,
                                          const ConvTiling& tiling);

// `conv` is what the kernel will run in the place of `shape`.
absl::StatusOr<CheckedTiling> CheckTiling(const Tiler& tiler, const ConvShape& shape,
                                          const LoweredConv& conv, bool direct_sum,
                                          const DeviceDescription& device,
                                          const ConvTiling& tiling);

LoweredCall LowerCall(const ConvShape& whole, const HaloconvCall& call);
LoweredCall LowerCall(const ConvShape& shape, const ConvPointers& pointers,
                      const HaloconvCall& call);

template <class Runner>
class TiledKernel {
 public:
  using Problem = ConvProblem;
  using Tiling = ConvTiling;
  static constexpr const char* kName = Runner::kName;
  static constexpr const char* kOperator = "conv";
  static constexpr const char* kDeviceKind = Runner::kDeviceKind;
  static constexpr std::span<const char* const> kUnderstood =
      std::span(kFusedConvFeatures).first(requires {
        Runner::kFuses;
      } ? kFusedConvFeatures.size() : std::size(kConvFeatures));

  static plugin::Proposals<ConvTiling> Propose(const ConvProblem& problem,
                                               const plugin::Query& query) {
    return ProposeTilings(Runner::kTiler, problem, query);
  }

  static absl::StatusOr<TiledKernel> Prepare(const ConvProblem& problem,
                                             const DeviceDescription& device,
                                             const ConvTiling& tiling) {
    HALOCONV_ASSIGN_OR_RETURN(CheckedTiling checked,
                              CheckTiling(Runner::kTiler, problem, device, tiling));
    HALOCONV_ASSIGN_OR_RETURN(Runner runner,
                              Runner::Create(Lower(checked.shape), device, checked.tiling));
    return TiledKernel(std::move(checked), std::move(runner));
  }

  const plugin::Requirements& requirements() const { return checked_.requirements; }

  absl::Status Pack(const HaloconvCall& call) const
    requires requires { &Runner::Pack; }
  {
    return runner_.Pack({.conv = Lower(checked_.shape),
                         .weights = call.tensors[0].data,
                         .packed = call.packed,
                         .stream = call.stream,
                         .fusion = {call.tensor_count > 1 ? call.tensors[1].data : nullptr}},
                        call);
  }

  absl::Status Run(const HaloconvCall& call) const {
    return runner_.Run(LowerCall(checked_.shape, call), call);
  }

 private:
  TiledKernel(CheckedTiling checked, Runner runner)
      : checked_(std::move(checked)), runner_(std::move(runner)) {}

  CheckedTiling checked_;
  Runner runner_;
};

}  // namespace haloconv

#endif  // HALOCONV_OPS_CONV_TILED_KERNEL_H_
