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
  const Layout sums = summing.SumsLayout();
  conv.weights = {conv.out_channels * sums.outer, sums.outer, 1, sums.space, sums.alignment};
  for (int i = 0; i < kAxes; ++i) {
    LoweredAxis& axis = conv.axes[i];
    axis.padding = axis.Halo() - axis.padding;
    axis.kernel = summing.Taps(i);
    axis.out_stride = summing.upsampling[i];
    axis.tap_step = -summing.upsampling[i];
  }
}

// Rounding a 16-bit operand doubles a result's squared error on average, which the contract has
// room for. Among a few values or results, it need not average out.
bool HasFewValues(const SteppedShape& shape) {
  constexpr int64_t kFewest = 1024;
  const LoweredConv conv = Lower(shape.conv);
  int64_t count = conv.groups * std::min(conv.in_channels, conv.out_channels);
  if (!conv.batch_invariant) count *= conv.batch;
  for (int i = 0; i < kAxes; ++i)
    count *= std::min<int64_t>(shape.steps.prologue.axes[i].size, conv.axes[i].out_size);
  return conv.dtype != DType::kFp32 && count < kFewest;
}

ConvShape InFp32(ConvShape shape, const WeightSumming& summing) {
  shape.dtype = shape.weight_dtype = DType::kFp32;
  shape.weight = summing.SumsLayout();
  // Only the full epilogue converts.
  shape.fusion.active = true;
  return shape;
}

// In elements: whole vectors, unless a pixel is smaller than one.
int64_t PixelPitch(int64_t channels, DType dtype) {
  const int64_t vector = 16 / SizeOf(dtype);
  return channels < vector ? channels : RoundUp(channels, vector);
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
  if (shape.conv.dtype != DType::kFp32 && WeightShape(shape.conv).Product() < kFewestRoundedWeights)
    return false;
  if (HasFewValues(shape)) return false;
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
      summing{.dtype = conv.dtype,
              .out_channels = conv.groups * shape.conv.out_channels,
              .in_channels = shape.conv.in_channels,
              .kernel = conv.Kernel(),
              .upsampling = {1, 1, 1},
              .given = shape.conv.weight,
              .widens = prologue.normalization.active() && HasFewValues(shape)},
      measurement{conv.result_dtype, shape.steps.statistics ? conv.batch : 0,
                  conv.groups * conv.out_channels, conv.OutSize(), conv.result} {
  if (summing.widens) conv = Lower(InFp32(shape.conv, summing));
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
  if (in_phases) Transpose(summing, conv);
  if (in_phases || summing.widens)
    weight_bytes = RoundUp(summing.Rows() * summing.in_channels * SizeOf(conv.dtype), kAlignment);
  conv.source = prologue.input;
  window = conv;
  if (!copies) return;
  const int64_t pitch = PixelPitch(prologue.channels, conv.dtype);
  window.batch = std::max<int64_t>(conv.batch, 1);
  window = LargestWindow(window, pitch * SizeOf(conv.dtype), mebibytes * kMebibyte);
  const Extent size = window.InSize();
  conv.source = {Volume(size) * pitch, 1, {size[1] * size[2] * pitch, size[2] * pitch, pitch}, 16};
  source_bytes = RoundUp(
      std::max<int64_t>(window.batch, 1) * conv.source.outer * SizeOf(conv.dtype), kAlignment);
}

// A GPU needs large windows to keep busy. The kernel keeps half the workspace, or a quarter if it
// has few weights to pack and no result to copy.
int64_t Staging::UsualMebibytes(const ConvShape& conv, const DeviceDescription& device,
                                int64_t workspace_limit) {
  // Summed into phases, then packed with corrections.
  constexpr double kMostWeightBytes = 32;
  const int64_t quarter = workspace_limit / 4;
  if (!device.has_cuda()) return std::clamp<int64_t>(2 * quarter / kMebibyte, 1, 16);
  const LoweredConv lowered = Lower(conv);
  const double weights = static_cast<double>(lowered.groups * lowered.out_channels) *
                         static_cast<double>(lowered.in_channels) *
                         static_cast<double>(Volume(lowered.Kernel()));
  const bool modest =
      lowered.result.channel == 1 && kMostWeightBytes * weights < static_cast<double>(quarter);
  return std::clamp<int64_t>((modest ? 3 : 2) * quarter / kMebibyte, 1, modest ? 192 : 128);
}

void Staging::KeepTilesWhole(const Extent& tile) {
  for (int i = 0; i < kAxes; ++i) {
    int64_t& size = window.axes[i].out_size;
    const int64_t step = tile[i] * conv.axes[i].out_stride;
    if (size < conv.axes[i].out_size && step > 0 && size > step) size -= size % step;
  }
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
