// A device kind with private memory, and a conv3d on it that only its tiling drives: staged tiles
// are copied into a small on-chip buffer, and register tiles are summed from there.
#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <vector>

#include "ops/conv/tiled_kernel.h"
#include "ops/host_device.h"
#include "platform/dims.h"
#include "platform/element.h"
#include "tiling/slabs.h"

namespace haloconv {
namespace {

constexpr int64_t kOnChipValues = 4096;
constexpr int64_t kRegisters = 64;

// Device addresses fault when the host touches them. The bytes lie a fixed distance further on.
constexpr int64_t kMemoryBytes = int64_t{1} << 32;

void* Behind(const void* address) {
  return const_cast<std::byte*>(static_cast<const std::byte*>(address)) + kMemoryBytes;
}

struct SimulatedDevices : plugin::HostDevice {
  static constexpr const char* kName = "sim";
  static constexpr DLDeviceType kDlpackType = kDLExtDev;

  static DeviceList List() {
    DeviceList list;
    DeviceDescription& device = *list.add_devices();
    device.set_kind(kName);
    device.set_name("simulated accelerator");
    return list;
  }

  static absl::StatusOr<void*> Allocate(int /*index*/, int64_t bytes) {
    if (bytes > kMemoryBytes) return absl::ResourceExhaustedError("out of simulated memory");
    void* memory = mmap(nullptr, 2 * kMemoryBytes, PROT_NONE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED || mprotect(Behind(memory), bytes, PROT_READ | PROT_WRITE) != 0) {
      return absl::ResourceExhaustedError("out of address space");
    }
    return memory;
  }

  static void Release(int /*index*/, void* memory) { munmap(memory, 2 * kMemoryBytes); }

  static absl::Status CopyToDevice(int index, void* to, const void* from, int64_t bytes) {
    return HostDevice::CopyToDevice(index, Behind(to), from, bytes);
  }

  static absl::Status CopyToHost(int index, void* to, const void* from, int64_t bytes) {
    return HostDevice::CopyToHost(index, to, Behind(from), bytes);
  }
};

constexpr TilingField kFields[] = {
    {"registers.rows"}, {"registers.columns"}, {"staged.channels"}, {"staged.taps"}};

int64_t StagedValues(const LoweredConv& conv, const Tiling& tiling) {
  const Extent box = Slabs(conv, tiling.staged.taps).BoxFor({1, 1, tiling.registers.rows});
  int64_t values = tiling.staged.channels;
  for (int64_t side : box) values = std::min(values * side, kOnChipValues + 1);
  return values;
}

absl::Status Validate(const LoweredConv& conv, const DeviceDescription& /*device*/,
                      const Tiling& tiling) {
  if (tiling.registers.rows * tiling.registers.columns > kRegisters) {
    return Invalid("the register tile must have at most ", kRegisters, " sums");
  }
  if (StagedValues(conv, tiling) > kOnChipValues) {
    return Invalid("the staged tile must have at most ", kOnChipValues, " values");
  }
  return absl::OkStatus();
}

const Tiler kSimulatedTiler = {
    .fields = kFields,
    .supports =
        [](const LoweredConv& conv, const DeviceDescription&) {
          return conv.pass == Pass::kWeightGradient
                     ? Decline("it does not compute weight gradients")
                     : absl::OkStatus();
        },
    .enumerate =
        [](const TilerQuery& query) {
          std::vector<Candidate> candidates;
          for (const Tiling& tiling :
               {Tiling{.registers = {8, 8}, .staged = {16, Slabs::AllTaps(query.conv)}},
                Tiling{.registers = {3, 16}, .staged = {5, {1, 1, 2}}},
                Tiling{.registers = {16, 4}, .staged = {64, {1, 1, 1}}}}) {
            if (!Validate(query.conv, query.device, tiling).ok()) continue;
            const auto reuse =
                static_cast<double>(tiling.registers.columns * Volume(tiling.staged.taps));
            candidates.emplace_back(tiling, MultiplyAdds(query.conv) * (1 + 4 / reuse) / 1e3);
          }
          return candidates;
        },
    .validate = Validate,
    .footprint = [](const LoweredConv&, const Tiling&) { return Footprint(); },
};

// Part of one output row, for some output channels.
class RegisterTile {
 public:
  RegisterTile(const LoweredCall& call, const Tiling& tiling, const Phase& phase, const Dims& index)
      : call_(call),
        conv_(call.conv),
        tiling_(tiling),
        phase_(phase),
        slabs_(conv_, tiling.staged.taps),
        box_(slabs_.BoxFor({1, 1, tiling.registers.rows})),
        sample_(index[0]),
        group_(index[1]),
        origin_{index[2], index[3], index[4] * tiling.registers.rows},
        first_column_(index[5] * tiling.registers.columns),
        tile_{std::min(tiling.registers.rows, phase[2].outputs - origin_[2]),
              std::min(tiling.registers.columns, conv_.out_channels - first_column_)} {}

