// What the host tells the fp64 reference kernel.
#ifndef HALOCONV_OPS_CONV_CUDA_REFERENCE_PARAMS_H_
#define HALOCONV_OPS_CONV_CUDA_REFERENCE_PARAMS_H_

#include "tiling/conv_shape.h"

namespace haloconv::cuda {

inline constexpr int kReferenceThreads = 128;

struct ReferenceParams {
  ConvShape shape;
  ConvPointers pointers;
};

// Takes any grid.
const void* Fp64Kernel();

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_REFERENCE_PARAMS_H_
