// Cuts a phase's taps into slabs.
//
// A slab is a box of the source, read with the convolution's stride, together with the taps that it
// serves. Inside a slab the convolution has stride 1, and a tap is only a shift: so one loop covers
// strided, dilated and transposed layers, and filters too large to stage at once.
#ifndef HALOCONV_TILING_SLABS_H_
#define HALOCONV_TILING_SLABS_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>

#include "tiling/lowering.h"

namespace haloconv {

struct Slab {
  // The source coordinates that the first tap reads for the phase's first output.
  Extent in_offset = {};
  Extent taps = {};
  // The first tap's filter coordinates.
  Extent first_tap = {};
};

class Slabs {
 public:
  constexpr Slabs(const LoweredConv& conv, const Extent& most_taps) : most_taps_(most_taps) {
    for (int i = 0; i < kAxes; ++i) {
      const LoweredAxis& axis = conv.axes[i];
      const int64_t common = std::gcd(axis.in_stride, axis.tap_distance);
      period_[i] = axis.in_stride / common;
      pitch_[i] = axis.tap_distance / common;
      distance_[i] = axis.tap_distance;
      step_[i] = axis.tap_step;
    }
  }

  // The most taps that can share a slab.
  static constexpr Extent AllTaps(const LoweredConv& conv) {
    const Extent period = Slabs(conv, {}).period_;
    return {CeilDiv(conv.axes[0].PhaseTaps(), period[0]),
            CeilDiv(conv.axes[1].PhaseTaps(), period[1]),
            CeilDiv(conv.axes[2].PhaseTaps(), period[2])};
  }

  // From one of a slab's taps to the next: in the slab's box, and in the filter.
  constexpr const Extent& pitch() const { return pitch_; }
  constexpr int64_t FilterStep(int axis) const { return period_[axis] * step_[axis]; }

  // The box that serves `outputs` outputs along each axis.
  constexpr Extent BoxFor(const Extent& outputs) const {
    Extent box = outputs;
    for (int i = 0; i < kAxes; ++i) box[i] += (most_taps_[i] - 1) * pitch_[i];
    return box;
  }

  constexpr int64_t Count(const Phase& phase) const {
    int64_t count = 1;
    for (int i = 0; i < kAxes; ++i) {
      const int64_t rounds = phase[i].taps / period_[i];
      const int64_t longer = phase[i].taps % period_[i];
      count *= longer * CeilDiv(rounds + 1, most_taps_[i]) +
               (period_[i] - longer) * CeilDiv(rounds, most_taps_[i]);
    }
    return count;
  }

  // Calls visit(const Slab&) for each slab, in an order that depends only on the filter.
  template <class Visit>
  constexpr void ForEach(const Phase& phase, Visit visit) const {
    Slab slab;
    Along(0, phase, slab,
          [&] { Along(1, phase, slab, [&] { Along(2, phase, slab, [&] { visit(slab); }); }); });
  }

 private:
  template <class Next>
  constexpr void Along(int i, const Phase& phase, Slab& slab, Next next) const {
    const int64_t taps = phase[i].taps;
    for (int64_t residue = 0; residue < std::min(period_[i], taps); ++residue) {
      for (int64_t tap = residue; tap < taps; tap += most_taps_[i] * period_[i]) {
        slab.in_offset[i] = phase[i].in_offset + tap * distance_[i];
        slab.taps[i] = std::min(most_taps_[i], CeilDiv(taps - tap, period_[i]));
        slab.first_tap[i] = phase[i].first_tap + tap * step_[i];
        next();
      }
    }
  }

  Extent most_taps_;
  // Every period-th tap reads the same strided grid of the source.
  Extent period_ = {};
  Extent pitch_ = {};
  Extent distance_ = {};
  Extent step_ = {};
};

}  // namespace haloconv

#endif  // HALOCONV_TILING_SLABS_H_
