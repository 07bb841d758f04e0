// What the host tells the thin kernel.
#ifndef HALOCONV_OPS_CONV_CUDA_THIN_PARAMS_H_
#define HALOCONV_OPS_CONV_CUDA_THIN_PARAMS_H_

#include <cstdint>

#include "ops/conv/cuda/epilogue.h"
#include "ops/conv/cuda/segment_box.h"
#include "tiling/cuda/thin_geometry.h"

namespace haloconv::cuda {

struct ThinAxis {
  Divider<uint32_t> tiles;
  int tile;
  // In rows and their elements: see SourceRows.
  int in_stride;
  int in_offset;
};

// The channels, or the taps along one axis.
struct TermDimension {
  Divider<uint32_t> size;
  // In bytes of a stage.
  int source_step;
  int64_t weight_step;
};

struct ThinParams {
  const uint16_t* source;
  // At the first tap.
  const uint16_t* weights;
  int64_t weight_column_stride;
  Epilogue epilogue;
  SegmentBox loads;
  // Its offsets in shared memory are those of each output's first term.
  SegmentBox stores;
  int64_t source_batch_stride;
  int64_t result_batch_stride;

  // A block keeps its output channels, and takes every `workers`-th item.
  Divider<uint32_t> column_tiles;
  uint32_t workers;
  uint32_t items;
  ThinAxis axes[kAxes];

  // See ThinTerms.
  bool paired;
  int terms;
  uint32_t first_slot;
  Divider<uint32_t> slots;
  // Within a run: channels and taps. Then from run to run: rows of taps, their planes, and
  // channels.
  TermDimension term_dimensions[2 + kAxes];
  // Bytes of a row ahead of the first slot.
  int lead;

  // See ThinSharedMemory.
  int chunks;
  int result_entries;
  int stages_offset;
  int stage_bytes;
  int terms_offset;
  int source_table_offset;
  int result_table_offset;
};

// The kernel of an entry of kThinColumns. Its block has kThinWarpgroups warpgroups.
const void* ThinKernel(DType dtype, bool fused, int variant);

}  // namespace haloconv::cuda

#endif  // HALOCONV_OPS_CONV_CUDA_THIN_PARAMS_H_
