#include "ops/conv/tiled_kernel.h"

#include <algorithm>
#include <limits>
#include <string>
#include <vector>

#include "ops/conv/call_windows.h"
#include "tiling/shape_rules.h"

namespace haloconv {
namespace {

// Under batch_invariant every batch gets the tiling that suits this one.
constexpr int64_t kInvariantBatch = 8;

std::string PackingName(const Tiler& tiler, const LoweredConv& conv, const Tiling& tiling) {
  if (tiler.packing == nullptr) return "";
  std::string name = absl::StrCat(tiler.packing(tiling), " of ", Name(conv.dtype), " ", conv.groups,
                                  "x", conv.out_channels, "x", conv.in_channels);
  for (const LoweredAxis& axis : conv.axes) {
    absl::StrAppend(&name, " ", axis.kernel, "/", axis.in_stride, "/", axis.out_stride, "/",
                    axis.tap_distance, "/", axis.tap_step);
  }
  if (conv.allow_tf32) absl::StrAppend(&name, " for TF32");
  if (IsByte(conv.weight_dtype)) {
    absl::StrAppend(&name, " ", Name(conv.weight_dtype), " less ",
                    conv.fusion.weight_zero_points ? "each channel's zero point"
                                                   : absl::StrCat(conv.fusion.weight_zero_point));
  }
  return name;
}

absl::Status Supports(const Tiler& tiler, bool direct_sum, const LoweredConv& conv,
                      const DeviceDescription& device) {
  if (direct_sum && tiler.transform_grid != nullptr) {
    return Decline("it transforms its input, and the problem needs a direct sum");
  }
  return tiler.supports(conv, device);
}

absl::StatusOr<Tiling> Validate(const Tiler& tiler, const LoweredConv& conv,
                                const DeviceDescription& device, const ConvTiling& proto) {
  HALOCONV_ASSIGN_OR_RETURN(const Tiling tiling, FromProto(proto, tiler.fields));
  HALOCONV_RETURN_IF_ERROR(tiler.validate(conv, device, tiling));
  return tiling;
}

std::vector<int64_t> WindowGrid(const Tiler& tiler, const LoweredConv& conv, const Tiling& tiling,
                                int rank) {
  std::vector<int64_t> grid(rank + 1, 1);
  if (const auto find = tiler.grid != nullptr ? tiler.grid : tiler.transform_grid) {
    const Extent steps = find(conv, tiling);
    std::copy(steps.end() - rank, steps.end(), grid.begin() + 1);
  }
  return grid;
}

}  // namespace

plugin::Proposals<ConvTiling> ProposeTilings(const Tiler& tiler, const ConvProblem& problem,
                                             const plugin::Query& query) {
  HALOCONV_ASSIGN_OR_RETURN(const ConvShape shape, Resolve(problem));
  return ProposeTilings(tiler, Lower(shape), problem.direct_sum(), query);
}

plugin::Proposals<ConvTiling> ProposeTilings(const Tiler& tiler, LoweredConv conv, bool direct_sum,
                                             const plugin::Query& query) {
  HALOCONV_RETURN_IF_ERROR(Supports(tiler, direct_sum, conv, query.device));
  const LoweredConv actual = conv;
  const bool invariant = conv.batch_invariant && conv.pass != Pass::kWeightGradient;
  conv.batch = invariant ? kInvariantBatch : std::max<int64_t>(conv.batch, 1);

  const bool restricted = !query.packing.empty();
  std::vector<Candidate> candidates = tiler.enumerate(
      {conv, query.device, query.prepacked, query.all || restricted, query.workspace_limit});
  std::vector<plugin::Proposal<ConvTiling>> proposals;
  int64_t least_workspace = std::numeric_limits<int64_t>::max();
  absl::Status broken;
  for (auto next = candidates.begin(); next != candidates.end(); ++next) {
    // Usually the cheapest is the only one wanted, so there is no sort.
    std::iter_swap(next,
                   std::ranges::min_element(next, candidates.end(), {}, &Candidate::microseconds));
    std::string packing = PackingName(tiler, conv, next->tiling);
    if (restricted && packing != query.packing) continue;
    // An enumeration may overlook a rule that only a vast problem breaks.
    ConvTiling tiling = ToProto(next->tiling);
    if (absl::Status rule = Validate(tiler, actual, query.device, tiling).status(); !rule.ok()) {
      broken.Update(rule);
      continue;
    }
    const Footprint footprint = tiler.footprint(conv, next->tiling);
    const int64_t workspace =
        query.prepacked ? footprint.prepacked_workspace_bytes : footprint.workspace_bytes;
    least_workspace = std::min(least_workspace, workspace);
    if (workspace > query.workspace_limit) continue;
    proposals.emplace_back(std::move(tiling), next->microseconds, workspace, std::move(packing));
    if (!query.all) break;
  }
  if (!proposals.empty()) return proposals;
  if (candidates.empty())
    return Decline("none of its tilings fits the chip and the workspace limit");
  if (least_workspace == std::numeric_limits<int64_t>::max()) {
    if (!broken.ok()) return Decline(broken.message());
    return Decline("it does not take weights packed as '", query.packing, "'");
  }
  return Decline("it needs ", least_workspace, " bytes of workspace, over the limit of ",
                 query.workspace_limit);
}

absl::StatusOr<CheckedTiling> CheckTiling(const Tiler& tiler, const ConvProblem& problem,
                                          const DeviceDescription& device,
                                          const ConvTiling& tiling) {
  HALOCONV_ASSIGN_OR_RETURN(const ConvShape shape, Resolve(problem));
  return CheckTiling(tiler, shape, Lower(shape), problem.direct_sum(), device, tiling);
}

absl::StatusOr<CheckedTiling> CheckTiling(const Tiler& tiler, const ConvShape& shape,
                                          const LoweredConv& conv, bool direct_sum,
                                          const DeviceDescription& device,
                                          const ConvTiling& tiling) {
  CheckedTiling checked{shape};
  HALOCONV_RETURN_IF_ERROR(Supports(tiler, direct_sum, conv, device));
  HALOCONV_ASSIGN_OR_RETURN(checked.tiling, Validate(tiler, conv, device, tiling));
  const Footprint footprint = tiler.footprint(conv, checked.tiling);
  checked.requirements = {footprint.workspace_bytes, footprint.prepacked_workspace_bytes,
                          footprint.packed_bytes, PackingName(tiler, conv, checked.tiling),
                          WindowGrid(tiler, conv, checked.tiling, checked.shape.rank)};
  return checked;
}

LoweredCall LowerCall(const ConvShape& whole, const HaloconvCall& call) {
  const auto [shape, pointers] = BindCall(whole, call);
  return LowerCall(shape, pointers, call);
}

LoweredCall LowerCall(const ConvShape& shape, const ConvPointers& pointers,
                      const HaloconvCall& call) {
  const bool transposed = shape.pass == Pass::kDataGradient;
  LoweredCall lowered{.conv = Lower(shape),
                      .source = transposed ? pointers.output : pointers.input,
                      .result = transposed ? pointers.input : pointers.output,
                      .weights = pointers.weight,
                      .bias = pointers.bias,
                      .packed = call.packed,
                      .workspace = call.workspace,
                      .stream = call.stream,
                      .fusion = pointers.fusion};
  AlignToAddresses(lowered);
  return lowered;
}

}  // namespace haloconv
