#include "ops/conv/cpu/steps.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "ops/plugin.h"

namespace haloconv::cpu {
namespace {

constexpr int64_t kPixels = 32;
constexpr int64_t kChannels = 128;
using Tile = std::array<float, kPixels * kChannels>;
using ChannelValues = std::array<float, kChannels>;

class BoxWriter {
 public:
  BoxWriter(const InstructionSet& set, const PrologueBox& box)
      : set_(set),
        box_(box),
        prologue_(box.prologue),
        normalization_(prologue_.normalization),
        activation_{.activation = normalization_.activation, .slope = normalization_.slope} {}

  // Up to kPixels of a row, as runs that are evenly spaced in the tensors.
  void WritePixels(int64_t sample, std::array<int, kAxes> at, int count) {
    for (const int end = at[2] + count; at[2] < end; at[2] += run_.pixels) {
      FindRun(sample, at, end - at[2]);
      const bool normalizes = normalization_.active() && !run_.first.cached;
      if (normalizes && normalization_.rms) FindFactors();
      for (int64_t channel = 0; channel < prologue_.channels; channel += kChannels) {
        const int64_t columns = Fetch(channel);
        if (normalizes) Normalize(box_.first_sample + sample, channel, columns);
        const TensorMatrix to{box_.TargetDType(), box_.target, run_.first.target,
                              box_.layout.space[2], box_.layout.channel};
        set_.copies->deliver(tile_.data(), kChannels, to.From(0, channel), run_.pixels, columns);
      }
    }
  }

 private:
  struct Run {
    PrologueBox::Pixel first;
    int pixels = 0;
    int64_t source_step = 0;
    int64_t joined_step = 0;
  };

  void FindRun(int64_t sample, std::array<int, kAxes> at, int most) {
    run_ = {box_.Locate(sample, at), 1};
    const PrologueAxis& axis = prologue_.axes[2];
    const int64_t position = box_.origin[2] + at[2];
    if (axis.upsampling == 1 && position >= 0 && position < axis.size) {
      run_.pixels = static_cast<int>(std::min<int64_t>(most, axis.size - position));
      run_.source_step = (run_.first.cached ? prologue_.cache : prologue_.input).space[2];
      run_.joined_step = prologue_.joined.space[2];
    } else if (position >= 0 && position < axis.Length() && !run_.first.cached) {
      run_.pixels = static_cast<int>(
          std::min<int64_t>(most, axis.upsampling - (position + axis.crop) % axis.upsampling));
      run_.joined_step = prologue_.joined.space[2];
    } else if (axis.mode == PaddingMode::kReplicate && position >= axis.Length()) {
      run_.pixels = most;
    } else if (axis.mode == PaddingMode::kReplicate && position < -axis.cached) {
      run_.pixels = static_cast<int>(std::min<int64_t>(most, -axis.cached - position));
    }
  }

  // Returns how many channels the tile holds.
  int64_t Fetch(int64_t channel) {
    const bool cached = run_.first.cached;
    const int64_t columns = std::min(kChannels, prologue_.channels - channel);
    const int64_t own =
        cached ? columns : std::clamp<int64_t>(prologue_.own_channels - channel, 0, columns);
    const TensorMatrix source{prologue_.dtype, cached ? box_.pointers.cache : box_.pointers.input,
                              run_.first.source, run_.source_step,
                              (cached ? prologue_.cache : prologue_.input).channel};
    const TensorMatrix joined{prologue_.dtype, box_.pointers.joined, run_.first.joined,
                              run_.joined_step, prologue_.joined.channel};
    if (own > 0)
      set_.copies->fetch(source.From(0, channel), tile_.data(), kChannels, run_.pixels, own);
    if (own < columns)
      set_.copies->fetch(joined.From(0, channel + own - prologue_.own_channels), tile_.data() + own,
                         kChannels, run_.pixels, columns - own);
    return columns;
  }

