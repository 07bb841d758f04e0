// What the host tells the kernels that copy a source to channels-last, and a result back.
#ifndef HALOCONV_OPS_CONV_CUDA_COPY_PARAMS_H_
#define HALOCONV_OPS_CONV_CUDA_COPY_PARAMS_H_

#include <cstdint>

#include "ops/conv/cuda/divider.h"
#include "ops/conv/cuda/unrolling.h"
#include "tiling/conv_shape.h"

namespace haloconv::cuda {

inline constexpr int kCopyThreads = 256;
// Of 16 bytes, in one block's tile.
inline constexpr int kCopyTileVectors = 1024;

struct CopyParams {
  void* view;
  Layout layout;
  void* dense;
  uint32_t pixels;
  Divider<uint32_t> sizes[kAxes];
  // Of one group.
  int channels;
  Divider<uint32_t> group_vectors;
  uint32_t pixel_vectors;
  // A tile is 1, 2, 4 or 8 vectors wide.
  int tile_width_log2;
  Divider<uint32_t> tiles_across;

  // The previous kernel packs weights, and has waited for all before it. The two may then overlap.
  bool follows_packing;

  // For a copy that cuts fp32 into pieces, which follow one another. With `vectors`, it can load
  // four channels at once.
  int pieces;
  bool vectors;

  // For an unrolled copy. Along an axis that is not unrolled, a pixel reads only itself.
  Unrolling unrolling;
  uint32_t padding_value;
  struct Reach {
    int stride = 1;
    int padding = 0;
    int tap_distance = 0;
    uint32_t in_size = 0;
  } reach[kAxes];
};

// They take one block for each tile. With `pairs`, two neighbouring 16-bit pixels of
// the view are always one aligned word.
const void* CopyKernel(int64_t element_bytes, bool cuts, bool unrolled, bool pairs);
const void* ResultCopyKernel(int64_t element_bytes, bool pairs);

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_COPY_PARAMS_H_
