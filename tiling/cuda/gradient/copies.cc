#include "tiling/cuda/gradient/copies.h"

#include <algorithm>
#include <ranges>

#include "tiling/cuda/flattening.h"
#include "tiling/cuda/source_copy.h"
#include "tiling/cuda/weights.h"
#include "tiling/slabs.h"

namespace haloconv::cuda::gradient {
namespace {

// All groups' channels as one, since the kernel needs no gaps between them.
LoweredConv Ungrouped(LoweredConv conv) {
  conv.in_channels *= conv.groups;
  conv.groups = 1;
  return conv;
}

// Whether TMA can load the source with its channels innermost, or else its width.
bool HasMappableSource(const LoweredConv& conv, bool planar = false) {
  const Layout& layout = conv.source;
  const auto suits = [&](int64_t size, int64_t stride, bool innermost = false) {
    return innermost ? stride == 1 || size == 1 : IsMappable(size, stride, conv.dtype);
  };
  return layout.alignment >= kVectorBytes &&
         suits(std::max<int64_t>(conv.batch, 1), layout.outer) &&
         suits(conv.in_channels, layout.channel, !planar) &&
         suits(conv.axes[0].in_size, layout.space[0]) &&
         suits(conv.axes[1].in_size, layout.space[1]) &&
         suits(conv.axes[2].in_size, layout.space[2], planar);
}

LoweredConv Flattened(const LoweredConv& conv) { return Flattening(conv)(conv); }

// The taps that stay outside the channels, as an axis over the copy.
LoweredAxis RemainingTaps(const LoweredConv& conv, int i) {
  const Slabs slabs(conv, {});
  const int64_t period = slabs.FilterStep(i);
  LoweredAxis axis{.out_size = conv.axes[i].out_size,
                   .kernel = period > 1 ? CeilDiv(conv.axes[i].kernel, period) : 1,
                   .tap_distance = slabs.pitch()[i]};
  axis.in_size = axis.out_size + axis.Halo();
  return axis;
}

LoweredConv Narrowed(LoweredConv conv, int side, int64_t size) {
  if (side == kBatchSide) {
    conv.batch = size;
    return conv;
  }
  LoweredAxis& axis = conv.axes[side];
  axis.out_size = size;
  axis.in_size = std::min(axis.in_size, (size - 1) * axis.in_stride + axis.Halo() + 1);
  return conv;
}

}  // namespace

bool CanBePlanar(const LoweredConv& conv) {
  const auto pointwise = [](const LoweredAxis& axis) {
    return axis.kernel == 1 && IsUnpadded(axis);
  };
  if (!std::ranges::all_of(conv.axes, pointwise) || !IsPlanar(conv)) return false;
  const LoweredConv flat = Flattened(conv);
  return HasMappableSource(Ungrouped(flat), true) &&
         HasMappableSource(Copies::OfResult(flat), true);
}

Copies Copies::For(const LoweredConv& conv, const Tiling& tiling) {
  Copies copies(conv, tiling.unrolled_axes, tiling.cuts_stages);
  copies.planar_ = copies.any() && copies.pieces() == 1 && tiling.source_copy_mib == 0 &&
                   tiling.unrolled_axes == 0 && CanBePlanar(conv);
  if (copies.planar_) copies.source_ = copies.result_ = false;
  return copies;
}

Copies::Copies(const LoweredConv& conv, int64_t unrolled_axes, bool cuts_stages)
    : cuts_stages_(cuts_stages),
      unrolled_axes_(unrolled_axes),
      pieces_(CopiedPieces(conv, cuts_stages)) {
  result_ = pieces_ > 1 || !HasMappableSource(OfResult(conv));
  source_ = pieces_ > 1 || !HasMappableSource(Unroll(OfSource(conv), unrolled_axes));
  // With taps that remain, a view could reach past the end of a window.
  for (int i = kAxes - static_cast<int>(unrolled_axes); i < kAxes; ++i)
    source_ |= RemainingTaps(conv, i).kernel > 1;
}

LoweredConv Copies::AsCopied(const LoweredConv& conv) const {
  return cuts_stages_ ? conv : AsPiece(conv);
}

LoweredConv Copies::OfSource(const LoweredConv& window) const {
  LoweredConv copy = Ungrouped(window);
  for (int i = kAxes - static_cast<int>(unrolled_axes_); i < kAxes; ++i) {
    const LoweredAxis remaining = RemainingTaps(window, i);
    if (remaining.kernel > 1) copy.axes[i].kernel = Slabs(window, {}).FilterStep(i);
    copy.axes[i].out_size = remaining.in_size;
  }
  return copy;
}

LoweredConv Copies::OfResult(const LoweredConv& window) {
  LoweredConv copy = ResultAsSource(window);
  copy.source = window.result;
  return copy;
}

LoweredConv Copies::After(const LoweredConv& window) const {
  if (planar_) return Flattened(window);
  LoweredConv conv = AsCopied(window);
  if (result_) conv.result = CopiedLayout(OfResult(conv));
  // A single channel may come with any stride.
  conv.result.channel = 1;
  const LoweredConv copy = Unroll(OfSource(conv), unrolled_axes_);
  conv.source = source_ ? CopiedLayout(copy) : copy.source;
  // Only the merge knows where an unrolled channel's weights lie.
  if (unrolled_axes_ > 0) conv.weights = {.in_channel = 1};
  conv.in_channels = copy.in_channels / conv.groups;
  for (int i = kAxes - static_cast<int>(unrolled_axes_); i < kAxes; ++i) {
    conv.axes[i] = RemainingTaps(window, i);
  }
  return conv;
}

int64_t Copies::SourceBytes(const LoweredConv& window) const {
  return CopiedBytes(Unroll(OfSource(AsCopied(window)), unrolled_axes_));
}

int64_t Copies::ResultBytes(const LoweredConv& window) const {
  return CopiedBytes(OfResult(AsCopied(window)));
}

int64_t Copies::ResultOffset(const LoweredConv& window) const {
  return source_ ? RoundUp(pieces_ * SourceBytes(window), 256) : 0;
}

int64_t Copies::Bytes(const LoweredConv& window) const {
  return ResultOffset(window) + (result_ ? pieces_ * ResultBytes(window) : 0);
}

LoweredConv Copies::LargestWindow(LoweredConv conv, int64_t bytes) const {
  for (int side : kInnermostFirst | std::views::reverse) {
    if (Bytes(conv) <= bytes) break;
    const int64_t size = side == kBatchSide ? conv.batch : conv.axes[side].out_size;
    const auto fits = [&](int part) { return Bytes(Narrowed(conv, side, part)) <= bytes; };
    const auto sizes = std::views::iota(1, static_cast<int>(size) + 1);
    const int64_t most = std::ranges::partition_point(sizes, fits) - sizes.begin();
    // A few planes at a time would copy their halo over and over, where many rows still fit.
    const bool rows_instead = side == 0 && most < 8 * conv.axes[0].Halo() &&
                              Bytes(Narrowed(conv, 1, 16 * (conv.axes[1].Halo() + 1))) <= bytes;
    if (!rows_instead) conv = Narrowed(conv, side, EvenPart(size, std::max<int64_t>(most, 1)));
  }
  if (Bytes(conv) > bytes) conv.batch = 0;
  return conv;
}

}  // namespace haloconv::cuda::gradient
