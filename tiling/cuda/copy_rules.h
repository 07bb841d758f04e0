// Planning for kernels that run on a copy of their source or result: see source_copy.h.
#ifndef HALOCONV_TILING_CUDA_COPY_RULES_H_
#define HALOCONV_TILING_CUDA_COPY_RULES_H_

#include <vector>

#include "absl/functional/function_ref.h"
#include "tiling/cuda/source_copy.h"
#include "tiling/tiler.h"

namespace haloconv::cuda {

absl::Status ValidateCopy(const LoweredConv& conv, const Tiling& tiling, bool needed);

using Enumeration = absl::FunctionRef<std::vector<Candidate>(const TilerQuery&)>;

// These tile the largest window whose copy fits the query's workspace limit, and count the time of
// all windows. A tiling that suits a window may still break a rule for the whole.
std::vector<Candidate> EnumerateWithCopy(const TilerQuery& query, Enumeration enumerate);
std::vector<Candidate> EnumerateWithResultCopy(const TilerQuery& query, Enumeration enumerate);

}  // namespace haloconv::cuda

#endif  // HALOCONV_TILING_CUDA_COPY_RULES_H_
