// The channels-last copies through which a weight gradient reads what TMA cannot load. Both share
// `source_copy_mib` of workspace, and are made one window of the reduction at a time. Without
// `cuts_stages`, fp32 tensors are always copied, as pieces of bf16.
#ifndef HALOCONV_TILING_CUDA_GRADIENT_COPIES_H_
#define HALOCONV_TILING_CUDA_GRADIENT_COPIES_H_

#include <cstdint>

#include "tiling/cuda/gradient/geometry.h"
#include "tiling/lowering.h"

namespace haloconv::cuda::gradient {

class Copies {
 public:
  Copies(const LoweredConv& conv, int64_t unrolled_axes, bool cuts_stages);
  // Planar, with no copies, if the tiling has no room for those that it would otherwise need.
  static Copies For(const LoweredConv& conv, const Tiling& tiling);

  bool source() const { return source_; }
  bool result() const { return result_; }
  bool any() const { return source_ || result_; }
  bool planar() const { return planar_; }
  int64_t unrolled_axes() const { return unrolled_axes_; }
  bool cuts_stages() const { return cuts_stages_; }
  // That each copy makes.
  int pieces() const { return pieces_; }

  // With the dtype that the copies have.
  LoweredConv AsCopied(const LoweredConv& conv) const;

  // Convolutions whose source is what CopySource should copy. Along an unrolled axis the copy moves
  // one tap of each phase of the stride into the channels, so it is no larger than the source; or,
  // where there is one phase, all taps. Patches that already lie together need no copy.
  LoweredConv OfSource(const LoweredConv& window) const;
  static LoweredConv OfResult(const LoweredConv& window);

  // The convolution that is left to do on the copies.
  LoweredConv After(const LoweredConv& window) const;

  // Of one piece.
  int64_t SourceBytes(const LoweredConv& window) const;
  int64_t ResultBytes(const LoweredConv& window) const;
  // The result's pieces follow the source's.
  int64_t ResultOffset(const LoweredConv& window) const;
  int64_t Bytes(const LoweredConv& window) const;

  // The sizes of the largest window whose copies fit `bytes`, wherever it lies. The batch is 0 if
  // not even one output fits.
  LoweredConv LargestWindow(LoweredConv conv, int64_t bytes) const;

 private:
  bool source_ = false;
  bool result_ = false;
  bool planar_ = false;
  bool cuts_stages_;
  int64_t unrolled_axes_;
  int pieces_;
};

// Whether the layer is pointwise, and TMA can load both tensors as rows of pixels.
bool CanBePlanar(const LoweredConv& conv);

}  // namespace haloconv::cuda::gradient

#endif  // HALOCONV_TILING_CUDA_GRADIENT_COPIES_H_
