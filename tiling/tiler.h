// What a convolution kernel needs for planning: pure functions of a problem and a device
// description, which never touch a device.
#ifndef HALOCONV_TILING_TILER_H_
#define HALOCONV_TILING_TILER_H_

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "proto/device.pb.h"
#include "tiling/lowering.h"
#include "tiling/tiling.h"
#include "tiling/tiling_proto.h"

namespace haloconv {

struct Candidate {
  Tiling tiling;
  double microseconds = 0;
};

struct Footprint {
  int64_t workspace_bytes = 0;
  // When the caller brings packed weights.
  int64_t prepacked_workspace_bytes = 0;
  int64_t packed_bytes = 0;
};

struct TilerQuery {
  const LoweredConv& conv;
  const DeviceDescription& device;
  // Packing the weights is then no part of the cost.
  bool prepacked = false;
  // Otherwise a tiler may leave out candidates that cannot win.
  bool exhaustive = false;
  // Candidates over it are dropped anyway; a tiler may use it to size what it asks for.
  int64_t workspace_limit = std::numeric_limits<int64_t>::max();
};

struct Tiler {
  // The fields of a tiling that the kernel reads.
  absl::Span<const TilingField> fields;
  // Why the kernel cannot run this problem on this device, if so. The rest assume that it can.
  absl::Status (*supports)(const LoweredConv&, const DeviceDescription&);
  // Valid tilings with their estimated times.
  std::vector<Candidate> (*enumerate)(const TilerQuery&);
  // The rule that a tiling breaks, if any. Its numbers are already within their ranges.
  absl::Status (*validate)(const LoweredConv&, const DeviceDescription&, const Tiling&);
  Footprint (*footprint)(const LoweredConv&, const Tiling&);
  // Names the layout of packed weights, given the filter. Null for a kernel that packs none.
  std::string (*packing)(const Tiling&);
  // For a kernel that transforms tiles of its input: the step at which they repeat in the result.
  // Null for one that sums directly.
  Extent (*transform_grid)(const LoweredConv&, const Tiling&) = nullptr;
  // For one that sums directly: the steps at which a window may begin. Null for any.
  Extent (*grid)(const LoweredConv&, const Tiling&) = nullptr;
};

// Multiply-adds of the direct method, padding included.
inline double MultiplyAdds(const LoweredConv& conv) {
  return static_cast<double>(conv.batch * Volume(conv.OutSize())) /
         static_cast<double>(conv.Phases()) *
         static_cast<double>(conv.groups * conv.out_channels * conv.in_channels *
                             Volume(conv.Kernel()));
}

// Bytes of the source, the result and the weights.
inline double TensorBytes(const LoweredConv& conv) {
  const int64_t per_group = conv.batch * Volume(conv.InSize()) * conv.in_channels +
                            conv.batch * Volume(conv.OutSize()) * conv.out_channels +
                            conv.in_channels * conv.out_channels * Volume(conv.Kernel());
  return static_cast<double>(per_group * conv.groups * SizeOf(conv.dtype));
}

}  // namespace haloconv

#endif  // HALOCONV_TILING_TILER_H_
