// Lists the halo kernel's blockings of one convolution: for each variant a few ways to lay its rows
// over the image, and for each of those the rings that fit shared memory.
#ifndef HALOCONV_TILING_CUDA_HALO_SHAPES_H_
#define HALOCONV_TILING_CUDA_HALO_SHAPES_H_

#include <vector>

#include "tiling/cuda/halo_rules.h"

namespace haloconv::cuda {

// `query` has been through Reshape. Estimates include any packing of the weights.
std::vector<Candidate> EnumerateHaloShapes(const TilerQuery& query, SourceForm source,
                                           bool merged_groups);

}  // namespace haloconv::cuda

#endif  // HALOCONV_TILING_CUDA_HALO_SHAPES_H_
