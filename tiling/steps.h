// The steps around a convolution: the prologue that makes its source, the next call's cache, and
// the result's statistics. Plain data, also for device code. proto/conv_problem.proto has the
// meanings.
#ifndef HALOCONV_TILING_STEPS_H_
#define HALOCONV_TILING_STEPS_H_

#include <algorithm>
#include <array>
#include <cstdint>

#include "platform/arithmetic.h"
#include "tiling/lowering.h"

namespace haloconv {

// Numbered like ConvProblem::PaddingMode.
enum class PaddingMode : uint8_t { kZeros, kReplicate, kReflect, kCircular };

struct Normalization {
  constexpr bool active() const {
    return rms || scales || shifts || activation != Activation::kNone;
  }

  bool rms = false;
  float epsilon = 0;
  OptionalTensor scales;
  OptionalTensor shifts;
  Activation activation = Activation::kNone;
  float slope = 0;
};

// Positions count from the first upsampled element, so those of cached frames are negative.
struct PrologueAxis {
  constexpr int Length() const { return size * upsampling - crop; }

  // The position that one in the padding repeats. Zeros are left to the convolution.
  constexpr int Fold(int position) const {
    const int last = Length() - 1;
    if (position >= -cached && position <= last) return position;
    const int64_t span = int64_t{last} + cached;
    if (mode == PaddingMode::kReplicate || span == 0) return position < 0 ? -cached : last;
    const int64_t period = mode == PaddingMode::kReflect ? 2 * span : span + 1;
    const int64_t index = FloorMod(int64_t{position} + cached, period);
    return static_cast<int>((index > span ? period - index : index) - cached);
  }

  int size = 1;
  int upsampling = 1;
  int crop = 0;
  int cached = 0;
  PaddingMode mode = PaddingMode::kZeros;
};

struct Prologue {
  constexpr Extent Lengths() const {
    return {axes[0].Length(), axes[1].Length(), axes[2].Length()};
  }

  DType dtype = DType::kUnknown;
  // Over all groups: those of the input, and with the joined ones.
  int own_channels = 0;
  int channels = 0;
  std::array<PrologueAxis, kAxes> axes;
  Layout input;
  Layout joined;
  Layout cache;
  Normalization normalization;
};

struct Steps {
  Prologue prologue;
  int64_t next_frames = 0;
  Layout next_cache;
  bool statistics = false;
};

// Null where there is no such tensor.
struct StepPointers {
  void* input = nullptr;
  void* joined = nullptr;
  void* cache = nullptr;
  void* scales = nullptr;
  void* shifts = nullptr;
  // The next cache, or the output of `normalize`.
  void* normalized = nullptr;
  void* mean = nullptr;
  void* variance = nullptr;
};

// What a back end is asked to do. First: to write a box of what a prologue makes.
struct PrologueBox {
  // Offsets in elements.
  struct Pixel {
    bool cached = false;
    // In the cache, or else in the input.
    int64_t source = 0;
    int64_t joined = 0;
    int64_t target = 0;
  };

  constexpr DType TargetDType() const { return widens ? DType::kFp32 : prologue.dtype; }

  // `sample` and `at` count from the box's corner.
  constexpr Pixel Locate(int64_t sample, const std::array<int, kAxes>& at) const {
    Pixel pixel{.source = (first_sample + sample) * prologue.input.outer,
                .joined = (first_sample + sample) * prologue.joined.outer,
                .target = sample * layout.outer};
    int64_t in_cache = (first_sample + sample) * prologue.cache.outer;
    for (int i = 0; i < kAxes; ++i) {
      const PrologueAxis& axis = prologue.axes[i];
      const int position = axis.Fold(static_cast<int>(origin[i]) + at[i]);
      pixel.cached |= position < 0;
      pixel.source += (axis.upsampling == 1 ? position : (position + axis.crop) / axis.upsampling) *
                      prologue.input.space[i];
      pixel.joined += position * prologue.joined.space[i];
      pixel.target += at[i] * layout.space[i];
      in_cache += (position + axis.cached) * prologue.cache.space[i];
    }
    if (pixel.cached) pixel.source = in_cache;
    return pixel;
  }

