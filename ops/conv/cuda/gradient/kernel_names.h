// The names and tilers of the tuned weight-gradient kernels: the part that needs no CUDA.
#ifndef HALOCONV_OPS_CONV_CUDA_GRADIENT_KERNEL_NAMES_H_
#define HALOCONV_OPS_CONV_CUDA_GRADIENT_KERNEL_NAMES_H_

#include <tuple>

#include "ops/conv/cuda/kernel_names.h"
#include "tiling/cuda/gradient/tilers.h"

namespace haloconv::cuda {

struct HaloGradientName : OnCuda {
  static constexpr const char* kName = "cuda_halo_weight_gradient";
  static constexpr const Tiler& kTiler = kHaloGradientTiler;
};

using GradientNames = std::tuple<HaloGradientName>;

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_GRADIENT_KERNEL_NAMES_H_
