// One of Winograd's transforms on a whole tile, axis by axis, for one vector of channels.
#ifndef HALOCONV_OPS_CONV_CPU_TILE_TRANSFORM_H_
#define HALOCONV_OPS_CONV_CPU_TILE_TRANSFORM_H_

#include <algorithm>
#include <array>
#include <cstdint>

#include "ops/conv/cpu/instruction_set.h"

namespace haloconv::cpu {

class TileTransform {
 public:
  // Holds a tile between axes. Transforms that run in turn can share one.
  struct Buffers {
    alignas(64) std::array<std::array<float, kMaxPoints * kBlock>, 2> tiles;
  };

  // `which` takes tiles of size `from` to size `to`.
  TileTransform(const InstructionSet& set, const Tiling& tiling, Transform AxisTransforms::* which,
                Extent from, const Extent& to, Buffers& buffers)
      : inverse_(which == &AxisTransforms::inverse) {
    for (int axis = 0; axis < kAxes; ++axis) {
      if (tiling.transform_tile[axis] == 1) continue;
      Pass& pass = passes_[count_];
      pass.run = std::ranges::find_if(*set.transforms,
                                      [&](const AxisTransforms& method) {
                                        return method.outputs == tiling.transform_tile[axis] &&
                                               method.taps == tiling.staged.taps[axis];
                                      })[0].*
                 which;
      pass.order = {axis == 0 ? 1 : 0, axis == 2 ? 1 : 2, axis};
      pass.lines = {.from = count_ == 0 ? nullptr : passes_[count_ - 1].lines.to,
                    .to = buffers.tiles[count_ % 2].data(),
                    .from_strides = pass.Ordered(DenseStrides(from, set.lanes)),
                    .counts = {from[pass.order[0]], from[pass.order[1]]},
                    .bias = kZeros.data()};
      from[axis] = to[axis];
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

  // Returns false if a result of an inverse transform may not be finite.
  bool Run(const float* from, float* to, const float* bias = kZeros.data()) {
    first().lines.from = from;
    last().lines.to = to;
    last().lines.bias = bias;
    for (int i = 0; i < count_ - 1; ++i) passes_[i].run(passes_[i].lines);
    return last().run(last().lines);
  }

  static constexpr std::array<float, kMaxVectors * kBlock> kZeros = {};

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

}  // namespace haloconv::cpu

#endif  // HALOCONV_OPS_CONV_CPU_TILE_TRANSFORM_H_
