// Reads and writes the caller's weights, block by block.
#ifndef HALOCONV_OPS_CONV_CPU_PACK_H_
#define HALOCONV_OPS_CONV_CPU_PACK_H_

#include <cstdint>

#include "ops/conv/cpu/job.h"
#include "tiling/slabs.h"

namespace haloconv::cpu {

// Where a block of columns finds its weights, as input channels by columns.
inline TensorMatrix WeightBlock(const LoweredCall& call, int64_t group, int64_t column,
                                int64_t channel, const Extent& tap) {
  const WeightMap& map = call.conv.weights;
  return {
      call.conv.weight_dtype,
      call.weights,
      group * map.group + column * map.out_channel + channel * map.in_channel + Dot(tap, map.tap),
      map.in_channel,
      map.out_channel,
      call.conv.fusion.weight_zero_point};
}

// The call with its weights in `plain`, as fp32 [group][tap][input channel][column], and its bias
// after them if it writes one.
LoweredCall WithPlainWeights(LoweredCall call, float* plain);

// The call's weights for one tap of one group, counted in the order of plain weights.
TensorMatrix PlainBlock(const LoweredCall& call, int64_t index);

// Fills `plain` with the job's weights.
void CopyToPlainWeights(const Job& job, float* plain);

// Adds the other parts of a split reduction to the first, in order, and returns it.
float* AddParts(float* first, int64_t words, int64_t part_stride, int64_t parts);

// Writes [tap][channel][column] for a slab and one block of columns, and returns the end.
float* PackSlab(const Job& job, const Slabs& slabs, const Slab& slab, int64_t group, int64_t column,
                int64_t channel, int64_t channels, float* panel);

}  // namespace haloconv::cpu

#endif  // HALOCONV_OPS_CONV_CPU_PACK_H_