  void FindFactors() {
    std::array<double, kPixels> squares = {};
    for (int64_t channel = 0; channel < prologue_.channels; channel += kChannels) {
      const int64_t columns = Fetch(channel);
      for (int pixel = 0; pixel < run_.pixels; ++pixel) {
        const float* const row = &tile_[pixel * kChannels];
        squares[pixel] += std::transform_reduce(row, row + columns, row, 0.0F);
      }
    }
    for (int pixel = 0; pixel < run_.pixels; ++pixel)
      factors_[pixel] = static_cast<float>(
          1 / std::sqrt(squares[pixel] / prologue_.channels + normalization_.epsilon));
  }

  void Normalize(int64_t sample, int64_t channel, int64_t columns) {
    const auto load = [&](const OptionalTensor& tensor, const void* data, float otherwise,
                          ChannelValues& to) {
      if (!tensor) return to.fill(otherwise);
      const TensorMatrix all{tensor.dtype, data, 0, tensor.layout.outer, tensor.layout.channel};
      set_.copies->fetch(all.From(sample, channel), to.data(), kChannels, 1, columns);
    };
    load(normalization_.scales, box_.pointers.scales, 1, scales_);
    load(normalization_.shifts, box_.pointers.shifts, 0, shifts_);
    for (int pixel = 0; normalization_.rms && pixel < run_.pixels; ++pixel) {
      const float factor = factors_[pixel];
      for (int64_t i = 0; i < columns; ++i) tile_[pixel * kChannels + i] *= factor;
    }
    const TensorMatrix tile{DType::kFp32, tile_.data(), 0, kChannels, 1};
    set_.epilogue({.fusion = activation_,
                   .kind = Sums::kFloats,
                   .sums = tile_.data(),
                   .sums_pitch = kChannels,
                   .scales = scales_.data(),
                   .biases = shifts_.data(),
                   .residual = tile,
                   .results = tile,
                   .rows = run_.pixels,
                   .columns = columns});
  }

  const InstructionSet& set_;
  const PrologueBox& box_;
  const Prologue& prologue_;
  const Normalization& normalization_;
  const Fusion activation_;
  Run run_;
  alignas(64) Tile tile_ = {};
  ChannelValues scales_ = {};
  ChannelValues shifts_ = {};
  std::array<float, kPixels> factors_ = {};
};

// The first pixel of a sample, from `channel` on.
TensorMatrix FirstPixel(const Measurement& m, int64_t sample, int64_t channel) {
  return TensorMatrix{m.dtype, m.data, sample * m.layout.outer, m.layout.space[2], m.layout.channel}
      .From(0, channel);
}

void MeasurePart(const Copies& copies, const Measurement& m, int64_t sample, int64_t part,
                 int64_t channel) {
  const int64_t columns = std::min(kChannels, m.channels - channel);
  alignas(64) Tile tile;
  ChannelValues first;
  std::array<double, kChannels> sums = {};
  std::array<double, kChannels> squares = {};
  copies.fetch(FirstPixel(m, sample, channel), first.data(), kChannels, 1, columns);
  const int64_t end = std::min(Volume(m.size), (part + 1) * m.PartPixels());
  for (int64_t pixel = part * m.PartPixels(); pixel < end;) {
    const int64_t row = pixel / m.size[2];
    const Extent at = {row / m.size[1], row % m.size[1], pixel % m.size[2]};
    const int64_t count = std::min({kPixels, end - pixel, m.size[2] - at[2]});
    TensorMatrix from = FirstPixel(m, sample, channel);
    from.offset += Dot(at, m.layout.space);
    copies.fetch(from, tile.data(), kChannels, count, columns);
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t c = 0; c < columns; ++c) {
        const double distance = double{tile[i * kChannels + c]} - first[c];
        sums[c] += distance;
        squares[c] += distance * distance;
      }
    }
    pixel += count;
  }
  for (int64_t c = 0; c < columns; ++c)
    m.parts[(sample * m.Parts() + part) * m.channels + channel + c] = {sums[c], squares[c]};
}

}  // namespace

absl::StatusOr<const InstructionSet*> FindInstructionSet(const DeviceDescription& device) {
  const DeviceDescription::Cpu& cpu = device.cpu();
  for (const InstructionSet& set : InstructionSets()) {
    if (set.name == cpu.instruction_set() && set.lanes == cpu.lanes() &&
        set.vector_registers == cpu.vector_registers())
      return &set;
  }
  return absl::FailedPreconditionError(
      absl::StrCat("the plan is for ", cpu.instruction_set(), " with ", cpu.lanes(), " lanes and ",
                   cpu.vector_registers(), " registers, which this processor lacks"));
}

