#include "ops/conv/stepped_kernel.h"

#include <cstddef>
#include <string_view>

#include "absl/strings/strip.h"
#include "ops/conv/call_windows.h"
#include "tiling/windows.h"

namespace haloconv {
namespace {

constexpr std::string_view kSummed = ", made for a prologue";

std::byte* After(void* memory, int64_t bytes) { return static_cast<std::byte*>(memory) + bytes; }

absl::Status CheckRoom(const Staging& staging) {
  if (staging.source_bytes == 0 || staging.window.batch > 0) return absl::OkStatus();
  return Invalid("staging_mib must have room for what one output reads");
}

// A kernel that transforms its input declines broadcast channels, which the steps' copies hide.
bool NeedsDirectSum(const SteppedShape& shape, bool asked) {
  return asked || shape.steps.prologue.input.channel == 0 ||
         Lower(shape.conv).weights.in_channel == 0;
}

plugin::Proposals<ConvTiling> ProposeStaged(const Tiler& tiler, const SteppedShape& shape,
                                            bool direct_sum, bool in_phases, plugin::Query query) {
  const int64_t mebibytes =
      Staging::UsualMebibytes(shape.conv, query.device, query.workspace_limit);
  const Staging staging(shape, in_phases, mebibytes);
  HALOCONV_RETURN_IF_ERROR(CheckRoom(staging));
  if (staging.WorkspaceBytes(0) > query.workspace_limit) {
    return Decline("its steps need ", staging.WorkspaceBytes(0),
                   " bytes of workspace, over the limit of ", query.workspace_limit);
  }
  query.workspace_limit -= staging.KernelOffset();
  const bool sums = staging.weight_bytes > 0;
  if (!query.packing.empty() && absl::ConsumeSuffix(&query.packing, kSummed) != sums)
    return Decline("it does not take weights packed in that way");
  HALOCONV_ASSIGN_OR_RETURN(
      auto proposals,
      ProposeTilings(tiler, staging.conv, NeedsDirectSum(shape, direct_sum), query));
  for (auto& proposal : proposals) {
    if (staging.source_bytes > 0) proposal.tiling.set_staging_mib(static_cast<int32_t>(mebibytes));
    proposal.tiling.set_upsamples_in_phases(in_phases);
    proposal.microseconds += staging.Microseconds(query.device);
    proposal.workspace_bytes = staging.WorkspaceBytes(proposal.workspace_bytes);
    if (sums) proposal.packing += kSummed;
  }
  return proposals;
}

}  // namespace

plugin::Proposals<ConvTiling> ProposeWithSteps(const Tiler& tiler, const ConvProblem& problem,
                                               const plugin::Query& query) {
  HALOCONV_ASSIGN_OR_RETURN(const SteppedShape shape, ResolveSteps(problem));
  plugin::Proposals<ConvTiling> copied =
      ProposeStaged(tiler, shape, problem.direct_sum(), false, query);
  if (!CanUpsampleInPhases(shape, problem.direct_sum())) return copied;
  plugin::Proposals<ConvTiling> phased =
      ProposeStaged(tiler, shape, problem.direct_sum(), true, query);
  if (!phased.ok()) return copied;
  if (copied.ok()) phased->insert(phased->end(), copied->begin(), copied->end());
  return phased;
}

StepSequence::StepSequence(const SteppedShape& shape, const Staging& staging, CheckedTiling checked,
                           SharedStepDevice device)
    : shape_(shape),
      staging_(staging),
      checked_(std::move(checked)),
      device_(std::move(device)),
      operands_(ListStepOperands(shape)) {
  staging_.KeepTilesWhole(checked_.tiling.work.pixels);
  plugin::Requirements& needs = checked_.requirements;
  needs.workspace_bytes = staging.WorkspaceBytes(needs.workspace_bytes);
  needs.prepacked_workspace_bytes = staging.WorkspaceBytes(needs.prepacked_workspace_bytes);
  needs.grid.clear();
  if (staging.weight_bytes == 0) return;
  // Packing has no workspace, so the sums follow the packed weights.
  needs.packed_bytes = RoundUp(needs.packed_bytes, 16) + staging.weight_bytes;
  needs.packing += kSummed;
}

absl::StatusOr<StepSequence> StepSequence::Create(const Tiler& tiler, const ConvProblem& problem,
                                                  const DeviceDescription& description,
                                                  ConvTiling tiling, Open open) {
  HALOCONV_ASSIGN_OR_RETURN(const SteppedShape shape, ResolveSteps(problem));
  if (tiling.upsamples_in_phases() && !CanUpsampleInPhases(shape, problem.direct_sum()))
    return Invalid(
        "upsamples_in_phases is set, but this problem's upsampling cannot become phases");
  HALOCONV_RETURN_IF_ERROR(CheckRange("staging_mib", tiling.staging_mib(), 0, kMaxTilingValue));
  const Staging staging(shape, tiling.upsamples_in_phases(), tiling.staging_mib());
  HALOCONV_RETURN_IF_ERROR(CheckRoom(staging));
  if (staging.source_bytes == 0 && tiling.staging_mib() > 0)
    return Invalid("staging_mib is set, but nothing is staged");
  tiling.clear_staging_mib();
  tiling.clear_upsamples_in_phases();
  HALOCONV_ASSIGN_OR_RETURN(
      CheckedTiling checked,
      CheckTiling(tiler, shape.conv, staging.conv, NeedsDirectSum(shape, problem.direct_sum()),
                  description, tiling));
  HALOCONV_ASSIGN_OR_RETURN(SharedStepDevice device, open(description));
  return StepSequence(shape, staging, std::move(checked), std::move(device));
}

absl::Status StepSequence::SumWeights(void* room, const HaloconvCall& host,
                                      LoweredCall& call) const {
  if (staging_.weight_bytes == 0) return absl::OkStatus();
  WeightSumming summing = staging_.summing;
  summing.weights = std::exchange(call.weights, room);
  summing.sums = room;
  return device_->Sum(summing, host);
}

absl::Status StepSequence::Pack(const HaloconvCall& host, Convolve pack) const {
  LoweredCall call{.conv = conv(),
                   .weights = host.tensors[0].data,
                   .packed = host.packed,
                   .stream = host.stream};
  HALOCONV_RETURN_IF_ERROR(SumWeights(
      After(host.packed, checked_.requirements.packed_bytes - staging_.weight_bytes), host, call));
  return pack(call);
}

absl::Status StepSequence::WriteNextCache(const StepPointers& pointers,
                                          const HaloconvCall& host) const {
  const auto& [conv, steps] = shape_;
  if (steps.next_frames == 0) return absl::OkStatus();
  PrologueBox box{.prologue = steps.prologue,
                  .pointers = pointers,
                  .samples = conv.batch,
                  .size = steps.prologue.Lengths(),
                  .target = pointers.normalized,
                  .layout = steps.next_cache};
  const int time = kAxes - conv.rank;
  box.origin[time] = std::exchange(box.size[time], steps.next_frames) - steps.next_frames;
  return device_->Write(box, host);
}

absl::Status StepSequence::Run(const HaloconvCall& host, Convolve convolve) const {
  const auto data = [&](int i) { return host.tensors[i].data; };
  const StepPointers pointers = BindSteps(operands_, OrderOf(shape_.conv).count - 1, data);
  LoweredCall call = LowerCall(shape_.conv, PointersOf(shape_.conv, host.tensor_count, data), host);
  call.conv = conv();
  call.workspace = After(host.workspace, staging_.KernelOffset());
  if (call.packed == nullptr)
    HALOCONV_RETURN_IF_ERROR(SumWeights(After(host.workspace, staging_.source_bytes), host, call));
  const auto run_window = [&](CallWindow window) {
    const auto origin = [&](int i) { return staging_.origin[i] + window.origin[i]; };
    HALOCONV_RETURN_IF_ERROR(device_->Write({staging_.prologue,
                                             pointers,
                                             window.first_sample,
                                             window.conv.batch,
                                             {origin(0), origin(1), origin(2)},
                                             window.conv.InSize(),
                                             host.workspace,
                                             window.conv.source,
                                             staging_.summing.widens},
                                            host));
    window.source = host.workspace;
    return convolve(window);
  };
  if (staging_.source_bytes > 0) call.source = nullptr;
  HALOCONV_RETURN_IF_ERROR(staging_.source_bytes > 0
                               ? ForEachWindow(call, staging_.window, run_window)
                               : convolve(call));
  HALOCONV_RETURN_IF_ERROR(WriteNextCache(pointers, host));
  Measurement measurement = staging_.measurement;
  measurement.data = call.result;
  return device_->Measure(measurement, pointers, host);
}

}  // namespace haloconv
