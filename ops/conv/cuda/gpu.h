// The GPU that a plan runs on, and the one way that kernels are launched on it.
#ifndef HALOCONV_OPS_CONV_CUDA_GPU_H_
#define HALOCONV_OPS_CONV_CUDA_GPU_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "ops/conv/lowered_call.h"
#include "proto/device.pb.h"
#include "tiling/tiling.h"

namespace haloconv::cuda {

// A kernel that takes one parameter and walks its items with the grid's stride.
struct Launch {
  const void* kernel;
  int64_t blocks;
  int threads;
  const void* params;
  int64_t shared_bytes = 0;
  // Blocks in a cluster, which only Hopper has.
  int cluster = 1;
};

class Gpu {
 public:
  // Refuses a description that promises more than the device at its index has.
  static absl::StatusOr<Gpu> Open(const DeviceDescription& planned);

  // Loads a kernel now, so that launching it will not.
  absl::Status Load(const void* kernel, bool large_shared_memory = false) const;

  absl::Status LoadPacking(DType dtype) const;

  // These leave the current device as it was.
  absl::Status Run(const Launch& launch, void* stream) const;
  // Fills call.packed, for the convolution that Reshape makes.
  absl::Status PackWeights(const LoweredCall& call, const Tiling& tiling) const;

  int index() const { return actual_->index(); }

 private:
  explicit Gpu(const DeviceDescription& actual) : actual_(&actual) {}

  const DeviceDescription* actual_;
};

// For a kernel's parameters. Validation has bounded every value that goes through this.
constexpr int Int(int64_t value) { return static_cast<int>(value); }

// Where the first tap of a convolution with one phase lies in its weights.
constexpr int64_t FirstTapOffset(const LoweredConv& conv) {
  return Dot(conv.PerAxis([](const LoweredAxis& axis) { return axis.Phase(0).first_tap; }),
             conv.weights.tap);
}

// Makes a call read call.packed as its weights.
void UsePackedWeights(LoweredCall& call);

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_GPU_H_
