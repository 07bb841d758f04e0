// One run of a lowered convolution. Plain data, also for device code.
#ifndef HALOCONV_OPS_CONV_LOWERED_CALL_H_
#define HALOCONV_OPS_CONV_LOWERED_CALL_H_

#include "tiling/lowering.h"

namespace haloconv {

struct LoweredCall {
  // Only the window's part.
  LoweredConv conv;
  const void* source = nullptr;
  void* result = nullptr;
  void* weights = nullptr;
  void* bias = nullptr;
  // If not null, it stands in for `weights`.
  void* packed = nullptr;
  void* workspace = nullptr;
  void* stream = nullptr;
  FusionPointers fusion;
};

}  // namespace haloconv

#endif  // HALOCONV_OPS_CONV_LOWERED_CALL_H_
