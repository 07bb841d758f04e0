// The tuned weight-gradient kernels that the CUDA plugin registers.
#ifndef HALOCONV_OPS_CONV_CUDA_GRADIENT_RUNNERS_H_
#define HALOCONV_OPS_CONV_CUDA_GRADIENT_RUNNERS_H_

#include <tuple>

#include "ops/conv/cuda/gradient/halo_gradient_runner.h"

namespace haloconv::cuda {

using GradientRunners = std::tuple<gradient::HaloGradientRunner>;

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_GRADIENT_RUNNERS_H_
