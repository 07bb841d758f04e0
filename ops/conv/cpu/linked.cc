// The built-in plugin `cpu`: the device kind and its kernels.
#include <unistd.h>

#include <algorithm>
#include <cstdint>

#include "absl/strings/ascii.h"
#include "hwy/timer.h"
#include "ops/conv/cpu/kernels.h"
#include "ops/conv/cpu/pack.h"
#include "ops/conv/cpu/steps.h"
#include "ops/conv/normalization.h"
#include "ops/conv/stepped_kernel.h"
#include "ops/host_device.h"
#include "ops/registry.h"
#include "platform/cpu/threads.h"
#include "tiling/cpu/geometry.h"
#include "tiling/cpu/tilers.h"

namespace haloconv::cpu {
namespace {

// cpu:0 has the best instruction set. The others are the same processor held to lesser ones.
struct CpuDevices : plugin::HostDevice {
  static constexpr const char* kName = "cpu";
  static constexpr DLDeviceType kDlpackType = kDLCPU;

  static const DeviceList& List() {
    static const DeviceList& list = *new DeviceList(Detect());
    return list;
  }

  static DeviceList Detect() {
    char name[100];
    if (!hwy::platform::GetCpuString(name)) name[0] = '\0';
    const int64_t l2_bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
    DeviceList list;
    for (const InstructionSet& set : InstructionSets()) {
      DeviceDescription& device = *list.add_devices();
      device.set_kind(kName);
      device.set_index(list.devices_size() - 1);
      device.set_name(absl::StripAsciiWhitespace(name));
      DeviceDescription::Cpu& cpu = *device.mutable_cpu();
      cpu.set_instruction_set(set.name);
      cpu.set_lanes(set.lanes);
      cpu.set_vector_registers(set.vector_registers);
      cpu.set_threads(AvailableThreads());
      cpu.set_l2_bytes(l2_bytes > 0 ? l2_bytes : 512 << 10);
    }
    return list;
  }
};

template <class Derived>
struct Runner {
  static constexpr const char* kDeviceKind = "cpu";
  static constexpr bool kFuses = true;
  static constexpr int kPacking = 1;

  static absl::StatusOr<Derived> Create(const LoweredConv& conv, const DeviceDescription& device,
                                        const Tiling& tiling) {
    HALOCONV_ASSIGN_OR_RETURN(const InstructionSet* found, FindInstructionSet(device));
    Derived runner;
    runner.set = found;
    runner.tiling = tiling;
    runner.scratch_words = Derived::ScratchWords(conv, tiling);
    return runner;
  }

  // The workspace holds each worker's scratch memory, then what they share.
  float* ScratchOf(const LoweredCall& call, int64_t worker) const {
    const auto skip = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(call.workspace) % 64);
    return static_cast<float*>(call.workspace) + skip / 4 + worker * scratch_words;
  }
  float* Shared(const LoweredCall& call) const { return ScratchOf(call, tiling.work.workers); }

  // Returns whether the results need repair.
  bool Start(Step step, const LoweredCall& call, float* shared, const HaloconvCall& host) const {
    LoweredCall in_words = call;
    in_words.conv = InWords(call.conv, Derived::kPacking);
    Job job{*set, in_words, tiling, shared, Derived::kPacking, &call.conv};
    plugin::ParallelFor(host, tiling.work.workers, [&](int64_t index) {
      step(job, call.workspace == nullptr ? nullptr : ScratchOf(call, index));
    });
    return job.needs_repair;
  }

  // The caller's packed weights, or else resident ones that `pack` makes, or else null.
  float* Packed(Step pack, bool resident, const LoweredCall& call, const HaloconvCall& host) const {
    if (call.packed != nullptr || !resident) return static_cast<float*>(call.packed);
    Start(pack, call, Shared(call), host);
    return Shared(call);
  }

  const InstructionSet* set = nullptr;
  Tiling tiling;
  int64_t scratch_words = 0;
};

template <const Tiler& kOwnTiler, int kPerWord, class Derived>
struct Direct : Runner<Derived> {
  static constexpr const Tiler& kTiler = kOwnTiler;
  static constexpr int kPacking = kPerWord;

  static int64_t ScratchWords(const LoweredConv& conv, const Tiling& tiling) {
    return Scratch(InWords(conv, kPacking), tiling).Words();
  }

  absl::Status Pack(const LoweredCall& call, const HaloconvCall& host) const {
    this->Start(PackPanels, call, static_cast<float*>(call.packed), host);
    return absl::OkStatus();
  }

