// Runs one layer on 1,000 image sizes, as a server would: the weights are packed once, and one
// arena is every call's workspace.
//
// usage: many_shapes [cpu|cuda]
#include <bit>
#include <cstdint>
#include <vector>

#include "absl/strings/str_format.h"
#include "haloconv.h"

namespace {

using haloconv::Buffer;
using haloconv::Dims;
using haloconv::DType;
using haloconv::TensorView;

constexpr int64_t kChannels = 32;
constexpr int64_t kMostHeight = 25;
constexpr int64_t kMostWidth = 40;
constexpr int64_t kMostElements = kMostHeight * kMostWidth * kChannels;

// bf16 is the top half of an fp32, and holds this example's values exactly.
uint16_t ToBf16(int64_t value) {
  return static_cast<uint16_t>(std::bit_cast<uint32_t>(static_cast<float>(value)) >> 16);
}

absl::StatusOr<Buffer> Ones(const haloconv::Device& device, int64_t count) {
  const std::vector<uint16_t> ones(count, ToBf16(1));
  HALOCONV_ASSIGN_OR_RETURN(Buffer buffer, device.Allocate(2 * count));
  HALOCONV_RETURN_IF_ERROR(device.CopyToDevice(buffer.get(), ones.data(), 2 * count));
  return buffer;
}

// With all ones, each output counts the inputs under the filter.
absl::Status CheckResult(const haloconv::Device& device, const TensorView& y) {
  std::vector<uint16_t> values(y.shape.Product());
  HALOCONV_RETURN_IF_ERROR(device.Synchronize());
  HALOCONV_RETURN_IF_ERROR(device.CopyToHost(values.data(), y.data, 2 * std::ssize(values)));
  bool right = true;
  haloconv::ForEachIndex(y.shape, [&](const Dims& at) {
    const auto taps = [&](int axis) {
      return 1 + int{at[axis] > 0} + int{at[axis] + 1 < y.shape[axis]};
    };
    right &= values[at.Dot(y.strides)] == ToBf16(kChannels * taps(2) * taps(3));
  });
  return right ? absl::OkStatus() : absl::InternalError(absl::StrCat("wrong result for ", y.shape));
}

absl::Status Serve(const char* device_name) {
  HALOCONV_ASSIGN_OR_RETURN(const auto device,
                            haloconv::Registry::Default().FindDevice(device_name));
  HALOCONV_ASSIGN_OR_RETURN(const Buffer input, Ones(device, kMostElements));
  HALOCONV_ASSIGN_OR_RETURN(const Buffer weights, Ones(device, kChannels * kChannels * 9));
  HALOCONV_ASSIGN_OR_RETURN(const Buffer output, device.Allocate(2 * kMostElements));
  HALOCONV_ASSIGN_OR_RETURN(const Buffer arena, device.Allocate(haloconv::kDefaultWorkspaceLimit));
  const auto view = [&](const Buffer& buffer, const Dims& shape) {
    return TensorView::ChannelsLast(buffer.get(), DType::kBf16, shape, device.dlpack());
  };
  const TensorView w = view(weights, {kChannels, kChannels, 3, 3});

  haloconv::PlanCache cache;
  haloconv::PlanOptions options{.prepacked = true};
  haloconv::PackedWeights packed;
  int shapes = 0;
  for (int64_t height = kMostHeight; height > 0; --height) {
    for (int64_t width = kMostWidth; width > 0; --width, ++shapes) {
      const TensorView x = view(input, {1, kChannels, height, width});
      const TensorView y = view(output, x.shape);
      HALOCONV_ASSIGN_OR_RETURN(const auto problem,
                                haloconv::MakeConvProblem(x, w, nullptr, {.padding = {1}}));
      HALOCONV_ASSIGN_OR_RETURN(const auto op,
                                cache.Get("conv2d", problem, device.description(), options));
      if (shapes == 0) {
        HALOCONV_ASSIGN_OR_RETURN(packed, op.Pack({w}));
        options.packing = packed.packing;
        absl::PrintF("%s on %s\n", op.plan().kernel(), device.description().name());
      }
      HALOCONV_RETURN_IF_ERROR(op.Run(
          {x, w, y},
          {.workspace = {arena.get(), haloconv::kDefaultWorkspaceLimit}, .packed = &packed}));
      HALOCONV_RETURN_IF_ERROR(CheckResult(device, y));
    }
  }
  absl::PrintF("%d shapes were right, with one packing of the weights and one arena\n", shapes);
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  const absl::Status status = Serve(argc > 1 ? argv[1] : "cpu");
  if (!status.ok()) absl::FPrintF(stderr, "%s\n", status.message());
  return status.ok() ? 0 : 1;
}
