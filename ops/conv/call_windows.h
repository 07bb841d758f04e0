// Runs a call one window of its result at a time.
#ifndef HALOCONV_OPS_CONV_CALL_WINDOWS_H_
#define HALOCONV_OPS_CONV_CALL_WINDOWS_H_

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "ops/conv/lowered_call.h"

namespace haloconv {

struct CallWindow : LoweredCall {
  // Where its source begins in the whole.
  int64_t first_sample = 0;
  Extent origin = {};
};

// Lowers each layout's alignment to that of its address. A window of one row or sample has no use
// for the stride that has moved its corner, so its strides alone do not tell.
void AlignToAddresses(LoweredCall& window);

// Calls run(window) over a grid of windows of the size of `largest`, until one fails. A null source
// stays null.
absl::Status ForEachWindow(const LoweredCall& call, const LoweredConv& largest,
                           absl::FunctionRef<absl::Status(const CallWindow&)> run);

}  // namespace haloconv

#endif  // HALOCONV_OPS_CONV_CALL_WINDOWS_H_
