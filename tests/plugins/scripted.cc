// A device kind whose clock only its kernel moves, so that tests of tuning know every time and
// every fault beforehand. The tiling's registers.rows picks a line of the script.
#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "ops/conv/reference/reference_kernel.h"
#include "ops/host_device.h"
#include "platform/element.h"
#include "platform/tensor_view.h"
#include "tiling/shape_rules.h"

namespace haloconv {
namespace {

enum class Fault : uint8_t { kNone, kWritesNothing, kWrongValue, kFastOnce };

struct Line {
  double microseconds;
  Fault fault = Fault::kNone;
  int64_t workspace_bytes = 0;
};

// Estimates rise down the list, so rows: 1 is the default.
constexpr std::array<Line, 6> kScript = {{{100},
                                          {99},
                                          {10, Fault::kWritesNothing},
                                          {20, Fault::kWrongValue},
                                          {200, Fault::kFastOnce},
                                          {50, Fault::kNone, 1024}}};

// At this batch size, the default plan is wrong too.
constexpr int64_t kUnluckyBatch = 13;

thread_local double clock_microseconds = 0;
thread_local int64_t timings = 0;

struct ScriptedDevices : plugin::HostDevice {
  static constexpr const char* kName = "scripted";
  static constexpr DLDeviceType kDlpackType = kDLExtDev;

  // The first two are of one model.
  static DeviceList List() {
    DeviceList list;
    for (const char* name : {"model A", "model A", "model B"}) {
      DeviceDescription& device = *list.add_devices();
      device.set_kind(kName);
      device.set_index(list.devices_size() - 1);
      device.set_name(name);
    }
    return list;
  }

  // Like a GPU, it does the work once and replays it.
  static absl::Status Time(int /*index*/, plugin::Work work, absl::Span<double> microseconds) {
    ++timings;
    clock_microseconds = 0;
    work(&clock_microseconds);
    std::ranges::fill(microseconds, clock_microseconds);
    return absl::OkStatus();
  }
};

struct ScriptedConv : ReferenceKernel {
  static constexpr const char* kName = "scripted_conv";
  static constexpr const char* kDeviceKind = ScriptedDevices::kName;

  static plugin::Proposals<ConvTiling> Propose(const ConvProblem& /*problem*/,
                                               const plugin::Query& /*query*/) {
    std::vector<plugin::Proposal<ConvTiling>> proposals;
    for (int rows = 1; rows <= std::ssize(kScript); ++rows) {
      proposals.emplace_back(ConvTiling(), rows, kScript[rows - 1].workspace_bytes)
          .tiling.mutable_registers()
          ->set_rows(rows);
    }
    return proposals;
  }

  static absl::StatusOr<ScriptedConv> Prepare(const ConvProblem& problem,
                                              const DeviceDescription& /*device*/,
                                              const ConvTiling& tiling) {
    const int rows = tiling.registers().rows();
    if (rows < 1 || rows > std::ssize(kScript)) return Invalid("the script has no line ", rows);
    HALOCONV_ASSIGN_OR_RETURN(const ConvShape shape, Resolve(problem));
    Line line = kScript[rows - 1];
    if (rows == 1 && shape.batch == kUnluckyBatch) line.fault = Fault::kWrongValue;
    return ScriptedConv{{shape}, line};
  }

  plugin::Requirements requirements() const { return {.workspace_bytes = line.workspace_bytes}; }

  absl::Status Run(const HaloconvCall& call) const {
    if (call.stream != nullptr) {
      if (first_timing == 0) first_timing = timings;
      const bool lucky = line.fault == Fault::kFastOnce && first_timing == timings;
      clock_microseconds += lucky ? 1 : line.microseconds;
      return absl::OkStatus();
    }
    if (line.fault == Fault::kWritesNothing) return absl::OkStatus();
    HALOCONV_RETURN_IF_ERROR(ReferenceKernel::Run(call));
    const TensorView result = TensorView::FromDlpack(call.tensors[call.tensor_count - 1]);
    if (line.fault == Fault::kWrongValue) StoreElement(result.dtype, result.data, 0, 1000);
    return absl::OkStatus();
  }

  Line line;
  mutable int64_t first_timing = 0;
};

}  // namespace
}  // namespace haloconv

const HaloconvPlugin* HaloconvGetPlugin() {
  return haloconv::plugin::Make<haloconv::ScriptedDevices, haloconv::ScriptedConv>("scripted");
}
