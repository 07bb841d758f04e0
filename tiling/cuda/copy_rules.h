// Planning for kernels that run on a copy of their source: see source_copy.h.
#ifndef HALOCONV_TILING_CUDA_COPY_RULES_H_
#define HALOCONV_TILING_CUDA_COPY_RULES_H_

#include <vector>

#include "tiling/cuda/source_copy.h"
#include "tiling/tiler.h"

namespace haloconv::cuda {

absl::Status ValidateCopy(const LoweredConv& conv, const Tiling& tiling, bool needed);

// Tiles the largest window whose copy fits the query's workspace limit, and counts the time of all
// windows. A tiling that suits a window may still break a rule for the whole.
std::vector<Candidate> EnumerateWithCopy(const TilerQuery& query,
                                         std::vector<Candidate> (*enumerate)(const TilerQuery&));

}  // namespace haloconv::cuda

#endif  // HALOCONV_TILING_CUDA_COPY_RULES_H_
