#include "tools/conformance/oracle.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "ops/conv/conv_call.h"
#include "ops/conv/step_operands.h"
#include "platform/cpu/threads.h"

namespace haloconv {
namespace {

// Walks back inside, one end at a time. Returns nothing for a zero.
std::optional<int64_t> Unpad(const PrologueAxis& axis, int64_t position) {
  const int64_t first = -axis.cached;
  const int64_t last = int64_t{axis.size} * axis.upsampling - axis.crop - 1;
  while (position < first || position > last) {
    if (axis.mode == PaddingMode::kZeros) return std::nullopt;
    const int64_t edge = position < first ? first : last;
    if (axis.mode == PaddingMode::kReplicate || first == last) return edge;
    const bool reflects = axis.mode == PaddingMode::kReflect;
    const int64_t period = reflects ? 2 * (last - first) : last - first + 1;
    // Vast padding would otherwise take a step for each of its periods.
    position = edge + (position - edge) % period;
    if (position == edge) return edge;
    position = reflects ? 2 * edge - position : position + (position < first ? period : -period);
  }
  return position;
}

// Where the elements of the oracle's source come from, along one axis.
struct ReadAxis {
  // Makes `axis` unpadded. Where each output's taps side by side are fewer than the whole padded
  // input, the source holds those.
  static ReadAxis Rewrite(AxisShape& axis) {
    ReadAxis read{.padding = std::exchange(axis.padding, 0)};
    axis.input = (axis.output - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1;
    if (axis.input <= axis.output * axis.kernel) return read;
    axis.input = axis.output * axis.kernel;
    read.taps = axis.kernel;
    read.stride = std::exchange(axis.stride, axis.kernel);
    read.dilation = std::exchange(axis.dilation, 1);
    return read;
  }

  int64_t Position(int64_t index) const {
    return index / taps * stride + index % taps * dilation - padding;
  }

  int64_t padding = 0;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
};

double Load(DType dtype, const void* data, const Layout& layout, int64_t sample, int64_t channel,
            const Extent& at = {}) {
  return LoadElement(dtype, data,
                     sample * layout.outer + channel * layout.channel + Dot(at, layout.space));
}

Extent Unravel(int64_t pixel, const Extent& size) {
  return {pixel / size[2] / size[1] % size[0], pixel / size[2] % size[1], pixel % size[2]};
}

}  // namespace

Oracle::Oracle(const ConvProblem& problem, const SteppedShape& shape, const Tensors& tensors)
    : shape_(shape), pointers_(HostPointers(shape.conv, tensors)) {
  if (!HasSteps(problem)) {
    reference_ = std::make_unique<HostReference>(shape.conv, pointers_);
    return;
  }
  steps_ = BindSteps(ListStepOperands(shape), OrderOf(shape.conv).count - 1,
                     [&](int i) { return tensors[i].host().data; });
  PrepareSource();
}

void Oracle::PreparePixel(int64_t sample, const Position& at, double* values, double* sizes) const {
  const Prologue& prologue = shape_.steps.prologue;
  const Normalization& normalization = prologue.normalization;
  const bool cached = std::ranges::min(at) < 0;
  Extent own;
  for (int i = 0; i < kAxes; ++i) {
    const PrologueAxis& axis = prologue.axes[i];
    own[i] = cached ? at[i] + axis.cached : (at[i] + axis.crop) / axis.upsampling;
  }
  double squares = 0;
  for (int c = 0; c < prologue.channels; ++c) {
    values[c] = cached ? Load(prologue.dtype, steps_.cache, prologue.cache, sample, c, own)
                : c < prologue.own_channels
                    ? Load(prologue.dtype, steps_.input, prologue.input, sample, c, own)
                    : Load(prologue.dtype, steps_.joined, prologue.joined, sample,
                           c - prologue.own_channels, at);
    sizes[c] = values[c];
    squares += values[c] * values[c];
  }
  for (int c = 0; !cached && c < prologue.channels; ++c) {
    double x = normalization.rms
                   ? values[c] / std::sqrt(squares / prologue.channels + normalization.epsilon)
                   : values[c];
    if (normalization.scales)
      x *= Load(DType::kFp32, steps_.scales, normalization.scales.layout, sample, c);
    const double shift = normalization.shifts ? Load(DType::kFp32, steps_.shifts,
                                                     normalization.shifts.layout, sample, c)
                                              : 0;
    values[c] =
        Activate({.activation = normalization.activation, .slope = normalization.slope}, x + shift);
    sizes[c] = std::isfinite(x) ? std::hypot(x, shift) : values[c];
  }
}

void Oracle::PrepareSource() {
  const Prologue& prologue = shape_.steps.prologue;
  ConvShape padded = shape_.conv;
  const bool forward = padded.pass == Pass::kForward;
  Extent size = prologue.Lengths();
  std::array<ReadAxis, kAxes> reads;
  for (int i = 0; forward && i < kAxes; ++i) {
    reads[i] = ReadAxis::Rewrite(padded.axes[i]);
    size[i] = padded.axes[i].input;
  }
  const int64_t channels = prologue.channels;
  values_.resize(padded.batch * Volume(size) * channels);
  sizes_.resize(values_.size());
  ParallelFor(padded.batch * Volume(size), [&](int64_t pixel) {
    Position at = Unravel(pixel, size);
    for (int i = 0; i < kAxes; ++i) {
      const std::optional<int64_t> inside = Unpad(prologue.axes[i], reads[i].Position(at[i]));
      if (!inside) return;
      at[i] = *inside;
    }
    PreparePixel(pixel / Volume(size), at, &values_[pixel * channels], &sizes_[pixel * channels]);
  });
  padded.dtype = DType::kFp64;
  (forward ? padded.input : padded.output) = Layout{
      Volume(size) * channels, 1, {size[1] * size[2] * channels, size[2] * channels, channels}};
  const auto over = [&](std::vector<double>& source) {
    ConvPointers pointers = pointers_;
    (forward ? pointers.input : pointers.output) = source.data();
    return std::make_unique<HostReference>(padded, pointers);
  };
  reference_ = over(values_);
  if (prologue.normalization.active()) scales_ = over(sizes_);
}

HostReference::Element Oracle::Compute(int64_t number) const {
  HostReference::Element element = reference_->Compute(number);
  if (scales_ != nullptr) element.sum.squares = scales_->Compute(number).sum.squares;
  return element;
}

ErrorMeter Oracle::Meter() const {
  const auto& [conv, steps] = shape_;
  ErrorMeter meter(ResultDType(conv), conv.fusion, conv.allow_tf32);
  if (steps.prologue.normalization.active()) meter.ExpectRoundedOperand(conv.dtype);
  const auto upsamples = [](const PrologueAxis& axis) { return axis.upsampling > 1; };
  if (std::ranges::any_of(steps.prologue.axes, upsamples)) meter.ExpectRoundedOperand(conv.dtype);
  return meter;
}

absl::Status Oracle::CheckNextCache() const {
  const auto& [conv, steps] = shape_;
  const int time = kAxes - conv.rank;
  Extent size = steps.prologue.Lengths();
  const int64_t first = std::exchange(size[time], steps.next_frames) - steps.next_frames;
  std::vector<double> values(steps.prologue.channels);
  std::vector<double> sizes(values.size());
  ErrorMeter meter(conv.dtype, {.active = true});
  for (int64_t pixel = 0; pixel < conv.batch * Volume(size); ++pixel) {
    Position at = Unravel(pixel, size);
    at[time] += first;
    PreparePixel(pixel / Volume(size), at, values.data(), sizes.data());
    for (int c = 0; c < steps.prologue.channels; ++c) {
      meter.Add(pixel * steps.prologue.channels + c,
                Load(conv.dtype, steps_.normalized, steps.next_cache, pixel / Volume(size), c,
                     Unravel(pixel, size)),
                {values[c], sizes[c] * sizes[c]});
    }
  }
  return Annotate(meter.status(), "in the next cache");
}

absl::Status Oracle::CheckStatistics() const {
  const LoweredConv conv = Lower(shape_.conv);
  const void* const result = Destination(conv.pass, pointers_, false);
  const int64_t channels = conv.groups * conv.out_channels;
  const int64_t pixels = Volume(conv.OutSize());
  ErrorMeter meter(DType::kFp32, {.active = true});
  for (int64_t index = 0; index < conv.batch * channels; ++index) {
    const auto average = [&](auto of) {
      double sum = 0;
      for (int64_t pixel = 0; pixel < pixels; ++pixel)
        sum += of(Load(conv.result_dtype, result, conv.result, index / channels, index % channels,
                       Unravel(pixel, conv.OutSize())));
      return sum / static_cast<double>(pixels);
    };
    const double mean = average([](double x) { return x; });
    const double variance = average([&](double x) { return (x - mean) * (x - mean); });
    meter.Add(index, LoadElement(DType::kFp32, steps_.mean, index), {mean, variance});
    meter.Add(index, LoadElement(DType::kFp32, steps_.variance, index), {variance});
  }
  return Annotate(meter.status(), "in the statistics");
}

absl::Status Oracle::CheckOtherOutputs() const {
  if (shape_.steps.next_frames > 0) HALOCONV_RETURN_IF_ERROR(CheckNextCache());
  return shape_.steps.statistics ? CheckStatistics() : absl::OkStatus();
}

}  // namespace haloconv
