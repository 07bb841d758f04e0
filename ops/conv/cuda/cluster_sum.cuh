// Adds up the sums of the blocks of a cluster, in the order of their ranks, through their shared
// memory. The blocks share out the warps' fragments, so each receives about one tile.
#ifndef HALOCONV_OPS_CONV_CUDA_CLUSTER_SUM_CUH_
#define HALOCONV_OPS_CONV_CUDA_CLUSTER_SUM_CUH_

#include <cooperative_groups.h>

#include <cstdint>
#include <type_traits>

namespace haloconv::cuda {

// Every warp that has not exited calls this, with its number among them. `blocks` is a power of two
// that divides their count. `scratch` holds all their sums, and may be in use until all have come.
// Returns whether this warp now holds its fragment's total.
template <class Sum, int kSums>
__device__ __forceinline__ bool SumOverCluster(Sum (&sums)[kSums], int warp, int blocks,
                                               void* scratch) {
  using Cluster = cooperative_groups::cluster_group;
  using Vector = std::conditional_t<std::is_same_v<Sum, float>, float4, uint4>;
  constexpr int kVectors = kSums / 4;
  const int rank = Cluster::block_rank();
  const int owner = warp & (blocks - 1);
  Vector* const parts =
      static_cast<Vector*>(scratch) + (warp - owner) * kVectors * 32 + threadIdx.x % 32;
  Vector* const own_part = Cluster::map_shared_rank(parts + rank * kVectors * 32, owner);
  Cluster::sync();
#pragma unroll
  for (int i = 0; i < kVectors; ++i)
    own_part[32 * i] = {sums[4 * i], sums[4 * i + 1], sums[4 * i + 2], sums[4 * i + 3]};
  Cluster::sync();
  if (owner != rank) return false;
#pragma unroll
  for (Sum& sum : sums) sum = 0;
#pragma unroll 1
  for (int block = 0; block < blocks; ++block) {
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      const Vector part = parts[(block * kVectors + i) * 32];
      sums[4 * i] += part.x;
      sums[4 * i + 1] += part.y;
      sums[4 * i + 2] += part.z;
      sums[4 * i + 3] += part.w;
    }
  }
  return true;
}

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_CLUSTER_SUM_CUH_