  Prologue prologue;
  StepPointers pointers;
  int64_t first_sample = 0;
  int64_t samples = 0;
  Extent origin = {};
  Extent size = {};
  void* target = nullptr;
  Layout layout;
  bool widens = false;
};

// Second: to make the weights of a transposed convolution that does the work of upsampling, or else
// a copy in fp32. They are dense, as [output channel][tap][input channel].
struct WeightSumming {
  constexpr int64_t Taps(int axis) const { return kernel[axis] + upsampling[axis] - 1; }
  constexpr int64_t Rows() const { return out_channels * Taps(0) * Taps(1) * Taps(2); }

  constexpr DType SumsDType() const { return widens ? DType::kFp32 : dtype; }
  constexpr Layout SumsLayout() const {
    const int64_t row = Taps(2) * in_channels;
    return {Taps(0) * Taps(1) * row, 1, {Taps(1) * row, row, in_channels}, 16};
  }

  // Calls visit(offset) for each of the given taps that add up to a row.
  template <class Visit>
  constexpr void ForEachTerm(int64_t row, Visit visit) const {
    Extent first = {};
    Extent end = {};
    for (int i = kAxes - 1; i >= 0; --i) {
      const int64_t tap = widens ? row % Taps(i) : kernel[i] - 1 - row % Taps(i);
      row /= Taps(i);
      first[i] = std::max<int64_t>(tap, 0);
      end[i] = std::min(tap + upsampling[i], kernel[i]);
    }
    for (int64_t d = first[0]; d < end[0]; ++d) {
      for (int64_t h = first[1]; h < end[1]; ++h) {
        for (int64_t w = first[2]; w < end[2]; ++w)
          visit(row * given.outer + Dot({d, h, w}, given.space));
      }
    }
  }

  DType dtype = DType::kUnknown;
  // Over all groups, and of one.
  int64_t out_channels = 0;
  int64_t in_channels = 0;
  Extent kernel = {};
  Extent upsampling = {};
  Layout given;
  bool widens = false;
  const void* weights = nullptr;
  void* sums = nullptr;
};

// Of the distances from a channel's first value. In float64 they stay precise when the mean is
// large.
struct Moments {
  constexpr void Add(double distance) {
    sum += distance;
    squares += distance * distance;
  }
  constexpr Moments& operator+=(const Moments& other) {
    sum += other.sum;
    squares += other.squares;
    return *this;
  }

  double sum = 0;
  double squares = 0;
};

// Third: to find the mean and the variance of each sample and channel. A sample's pixels are cut
// into parts that do not depend on the batch or the device, and merged in a fixed order.
struct Measurement {
  static constexpr int64_t kBudget = 16 << 20;

  constexpr int64_t Parts() const {
    const int64_t most =
        std::min({Volume(size) / 256, Volume(size) * channels >> 15, kBudget / 16 / channels});
    return std::clamp<int64_t>(most, 1, 1024);
  }
  constexpr int64_t PartPixels() const { return CeilDiv(Volume(size), Parts()); }
  constexpr int64_t SampleBytes() const { return Parts() * channels * int64_t{sizeof(Moments)}; }
  constexpr int64_t SamplesAtOnce() const {
    return std::max<int64_t>(std::min(samples, kBudget / SampleBytes()), 1);
  }
  constexpr int64_t WorkspaceBytes() const { return SamplesAtOnce() * SampleBytes(); }

  // `index` is sample * channels + channel.
  constexpr void Finish(int64_t index, double first, const Moments& total) const {
    const double distance = total.sum / static_cast<double>(Volume(size));
    const double spread = total.squares / static_cast<double>(Volume(size)) - distance * distance;
    mean[index] = static_cast<float>(first + distance);
    variance[index] = static_cast<float>(spread < 0 ? 0 : spread);
  }

  DType dtype = DType::kUnknown;
  int64_t samples = 0;
  int64_t channels = 0;
  Extent size = {};
  Layout layout;
  const void* data = nullptr;
  // [sample][part][channel].
  Moments* parts = nullptr;
  float* mean = nullptr;
  float* variance = nullptr;
};

}  // namespace haloconv

#endif  // HALOCONV_TILING_STEPS_H_
