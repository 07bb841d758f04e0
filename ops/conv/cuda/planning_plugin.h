// Stands in for the CUDA plugin in a build without it: it makes the same plans, and runs none.
#ifndef HALOCONV_OPS_CONV_CUDA_PLANNING_PLUGIN_H_
#define HALOCONV_OPS_CONV_CUDA_PLANNING_PLUGIN_H_

#include "ops/plugin_abi.h"

namespace haloconv::cuda {

const HaloconvPlugin* PlanningPlugin();

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_PLANNING_PLUGIN_H_
