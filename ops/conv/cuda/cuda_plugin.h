// The plugin `cuda`: the device kind and its kernels.
#ifndef HALOCONV_OPS_CONV_CUDA_CUDA_PLUGIN_H_
#define HALOCONV_OPS_CONV_CUDA_CUDA_PLUGIN_H_

#include "ops/plugin_abi.h"

namespace haloconv::cuda {

const HaloconvPlugin* CudaPlugin();

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_CUDA_PLUGIN_H_
