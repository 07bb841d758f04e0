// Files of format version 1 must open, whole, in every later release. Never regenerate them.
//
// Their devices may be absent, so their tilings go to the tilers, as in an operator's Prepare.
#include <cstddef>
#include <map>
#include <string>

#include "tests/support.h"
#include "tiling/cpu/tilers.h"
#include "tiling/cuda/gradient/tilers.h"
#include "tiling/cuda/tilers.h"
#include "tiling/shape_rules.h"

namespace haloconv {
namespace {

absl::Status Validate(const Tiler& tiler, const ConvProblem& problem,
                      const DeviceDescription& device, const ConvTiling& proto) {
  HALOCONV_ASSIGN_OR_RETURN(const ConvShape shape, Resolve(problem));
  HALOCONV_RETURN_IF_ERROR(tiler.supports(Lower(shape), device));
  HALOCONV_ASSIGN_OR_RETURN(const Tiling tiling, FromProto(proto, tiler.fields));
  return tiler.validate(Lower(shape), device, tiling);
}

TEST(Version1, PlansOpen) {
  const std::map<std::string, const Tiler*> tilers = {
      {"cpu_direct_int16", &cpu::kDirectShortsTiler},
      {"cuda_halo", &cuda::kHaloTiler},
      {"cuda_thin", &cuda::kThinTiler},
      {"cuda_banded", &cuda::kBandedTiler},
      {"cuda_depthwise", &cuda::kDepthwiseTiler},
      {"cuda_depthwise_3x3", &cuda::kDepthwise3x3Tiler},
      {"cuda_gather", &cuda::kGatherTiler},
      {"cuda_gather_weight_gradient", &cuda::kGatherWeightGradientTiler},
      {"cuda_depthwise_weight_gradient", &cuda::kDepthwiseGradientTiler},
      {"cuda_halo_weight_gradient", &cuda::kHaloGradientTiler}};
  for (const auto& [kernel, tiler] : tilers) {
    const Plan plan = Must(LoadPlan("tests/formats/v1/" + kernel + ".txtpb"));
    ConvProblem problem;
    ConvTiling tiling;
    ASSERT_TRUE(plan.problem().UnpackTo(&problem) && plan.tiling().UnpackTo(&tiling)) << kernel;
    EXPECT_EQ(plan.format_version(), kPlanFormatVersion);
    EXPECT_EQ(plan.kernel(), kernel);
    EXPECT_EQ(Validate(*tiler, problem, plan.device(), tiling), absl::OkStatus()) << kernel;
  }
}

TEST(Version1, EveryEntryOfATuningFileOpens) {
  const std::map<std::string, const Tiler*> tilers = {
      {"cpu_direct", &cpu::kDirectTiler},
      {"cpu_direct_bf16", &cpu::kDirectPairsTiler},
      {"cpu_direct_int8", &cpu::kDirectQuadsTiler},
      {"cpu_winograd", &cpu::kWinogradTiler},
      {"cpu_sliding", &cpu::kSlidingTiler},
      {"cpu_weight_gradient", &cpu::kWeightGradientTiler},
      {"cpu_winograd_weight_gradient", &cpu::kWinogradWeightGradientTiler},
      {"cpu_sliding_weight_gradient", &cpu::kSlidingWeightGradientTiler}};
  const std::vector<TuningEntry> entries = Must(ReadTuning("tests/formats/v1/tuning.txtpb"));
  ASSERT_EQ(entries.size(), tilers.size());
  for (const TuningEntry& entry : entries) {
    Must(Registry::Default().catalog().FindKernel(entry.kernel()));
    EXPECT_EQ(Validate(*tilers.at(entry.kernel()), FromText<ConvProblem>(entry.problem()),
                       entry.device(), FromText<ConvTiling>(entry.tiling())),
              absl::OkStatus())
        << entry.kernel();
  }
}

// v1/plain_c.c holds the header to its names. A plugin that is already built needs these places.
TEST(Version1, TablesOnlyGrowAtTheEnd) {
  EXPECT_EQ(HALOCONV_ABI_VERSION, 1);
  EXPECT_EQ(offsetof(HaloconvProposal, packing), 40);
  EXPECT_EQ(offsetof(HaloconvPrepared, grid_rank), 56);
  EXPECT_EQ(offsetof(HaloconvReply, prepared), 32);
  EXPECT_EQ(offsetof(HaloconvOperator, canonicalize), 56);
  EXPECT_EQ(offsetof(HaloconvQuery, named), 58);
  EXPECT_EQ(offsetof(HaloconvCall, parallel_for), 56);
  EXPECT_EQ(offsetof(HaloconvKernel, destroy), 96);
  EXPECT_EQ(offsetof(HaloconvDeviceKind, time), 72);
  EXPECT_EQ(offsetof(HaloconvPlugin, device_kinds), 40);
}

}  // namespace
}  // namespace haloconv