  absl::Status Run(const LoweredCall& call, const HaloconvCall& host) const {
    this->Start(RunDirect, call,
                this->Packed(PackPanels, this->tiling.resident_weights, call, host), host);
    return absl::OkStatus();
  }
};

struct DirectFloats : Direct<kDirectTiler, 1, DirectFloats> {
  static constexpr const char* kName = "cpu_direct";
};
struct DirectPairs : Direct<kDirectPairsTiler, 2, DirectPairs> {
  static constexpr const char* kName = "cpu_direct_bf16";
};
struct DirectShorts : Direct<kDirectShortsTiler, 2, DirectShorts> {
  static constexpr const char* kName = "cpu_direct_int16";
};
struct DirectQuads : Direct<kDirectQuadsTiler, 4, DirectQuads> {
  static constexpr const char* kName = "cpu_direct_int8";
};

struct Winograd : Runner<Winograd> {
  static constexpr const char* kName = "cpu_winograd";
  static constexpr const Tiler& kTiler = kWinogradTiler;

  static int64_t ScratchWords(const LoweredConv& conv, const Tiling& tiling) {
    return WinogradScratch(conv, tiling).words;
  }

  absl::Status Pack(const LoweredCall& call, const HaloconvCall& host) const {
    Start(TransformWeights, call, static_cast<float*>(call.packed), host);
    CopyToPlainWeights({*set, call, tiling},
                       static_cast<float*>(call.packed) + WinogradWords(call.conv, tiling));
    return absl::OkStatus();
  }

  absl::Status Run(const LoweredCall& call, const HaloconvCall& host) const {
    Start(RunWinograd, call, Packed(TransformWeights, tiling.resident_weights, call, host), host);
    return absl::OkStatus();
  }
};

struct Sliding : Runner<Sliding> {
  static constexpr const char* kName = "cpu_sliding";
  static constexpr const Tiler& kTiler = kSlidingTiler;

  static int64_t ScratchWords(const LoweredConv& conv, const Tiling& tiling) {
    return SlidingScratch(conv, tiling, SlidingGeometry(conv, tiling)).Words();
  }

  absl::Status Pack(const LoweredCall& call, const HaloconvCall& host) const {
    Start(PackStrips, call, static_cast<float*>(call.packed), host);
    return absl::OkStatus();
  }

  absl::Status Run(const LoweredCall& call, const HaloconvCall& host) const {
    Start(RunSliding, call, Packed(PackStrips, true, call, host), host);
    return absl::OkStatus();
  }
};

struct WeightGradient : Runner<WeightGradient> {
  static constexpr const char* kName = "cpu_weight_gradient";
  static constexpr const Tiler& kTiler = kWeightGradientTiler;
  static constexpr auto ScratchWords = DirectFloats::ScratchWords;

  absl::Status Run(const LoweredCall& call, const HaloconvCall& host) const {
    Start(RunWeightGradient, call, Shared(call), host);
    if (tiling.work.reduction_splits > 1) Start(MergeWeightGradient, call, Shared(call), host);
    return absl::OkStatus();
  }
};

struct WinogradWeightGradient : Runner<WinogradWeightGradient> {
  static constexpr const char* kName = "cpu_winograd_weight_gradient";
  static constexpr const Tiler& kTiler = kWinogradWeightGradientTiler;

  static int64_t ScratchWords(const LoweredConv& conv, const Tiling& tiling) {
    return WinogradGradientScratch(conv, tiling).Words();
  }

  absl::Status Run(const LoweredCall& call, const HaloconvCall& host) const {
    if (Start(RunWinogradGradient, call, Shared(call), host)) {
      Start(RunWeightGradient, call, Shared(call), host);
    }
    if (tiling.work.reduction_splits > 1) Start(MergeWeightGradient, call, Shared(call), host);
    return absl::OkStatus();
  }
};

struct SlidingWeightGradient : Runner<SlidingWeightGradient> {
  static constexpr const char* kName = "cpu_sliding_weight_gradient";
  static constexpr const Tiler& kTiler = kSlidingWeightGradientTiler;
  static constexpr auto ScratchWords = Sliding::ScratchWords;

  absl::Status Run(const LoweredCall& call, const HaloconvCall& host) const {
    Start(RunSliding, call, Shared(call), host);
    Start(MergeStrips, call, Shared(call), host);
    return absl::OkStatus();
  }
};

const LinkedPlugin kCpu([] {
  return plugin::Make<CpuDevices, SteppedKernel<DirectFloats, CpuSteps>,
                      SteppedKernel<DirectPairs, CpuSteps>, SteppedKernel<DirectQuads, CpuSteps>,
                      SteppedKernel<DirectShorts, CpuSteps>, SteppedKernel<Winograd, CpuSteps>,
                      SteppedKernel<Sliding, CpuSteps>, TiledKernel<WeightGradient>,
                      TiledKernel<WinogradWeightGradient>, TiledKernel<SlidingWeightGradient>,
                      LoneStepKernel<StatisticsProblem, CpuSteps>,
                      LoneStepKernel<NormalizeProblem, CpuSteps>>("cpu");
});

}  // namespace
}  // namespace haloconv::cpu
