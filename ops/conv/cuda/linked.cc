#include "ops/conv/cuda/cuda_plugin.h"
#include "ops/registry.h"

namespace haloconv::cuda {
namespace {

const LinkedPlugin kCuda(CudaPlugin);

}  // namespace
}  // namespace haloconv::cuda
