// One of Winograd's transforms on a whole tile, axis by axis, for one vector of channels.
#ifndef HALOCONV_OPS_CONV_CPU_TILE_TRANSFORM_H_
#define HALOCONV_OPS_CONV_CPU_TILE_TRANSFORM_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "ops/conv/cpu/staging.h"

namespace haloconv::cpu {

class TileTransform {
 public:
  // Holds a tile between axes. Transforms that run in turn can share one.
  struct Buffers {
    alignas(64) std::array<std::array<float, kMaxPoints * kBlock>, 2> tiles;
  };

  enum class Kind : uint8_t { kInput, kFilter, kInverse };

  // For F(outputs, taps).
  TileTransform(const InstructionSet& set, Kind kind, const Extent& outputs, const Extent& taps,
                Buffers& buffers)
      : inverse_(kind == Kind::kInverse) {
    const Extent points = PointsOf(outputs, taps);
    Extent from = kind == Kind::kFilter ? taps : points;
    const Extent to = inverse_ ? outputs : points;
    for (int axis = 0; axis < kAxes; ++axis) {
      if (points[axis] == 1) continue;
      const AxisTransforms& method =
          *std::ranges::find_if(*set.transforms, [&](const auto& method) {
            return method.outputs == outputs[axis] && method.taps == taps[axis];
          });
      Pass& pass = passes_[count_];
      pass.order = {axis == 0 ? 1 : 0, axis == 2 ? 1 : 2, axis};
      pass.lines = {.from = count_ == 0 ? nullptr : passes_[count_ - 1].lines.to,
                    .to = buffers.tiles[count_ % 2].data(),
                    .from_strides = pass.Ordered(DenseStrides(from, set.lanes)),
                    .counts = {from[pass.order[0]], from[pass.order[1]]}};
      from[axis] = to[axis];
      pass.run = kind == Kind::kInput    ? method.input
                 : kind == Kind::kFilter ? method.filter
                 : from == to            ? method.last_inverse
                                         : method.inverse;
      pass.lines.to_strides = pass.Ordered(DenseStrides(from, set.lanes));
      ++count_;
    }
  }

  void SetStrides(const Extent& from, const Extent& to) {
    first().lines.from_strides = first().Ordered(from);
    last().lines.to_strides = last().Ordered(to);
  }

  // Of a forward transform's input, or of an inverse one's result.
  void SetPresence(const Presence& present) {
    Pass& pass = inverse_ ? last() : first();
    pass.lines.present = pass.Ordered(present);
  }

  void SetStream(bool stream) { last().lines.stream = stream; }

  Verdict Run(const float* from, float* to, const float* bias = kZeros.data()) {
    first().lines.from = from;
    last().lines.to = to;
    last().lines.bias = bias;
    for (int i = 0; i < count_ - 1; ++i) passes_[i].run(passes_[i].lines);
    return last().run(last().lines);
  }

 private:
  struct Pass {
    template <class Values>
    Values Ordered(const Values& values) const {
      return {values[order[0]], values[order[1]], values[order[2]]};
    }

    Transform run;
    std::array<int, kAxes> order;
    Lines lines;
  };

  Pass& first() { return passes_[0]; }
  Pass& last() { return passes_[count_ - 1]; }

  const bool inverse_;
  int count_ = 0;
  std::array<Pass, kAxes> passes_;
};

// The first `count` elements along each axis.
constexpr Presence Leading(const Extent& count) {
  return {BitRange(0, count[0]), BitRange(0, count[1]), BitRange(0, count[2])};
}

// Calls visit(first result, results) for each transform tile of a box.
template <class Visit>
void ForEachTile(const Extent& box, const Extent& tile, Visit visit) {
  for (int64_t d = 0; d < box[0]; d += tile[0]) {
    for (int64_t h = 0; h < box[1]; h += tile[1]) {
      for (int64_t w = 0; w < box[2]; w += tile[2]) {
        visit(Extent{d, h, w}, Extent{std::min(tile[0], box[0] - d), std::min(tile[1], box[1] - h),
                                      std::min(tile[2], box[2] - w)});
      }
    }
  }
}

constexpr int64_t CountTiles(const Extent& box, const Extent& tile) {
  return CeilDiv(box[0], tile[0]) * CeilDiv(box[1], tile[1]) * CeilDiv(box[2], tile[2]);
}

// Where the transformed inputs of a chunk of channels go.
struct TransformedLayout {
  int64_t point_stride;
  int64_t block_stride;
};

// Transforms the tiles of a slab, for one sample and some channels, in place or by way of `staged`.
// next_tile() says where each tile's first point begins.
template <class NextTile>
void TransformSlab(const Job& job, const Slabs& slabs, const Slab& slab, const PixelTile& box,
                   int64_t first_channel, int64_t channels, const SlabBox& staged_box,
                   float* staged, TileTransform& transform, const TransformedLayout& layout,
                   NextTile next_tile) {
  const LoweredConv& conv = job.call.conv;
  const Extent& tile = job.tiling.transform_tile;
  const int64_t lanes = job.set.lanes;
  const Extent start = SlabStart(conv, slab, box);
  const bool in_place = HoldsVectors(conv, conv.source) && channels % lanes == 0;
  const float* input = staged;
  if (in_place) {
    input = static_cast<const float*>(job.call.source) + box.first_sample * conv.source.outer +
            Dot(start, conv.source.space) + first_channel;
  } else {
    StageSlab(job, slabs, slab, staged_box, box, first_channel, channels, staged);
  }
  const Extent strides = in_place ? Strided(conv, conv.source.space) : staged_box.Strides();
  const int64_t block_stride = in_place ? kBlock : staged_box.block_stride;
  transform.SetStrides(strides, DenseStrides(PointsOf(job.tiling), layout.point_stride));

  std::array<std::pair<int64_t, int64_t>, kAxes> inside;
  for (int i = 0; i < kAxes; ++i) {
    inside[i] =
        Inside(conv.axes[i], start[i], conv.axes[i].in_stride, box.size[i] + slab.taps[i] - 1);
  }
  ForEachTile(box.size, tile, [&](const Extent& first, const Extent& results) {
    // Inputs that no result needs count as zero, so that a window changes no bit.
    Presence present;
    for (int i = 0; i < kAxes; ++i) {
      const int64_t reach = results[i] + slab.taps[i] - 1;
      present[i] = BitRange(std::clamp<int64_t>(inside[i].first - first[i], 0, reach),
                            std::clamp<int64_t>(inside[i].second - first[i], 0, reach));
    }
    transform.SetPresence(present);
    const float* from = input + Dot(first, strides);
    float* to = next_tile();
    for (int64_t block = 0; block * kBlock < channels; ++block) {
      for (int64_t lane = 0; lane < std::min(kBlock, channels - block * kBlock); lane += lanes) {
        transform.Run(from + block * block_stride + lane, to + block * layout.block_stride + lane);
      }
    }
  });
}

}  // namespace haloconv::cpu

#endif  // HALOCONV_OPS_CONV_CPU_TILE_TRANSFORM_H_
