// Each CUDA kernel's name and tiler: the part that needs no CUDA.
#ifndef HALOCONV_OPS_CONV_CUDA_KERNEL_NAMES_H_
#define HALOCONV_OPS_CONV_CUDA_KERNEL_NAMES_H_

#include "tiling/cuda/gradient/tilers.h"
#include "tiling/cuda/tilers.h"

namespace haloconv::cuda {

struct OnCuda {
  static constexpr const char* kDeviceKind = "cuda";
};

struct StepNames : OnCuda {
  static constexpr const char* kStatisticsName = "cuda_statistics";
  static constexpr const char* kNormalizeName = "cuda_normalize";
};

struct HaloName : OnCuda {
  static constexpr const char* kName = "cuda_halo";
  static constexpr const Tiler& kTiler = kHaloTiler;
  static constexpr bool kFuses = true;
};

struct ThinName : OnCuda {
  static constexpr const char* kName = "cuda_thin";
  static constexpr const Tiler& kTiler = kThinTiler;
  static constexpr bool kFuses = true;
};

struct BandedName : OnCuda {
  static constexpr const char* kName = "cuda_banded";
  static constexpr const Tiler& kTiler = kBandedTiler;
  static constexpr bool kFuses = true;
};

struct DepthwiseName : OnCuda {
  static constexpr const char* kName = "cuda_depthwise";
  static constexpr const Tiler& kTiler = kDepthwiseTiler;
  static constexpr bool kFuses = true;
};

struct Depthwise3x3Name : OnCuda {
  static constexpr const char* kName = "cuda_depthwise_3x3";
  static constexpr const Tiler& kTiler = kDepthwise3x3Tiler;
  static constexpr bool kFuses = true;
};

struct GatherName : OnCuda {
  static constexpr const char* kName = "cuda_gather";
  static constexpr const Tiler& kTiler = kGatherTiler;
  static constexpr bool kFuses = true;
};

struct HaloGradientName : OnCuda {
  static constexpr const char* kName = "cuda_halo_weight_gradient";
  static constexpr const Tiler& kTiler = kHaloGradientTiler;
};

struct DepthwiseGradientName : OnCuda {
  static constexpr const char* kName = "cuda_depthwise_weight_gradient";
  static constexpr const Tiler& kTiler = kDepthwiseGradientTiler;
};

struct GatherWeightGradientName : OnCuda {
  static constexpr const char* kName = "cuda_gather_weight_gradient";
  static constexpr const Tiler& kTiler = kGatherWeightGradientTiler;
};

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_KERNEL_NAMES_H_