absl::StatusOr<SharedStepDevice> CpuSteps::Open(const DeviceDescription& device) {
  HALOCONV_ASSIGN_OR_RETURN(const InstructionSet* set, FindInstructionSet(device));
  return std::make_shared<const CpuSteps>(*set, std::max(device.cpu().threads(), 1));
}

template <class Visit>
void CpuSteps::ForEachRange(const HaloconvCall& host, int64_t count, int64_t elements,
                            Visit visit) const {
  constexpr int64_t kFewestElements = 1 << 14;
  if (count == 0) return;
  const int64_t share =
      threads_ == 1 ? count
                    : std::max(CeilDiv(count, threads_), CeilDiv(kFewestElements, elements));
  plugin::ParallelFor(host, CeilDiv(count, share), [&](int64_t task) {
    visit(task * share, std::min(count, (task + 1) * share));
  });
}

absl::Status CpuSteps::Write(const PrologueBox& box, const HaloconvCall& host) const {
  const Extent& size = box.size;
  const int64_t pieces = CeilDiv(size[2], kPixels);
  ForEachRange(host, box.samples * size[0] * size[1] * pieces,
               std::min(size[2], kPixels) * box.prologue.channels, [&](int64_t first, int64_t end) {
                 BoxWriter writer(set_, box);
                 for (int64_t item = first; item < end; ++item) {
                   const int64_t row = item / pieces;
                   const int64_t column = item % pieces * kPixels;
                   writer.WritePixels(row / size[1] / size[0],
                                      {static_cast<int>(row / size[1] % size[0]),
                                       static_cast<int>(row % size[1]), static_cast<int>(column)},
                                      static_cast<int>(std::min(kPixels, size[2] - column)));
                 }
               });
  return absl::OkStatus();
}

absl::Status CpuSteps::Sum(const WeightSumming& summing, const HaloconvCall& host) const {
  ForEachRange(host, summing.Rows(), summing.in_channels, [&](int64_t first, int64_t end) {
    for (int64_t row = first; row < end; ++row) {
      for (int64_t channel = 0; channel < summing.in_channels; channel += kChannels) {
        const int64_t columns = std::min(kChannels, summing.in_channels - channel);
        ChannelValues sums = {};
        ChannelValues term;
        summing.ForEachTerm(row, [&](int64_t offset) {
          const TensorMatrix from{summing.dtype, summing.weights, offset, 0, summing.given.channel};
          set_.copies->fetch(from.From(0, channel), term.data(), kChannels, 1, columns);
          for (int64_t i = 0; i < columns; ++i) sums[i] += term[i];
        });
        const TensorMatrix to{summing.SumsDType(), summing.sums, 0, summing.in_channels, 1};
        set_.copies->deliver(sums.data(), kChannels, to.From(row, channel), 1, columns);
      }
    }
  });
  return absl::OkStatus();
}

absl::Status CpuSteps::MeasureAtOnce(const Measurement& m, const HaloconvCall& host) const {
  const int64_t tiles = CeilDiv(m.channels, kChannels);
  const int64_t parts = m.Parts();
  ForEachRange(host, m.samples * parts * tiles, m.PartPixels() * std::min(m.channels, kChannels),
               [&](int64_t first, int64_t end) {
                 for (int64_t item = first; item < end; ++item)
                   MeasurePart(*set_.copies, m, item / tiles / parts, item / tiles % parts,
                               item % tiles * kChannels);
               });
  ForEachRange(host, m.samples * m.channels, parts, [&](int64_t first, int64_t end) {
    for (int64_t index = first; index < end; ++index) {
      const int64_t sample = index / m.channels;
      const int64_t channel = index % m.channels;
      Moments total;
      for (int64_t part = 0; part < parts; ++part)
        total += m.parts[(sample * parts + part) * m.channels + channel];
      float value = 0;
      set_.copies->fetch(FirstPixel(m, sample, channel), &value, 1, 1, 1);
      m.Finish(index, value, total);
    }
  });
  return absl::OkStatus();
}

}  // namespace haloconv::cpu
