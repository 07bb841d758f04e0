#include "ops/conv/cuda/steps.h"

#include <algorithm>
#include <bit>
#include <cstddef>

#include "ops/conv/cuda/step_params.h"
#include "platform/status.h"
#include "tiling/cuda/weights.h"

namespace haloconv::cuda {
namespace {

PrologueParams ParamsOf(const PrologueBox& box) {
  using Narrow = Divider<uint32_t>;
  const Prologue& prologue = box.prologue;
  const Normalization& norm = prologue.normalization;
  const auto has_vectors = [&](const void* data, const Layout& layout, int channels) {
    return data == nullptr || HasChannelVectors(layout, channels, prologue.dtype);
  };
  const auto has_floats = [&](const OptionalTensor& numbers) {
    return !numbers || HasChannelVectors(numbers.layout, prologue.channels, DType::kFp32);
  };
  const int64_t vector = VectorElements(prologue.dtype);
  const int width = Int(EvenPart(CeilDiv(prologue.channels, vector), kMostPrologueWidth));
  // An odd pitch spreads neighbouring pixels over the banks.
  const int pitch = width | 1;
  const int tile_log2 =
      std::min(std::bit_width<uint32_t>(kPrologueTileVectors / pitch) - 1, kStepThreadsLog2);
  const bool input_vectors =
      has_vectors(box.pointers.input, prologue.input, prologue.own_channels) &&
      has_vectors(box.pointers.joined, prologue.joined, prologue.channels);
  return {
      .box = box,
      .activation = {.activation = norm.activation, .slope = norm.slope},
      .pixels = static_cast<uint32_t>(Volume(box.size)),
      .sizes = {Narrow(box.size[0]), Narrow(box.size[1]), Narrow(box.size[2])},
      .tiles = Narrow(CeilDiv(Volume(box.size), 1 << tile_log2)),
      .tile_log2 = tile_log2,
      .width = Narrow(width),
      .pitch = pitch,
      .rows = kStepThreads / width,
      .input_vectors = input_vectors,
      .cache_vectors = box.pointers.cache == nullptr
                           ? input_vectors
                           : HasChannelVectors(prologue.cache, prologue.channels, prologue.dtype),
      .number_vectors =
          prologue.channels % vector == 0 && has_floats(norm.scales) && has_floats(norm.shifts),
      .target_vectors = !box.widens && has_vectors(box.target, box.layout, prologue.channels)};
}

// The first half of its outermost dimension that is longer than 1. The box becomes the second.
PrologueBox TakeHalf(PrologueBox& box) {
  PrologueBox first = box;
  const auto cut = [&](int64_t& first_size, int64_t& size, int64_t& origin, int64_t stride) {
    first_size = size / 2;
    size -= first_size;
    origin += first_size;
    box.target =
        static_cast<std::byte*>(box.target) + first_size * stride * SizeOf(box.TargetDType());
    return first;
  };
  if (box.samples > 1) return cut(first.samples, box.samples, box.first_sample, box.layout.outer);
  const int i = box.size[0] > 1 ? 0 : box.size[1] > 1 ? 1 : 2;
  return cut(first.size[i], box.size[i], box.origin[i], box.layout.space[i]);
}

}  // namespace

absl::StatusOr<SharedStepDevice> CudaSteps::Open(const DeviceDescription& device) {
  HALOCONV_ASSIGN_OR_RETURN(const Gpu gpu, Gpu::Open(device));
  for (const DType dtype : {DType::kFp32, DType::kFp16, DType::kBf16}) {
    for (const void* kernel :
         {PrologueKernel(dtype), WeightSummingKernel(dtype), PartMomentsKernel(dtype, false),
          PartMomentsKernel(dtype, true), MergeMomentsKernel(dtype)})
      HALOCONV_RETURN_IF_ERROR(gpu.Load(kernel));
  }
  return std::make_shared<const CudaSteps>(gpu);
}

// NOLINTNEXTLINE(misc-no-recursion): it halves a box of at most 2^48 pixels.
absl::Status CudaSteps::Write(const PrologueBox& box, const HaloconvCall& host) const {
  const int64_t pixels = box.samples * Volume(box.size);
  if (pixels == 0) return absl::OkStatus();
  if (pixels > 1 << 30) {
    PrologueBox rest = box;
    HALOCONV_RETURN_IF_ERROR(Write(TakeHalf(rest), host));
    return Write(rest, host);
  }
  const PrologueParams params = ParamsOf(box);
  return gpu_.Run({PrologueKernel(box.prologue.dtype), box.samples * params.tiles.divisor(),
                   kStepThreads, &params},
                  host.stream);
}

absl::Status CudaSteps::Sum(const WeightSumming& summing, const HaloconvCall& host) const {
  return gpu_.Run({WeightSummingKernel(summing.dtype), CeilDiv(32 * summing.Rows(), kStepThreads),
                   kStepThreads, &summing},
                  host.stream);
}

absl::Status CudaSteps::MeasureAtOnce(const Measurement& m, const HaloconvCall& host) const {
  using Wide = Divider<uint64_t>;
  const Layout& layout = m.layout;
  const bool vectors = HasChannelVectors(layout, m.channels, m.dtype);
  const bool lanes_first = std::abs(layout.channel) <= std::abs(layout.space[2]);
  const int64_t units = vectors ? m.channels / VectorElements(m.dtype) : m.channels;
  const int lanes = Int(EvenPart(units, lanes_first ? 32 : 8));
  const StatisticsParams params{
      .measurement = m,
      .parts = m.Parts(),
      .part_pixels = m.PartPixels(),
      .flat = (m.size[1] == 1 || layout.space[1] == m.size[2] * layout.space[2]) &&
              (m.size[0] == 1 || layout.space[0] == m.size[1] * m.size[2] * layout.space[2]),
      .sizes = {Wide(m.size[0]), Wide(m.size[1]), Wide(m.size[2])},
      .lanes = lanes,
      .rows = kStepThreads / lanes,
      .lanes_first = lanes_first,
      .channel_tiles = CeilDiv(units, lanes)};
  HALOCONV_RETURN_IF_ERROR(
      gpu_.Run({PartMomentsKernel(m.dtype, vectors),
                m.samples * params.parts * params.channel_tiles, kStepThreads, &params},
               host.stream));
  return gpu_.Run({MergeMomentsKernel(m.dtype), CeilDiv(32 * m.samples * m.channels, kStepThreads),
                   kStepThreads, &params},
                  host.stream);
}

}  // namespace haloconv::cuda
