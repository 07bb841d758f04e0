// The steps around a convolution, on a CPU. Each goes over tiles of fp32 that stay in the L1 cache.
#ifndef HALOCONV_OPS_CONV_CPU_STEPS_H_
#define HALOCONV_OPS_CONV_CPU_STEPS_H_

#include "ops/conv/cpu/instruction_set.h"
#include "ops/conv/step_device.h"

namespace haloconv::cpu {

absl::StatusOr<const InstructionSet*> FindInstructionSet(const DeviceDescription& device);

class CpuSteps : public StepDevice {
 public:
  static constexpr const char* kDeviceKind = "cpu";
  static constexpr const char* kStatisticsName = "cpu_statistics";
  static constexpr const char* kNormalizeName = "cpu_normalize";

  static absl::StatusOr<SharedStepDevice> Open(const DeviceDescription& device);
  CpuSteps(const InstructionSet& set, int64_t threads) : set_(set), threads_(threads) {}

  absl::Status Write(const PrologueBox& box, const HaloconvCall& host) const override;
  absl::Status Sum(const WeightSumming& summing, const HaloconvCall& host) const override;

 private:
  absl::Status MeasureAtOnce(const Measurement& measurement,
                             const HaloconvCall& host) const override;

  // Calls visit(first, end) on the host's threads, for a few ranges that cover `count` items of so
  // many elements each.
  template <class Visit>
  void ForEachRange(const HaloconvCall& host, int64_t count, int64_t elements, Visit visit) const;

  const InstructionSet& set_;
  int64_t threads_;
};

}  // namespace haloconv::cpu

#endif  // HALOCONV_OPS_CONV_CPU_STEPS_H_
