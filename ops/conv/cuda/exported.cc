#include "ops/conv/cuda/cuda_plugin.h"

const HaloconvPlugin* HaloconvGetPlugin() { return haloconv::cuda::CudaPlugin(); }
