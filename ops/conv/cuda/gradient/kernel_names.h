// The names and tilers of the tuned weight-gradient kernels: the part that needs no CUDA.
#ifndef HALOCONV_OPS_CONV_CUDA_GRADIENT_KERNEL_NAMES_H_
#define HALOCONV_OPS_CONV_CUDA_GRADIENT_KERNEL_NAMES_H_

#include <tuple>

#include "ops/conv/cuda/kernel_names.h"

namespace haloconv::cuda {

using GradientNames = std::tuple<>;

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_GRADIENT_KERNEL_NAMES_H_
