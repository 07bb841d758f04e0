#include "ops/conv/cuda/cuda_plugin.h"

#include "ops/conv/cuda/banded_runner.h"
#include "ops/conv/cuda/depthwise_3x3_runner.h"
#include "ops/conv/cuda/depthwise_runner.h"
#include "ops/conv/cuda/devices.h"
#include "ops/conv/cuda/gather_runner.h"
#include "ops/conv/cuda/gradient/depthwise_gradient_runner.h"
#include "ops/conv/cuda/gradient/halo_gradient_runner.h"
#include "ops/conv/cuda/halo_runner.h"
#include "ops/conv/cuda/reference_params.h"
#include "ops/conv/cuda/steps.h"
#include "ops/conv/cuda/thin_runner.h"
#include "ops/conv/normalization.h"
#include "ops/conv/reference/reference_kernel.h"
#include "ops/conv/stepped_kernel.h"

namespace haloconv::cuda {
namespace {

struct CudaReference : ReferenceKernel {
  static constexpr const char* kName = "cuda_reference";
  static constexpr auto& kUnderstood = kConvFeatures;
  static constexpr const char* kDeviceKind = "cuda";

  static plugin::Proposals<ConvTiling> Propose(const ConvProblem& problem,
                                               const plugin::Query& query) {
    if (problem.input().dtype() != FP64) return Decline("it is only for fp64");
    return ReferenceKernel::Propose(problem, query);
  }

  static absl::StatusOr<CudaReference> Prepare(const ConvProblem& problem,
                                               const DeviceDescription& device,
                                               const ConvTiling& tiling) {
    if (problem.input().dtype() != FP64) return Decline("it is only for fp64");
    HALOCONV_ASSIGN_OR_RETURN(const auto base, ReferenceKernel::Prepare(problem, device, tiling));
    HALOCONV_ASSIGN_OR_RETURN(const Gpu gpu, Gpu::Open(device));
    HALOCONV_RETURN_IF_ERROR(gpu.Load(Fp64Kernel()));
    return CudaReference{base, gpu};
  }

  absl::Status Run(const HaloconvCall& call) const {
    constexpr int64_t kBlocks = 1024;
    const auto [window, pointers] = BindCall(shape, call);
    const ReferenceParams params{window, pointers};
    return gpu.Run({Fp64Kernel(), kBlocks, kReferenceThreads, &params}, call.stream);
  }

  Gpu gpu;
};

}  // namespace

const HaloconvPlugin* CudaPlugin() {
  return plugin::Make<
      CudaDevices, SteppedKernel<HaloRunner, CudaSteps>, SteppedKernel<ThinRunner, CudaSteps>,
      SteppedKernel<BandedRunner, CudaSteps>, SteppedKernel<DepthwiseRunner, CudaSteps>,
      SteppedKernel<Depthwise3x3Runner, CudaSteps>, SteppedKernel<GatherRunner, CudaSteps>,
      TiledKernel<gradient::HaloGradientRunner>, TiledKernel<gradient::DepthwiseGradientRunner>,
      TiledKernel<GatherWeightGradientRunner>, CudaReference,
      LoneStepKernel<StatisticsProblem, CudaSteps>, LoneStepKernel<NormalizeProblem, CudaSteps>>(
      "cuda");
}

}  // namespace haloconv::cuda
