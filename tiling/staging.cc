#include "tiling/staging.h"

#include <algorithm>

#include "tiling/windows.h"

namespace haloconv {
namespace {

constexpr int64_t kAlignment = 256;

int64_t Overhang(const LoweredAxis& axis) {
  return (axis.out_size - 1) * axis.in_stride + axis.Halo() + 1 - axis.padding - axis.in_size;
}

// The upsampled input must go on beyond both ends as the padding does.
bool SuitsPhases(const PrologueAxis& step, const AxisShape& axis) {
  if (step.upsampling == 1 || axis.dilation != 1) return false;
  return step.mode == PaddingMode::kReplicate ||
         (step.mode == PaddingMode::kZeros && (step.crop == 0 || axis.padding == 0));
}

// Moves the padding that is not zeros, and cached frames, into the source. Returns its origin.
int64_t Extend(const PrologueAxis& step, LoweredAxis& axis) {
  const bool zeros = step.mode == PaddingMode::kZeros;
  const int64_t before = zeros ? step.cached : axis.padding;
  axis.in_size += before + (zeros ? 0 : std::max<int64_t>(Overhang(axis), 0));
  axis.padding -= before;
  return -before;
}

// The same for an axis whose source stays as small as the input.
int64_t ExtendBeforeUpsampling(PrologueAxis& step, LoweredAxis& axis) {
  const bool zeros = step.mode == PaddingMode::kZeros;
  const auto elements = [&](int64_t padding) {
    return zeros ? 0 : CeilDiv(std::max<int64_t>(padding, 0), step.upsampling);
  };
  const int64_t before = elements(axis.padding - step.crop);
  axis.in_size = before + step.size + elements(Overhang(axis));
  axis.padding -= step.crop + before * step.upsampling;
  step.upsampling = 1;
  step.crop = 0;
  return -before;
}

void Transpose(const WeightSumming& summing, LoweredConv& conv) {
  conv.pass = Pass::kDataGradient;
  const int64_t row = conv.in_channels;
  const int64_t filter = summing.Rows() / summing.out_channels * row;
  conv.weights = {.group = conv.out_channels * filter,
                  .out_channel = filter,
                  .in_channel = 1,
                  .tap = {summing.Taps(1) * summing.Taps(2) * row, summing.Taps(2) * row, row},
                  .alignment = 16};
  for (int i = 0; i < kAxes; ++i) {
    LoweredAxis& axis = conv.axes[i];
    axis.padding = axis.Halo() - axis.padding;
    axis.kernel = summing.Taps(i);
    axis.out_stride = summing.upsampling[i];
    axis.tap_step = -summing.upsampling[i];
  }
}

// In elements: whole vectors, unless a pixel is smaller than one.
int64_t PixelPitch(const Prologue& prologue) {
  const int64_t vector = 16 / SizeOf(prologue.dtype);
  return prologue.channels < vector ? prologue.channels : RoundUp(prologue.channels, vector);
}

}  // namespace

double StepMicroseconds(int64_t bytes, const DeviceDescription& device) {
  constexpr double kCpuBytesPerMicrosecond = 1e4;
  constexpr double kStartMicroseconds = 3;
  const double rate = device.has_cuda() ? 850 * device.cuda().memory_gigabytes_per_second()
                                        : kCpuBytesPerMicrosecond;
  return bytes == 0 ? 0 : kStartMicroseconds + static_cast<double>(bytes) / rate;
}

bool CanUpsampleInPhases(const SteppedShape& shape, bool direct_sum) {
  constexpr int64_t kMostPhases = 16;
  const Prologue& prologue = shape.steps.prologue;
  // Summed weights can turn the NaN of opposite infinities into one infinity, which these hide.
  const Activation activation = shape.conv.fusion.activation;
  const bool hides = activation == Activation::kRelu || activation == Activation::kClamp ||
                     !IsFloat(shape.conv.result_dtype);
  if (direct_sum || hides || prologue.own_channels < prologue.channels) return false;
  // Sums of 16-bit weights are rounded. Among few, those errors do not average out.
  constexpr int64_t kFewestRoundedWeights = 256;
  const ConvShape& conv = shape.conv;
  const int64_t weights =
      conv.groups * conv.out_channels * conv.in_channels * Volume(Lower(conv).Kernel());
  if (conv.dtype != DType::kFp32 && weights < kFewestRoundedWeights) return false;
  int64_t phases = 1;
  for (int i = 0; i < kAxes; ++i) {
    const AxisShape& axis = shape.conv.axes[i];
    const PrologueAxis& step = prologue.axes[i];
    if (axis.stride > 1 || step.cached > 0 || axis.padding > axis.dilation * (axis.kernel - 1))
      return false;
    if (SuitsPhases(step, axis)) phases = std::min(phases * step.upsampling, kMostPhases + 1);
  }
  return phases > 1 && phases <= kMostPhases;
}

Staging::Staging(const SteppedShape& shape, bool in_phases, int64_t mebibytes)
    : conv(Lower(shape.conv)),
      prologue(shape.steps.prologue),
      summing{conv.dtype,       conv.groups * conv.out_channels,
              conv.in_channels, conv.Kernel(),
              {1, 1, 1},        shape.conv.weight},
      measurement{conv.result_dtype, shape.steps.statistics ? conv.batch : 0,
                  conv.groups * conv.out_channels, conv.OutSize(), conv.result} {
  bool copies = prologue.normalization.active() || prologue.own_channels < prologue.channels;
  for (int i = 0; i < kAxes; ++i) {
    PrologueAxis& step = prologue.axes[i];
    if (in_phases && SuitsPhases(step, shape.conv.axes[i])) {
      summing.upsampling[i] = step.upsampling;
      origin[i] = ExtendBeforeUpsampling(step, conv.axes[i]);
    } else {
      origin[i] = Extend(step, conv.axes[i]);
    }
    copies |= step.upsampling > 1 || conv.axes[i].in_size != step.size;
  }
  if (in_phases) {
    Transpose(summing, conv);
    weight_bytes = RoundUp(summing.Rows() * conv.in_channels * SizeOf(conv.dtype), kAlignment);
  }
  conv.source = prologue.input;
  window = conv;
  if (!copies) return;
  const int64_t pitch = PixelPitch(prologue);
  window.batch = std::max<int64_t>(conv.batch, 1);
  window = LargestWindow(window, pitch * SizeOf(conv.dtype), mebibytes * kMebibyte);
  const Extent size = window.InSize();
  conv.source = {Volume(size) * pitch, 1, {size[1] * size[2] * pitch, size[2] * pitch, pitch}, 16};
  source_bytes = RoundUp(
      std::max<int64_t>(window.batch, 1) * conv.source.outer * SizeOf(conv.dtype), kAlignment);
}

// A GPU needs large windows to keep busy.
int64_t Staging::UsualMebibytes(const DeviceDescription& device, int64_t workspace_limit) {
  return std::clamp<int64_t>(workspace_limit / 2 / kMebibyte, 1, device.has_cuda() ? 128 : 16);
}

double Staging::Microseconds(const DeviceDescription& device) const {
  const auto step = [&](int64_t bytes) { return StepMicroseconds(bytes, device); };
  double windows = 1;
  for (const int64_t count : CountWindows(conv, window)) windows *= static_cast<double>(count);
  return windows * step(2 * source_bytes) + step(2 * weight_bytes) +
         step(measurement.samples * measurement.channels * Volume(measurement.size) *
              SizeOf(measurement.dtype));
}

int64_t Staging::WorkspaceBytes(int64_t of_kernel) const {
  return std::max(KernelOffset() + of_kernel,
                  measurement.samples > 0 ? measurement.WorkspaceBytes() : 0);
}

}  // namespace haloconv