  void Run() {
    for (int64_t first = 0; first < conv_.in_channels; first += tiling_.staged.channels) {
      const int64_t channels = std::min(tiling_.staged.channels, conv_.in_channels - first);
      slabs_.ForEach(phase_, [&](const Slab& slab) {
        Stage(slab, first, channels);
        Multiply(slab, first, channels);
      });
    }
    Store();
  }

 private:
  double Load(const void* data, int64_t offset) const {
    return LoadElement(conv_.dtype, Behind(data), offset);
  }

  void Stage(const Slab& slab, int64_t first_channel, int64_t channels) {
    double* next = staged_;
    ForEachIndex({box_[0], box_[1], box_[2], channels}, [&](const Dims& at) {
      int64_t offset = sample_ * conv_.source.outer +
                       (group_ * conv_.in_channels + first_channel + at[3]) * conv_.source.channel;
      bool inside = true;
      for (int i = 0; i < kAxes; ++i) {
        const int64_t position = (origin_[i] + at[i]) * conv_.axes[i].in_stride + slab.in_offset[i];
        inside &= position >= 0 && position < conv_.axes[i].in_size;
        offset += position * conv_.source.space[i];
      }
      *next++ = inside ? Load(call_.source, offset) : 0;
    });
  }

  void Multiply(const Slab& slab, int64_t first_channel, int64_t channels) {
    const WeightMap& map = conv_.weights;
    ForEachIndex(
        {slab.taps[0], slab.taps[1], slab.taps[2], channels, tile_[1]}, [&](const Dims& at) {
          int64_t weight = group_ * map.group + (first_column_ + at[4]) * map.out_channel +
                           (first_channel + at[3]) * map.in_channel;
          int64_t pixel = 0;
          for (int i = 0; i < kAxes; ++i) {
            weight += (slab.first_tap[i] + at[i] * slabs_.FilterStep(i)) * map.tap[i];
            pixel = pixel * box_[i] + at[i] * slabs_.pitch()[i];
          }
          const double factor = Load(call_.weights, weight);
          for (int64_t row = 0; row < tile_[0]; ++row) {
            sums_[row * tile_[1] + at[4]] += factor * staged_[(pixel + row) * channels + at[3]];
          }
        });
  }

  void Store() const {
    ForEachIndex(tile_, [&](const Dims& at) {
      const int64_t channel = group_ * conv_.out_channels + first_column_ + at[1];
      int64_t offset = sample_ * conv_.result.outer + channel * conv_.result.channel;
      for (int i = 0; i < kAxes; ++i) {
        offset += (phase_[i].out_offset +
                   (origin_[i] + (i == 2 ? at[0] : 0)) * conv_.axes[i].out_stride) *
                  conv_.result.space[i];
      }
      const double bias = conv_.has_bias ? Load(call_.bias, channel * conv_.bias_stride) : 0;
      StoreElement(conv_.dtype, Behind(call_.result), offset,
                   sums_[at[0] * tile_[1] + at[1]] + bias);
    });
  }

  const LoweredCall& call_;
  const LoweredConv& conv_;
  const Tiling& tiling_;
  const Phase& phase_;
  const Slabs slabs_;
  const Extent box_;
  const int64_t sample_;
  const int64_t group_;
  const Extent origin_;
  const int64_t first_column_;
  const Dims tile_;
  double staged_[kOnChipValues];
  double sums_[kRegisters] = {};
};

struct SimulatedConv {
  static constexpr const char* kName = "sim_conv3d";
  static constexpr const char* kDeviceKind = "sim";
  static constexpr const Tiler& kTiler = kSimulatedTiler;

  static absl::StatusOr<SimulatedConv> Create(const LoweredConv& /*conv*/,
                                              const DeviceDescription& /*device*/,
                                              const Tiling& tiling) {
    return SimulatedConv{tiling};
  }

  absl::Status Run(const LoweredCall& call, const HaloconvCall& /*host*/) const {
    const LoweredConv& conv = call.conv;
    for (int64_t index = 0; index < conv.Phases(); ++index) {
      const Phase phase = conv.PhaseAt(index);
      ForEachIndex({conv.batch, conv.groups, phase[0].outputs, phase[1].outputs,
                    CeilDiv(phase[2].outputs, tiling.registers.rows),
                    CeilDiv(conv.out_channels, tiling.registers.columns)},
                   [&](const Dims& tile) { RegisterTile(call, tiling, phase, tile).Run(); });
    }
    return absl::OkStatus();
  }

  Tiling tiling;
};

}  // namespace
}  // namespace haloconv

const HaloconvPlugin* HaloconvGetPlugin() {
  return haloconv::plugin::Make<haloconv::SimulatedDevices,
                                haloconv::TiledKernel<haloconv::SimulatedConv>>("simulated");
}
