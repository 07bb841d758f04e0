#include "ops/conv/reference/reference_kernel.h"

#include <algorithm>
#include <vector>

#include "ops/conv/reference/host_reference.h"
#include "platform/arithmetic.h"
#include "tiling/shape_rules.h"
#include "tiling/tiler.h"

namespace haloconv {

plugin::Proposals<ConvTiling> ReferenceKernel::Propose(const ConvProblem& problem,
                                                       const plugin::Query& query) {
  if (problem.input().dtype() != FP64 && !query.named) {
    return Decline("it is only for fp64, unless it is asked for by name");
  }
  HALOCONV_ASSIGN_OR_RETURN(const ConvShape resolved, Resolve(problem));
  constexpr double kMultiplyAddsPerMicrosecond = 1e3;
  return std::vector<plugin::Proposal<ConvTiling>>{
      {.microseconds = MultiplyAdds(Lower(resolved)) / kMultiplyAddsPerMicrosecond}};
}

absl::StatusOr<ReferenceKernel> ReferenceKernel::Prepare(const ConvProblem& problem,
                                                         const DeviceDescription& /*device*/,
                                                         const ConvTiling& tiling) {
  HALOCONV_RETURN_IF_ERROR(FromProto(tiling, {}).status());
  HALOCONV_ASSIGN_OR_RETURN(const ConvShape resolved, Resolve(problem));
  return ReferenceKernel{resolved};
}

plugin::Requirements ReferenceKernel::requirements() const {
  return {.grid = std::vector<int64_t>(shape.rank + 1, 1)};
}

absl::Status ReferenceKernel::Run(const HaloconvCall& call) const {
  constexpr int64_t kElementsPerTask = 1024;
  const ConvCall bound = BindCall(shape, call);
  const HostReference reference(bound.shape, bound.pointers);
  plugin::ParallelFor(call, CeilDiv(reference.size(), kElementsPerTask), [&](int64_t task) {
    const int64_t end = std::min(reference.size(), (task + 1) * kElementsPerTask);
    for (int64_t number = task * kElementsPerTask; number < end; ++number) {
      reference.Store(reference.Compute(number));
    }
  });
  return absl::OkStatus();
}

}  // namespace haloconv
