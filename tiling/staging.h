// How a convolution with steps becomes a plain one, which any kernel can run. Its prologue is a
// pass of its own over one window at a time, and upsampling may become the phases of a transposed
// layer. A small 16-bit problem with a norm runs in fp32.
#ifndef HALOCONV_TILING_STAGING_H_
#define HALOCONV_TILING_STAGING_H_

#include <cstdint>

#include "proto/device.pb.h"
#include "tiling/step_rules.h"

namespace haloconv {

// Of a pass that moves so many bytes.
double StepMicroseconds(int64_t bytes, const DeviceDescription& device);

// Whether some axis's upsampling can become phases.
bool CanUpsampleInPhases(const SteppedShape& shape, bool direct_sum);

struct Staging {
  // `mebibytes` bounds a window's source.
  Staging(const SteppedShape& shape, bool in_phases, int64_t mebibytes);

  // What a default plan allows a window.
  static int64_t UsualMebibytes(const ConvShape& conv, const DeviceDescription& device,
                                int64_t workspace_limit);

  // Shrinks the windows to whole tiles of the kernel, so that only the last has a partial one.
  void KeepTilesWhole(const Extent& tile);

  // Of all but the convolution itself.
  double Microseconds(const DeviceDescription& device) const;

  // The workspace holds a window's source, the summed weights, and then the kernel's own. The
  // statistics use all of it afterwards.
  int64_t KernelOffset() const { return source_bytes + weight_bytes; }
  int64_t WorkspaceBytes(int64_t of_kernel) const;

  // Its source has the strides of one window, unless it is the input itself.
  LoweredConv conv;
  // What is left of the prologue, and the position at which that source begins.
  Prologue prologue;
  Extent origin = {};
  // The largest window. Its batch is 0 if not even one output fits.
  LoweredConv window;
  // 0 if the kernel reads the input, or the weights, as they are.
  int64_t source_bytes = 0;
  int64_t weight_bytes = 0;
  WeightSumming summing;
  // It has no samples if there are no statistics.
  Measurement measurement;
};

}  // namespace haloconv

#endif  // HALOCONV_TILING_STAGING_H_
