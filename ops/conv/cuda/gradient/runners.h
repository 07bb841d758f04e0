// The tuned weight-gradient kernels that the CUDA plugin registers.
#ifndef HALOCONV_OPS_CONV_CUDA_GRADIENT_RUNNERS_H_
#define HALOCONV_OPS_CONV_CUDA_GRADIENT_RUNNERS_H_

#include <tuple>

namespace haloconv::cuda {

using GradientRunners = std::tuple<>;

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_GRADIENT_RUNNERS_H_
