#include "ops/conv/cuda/gradient/halo_gradient_tables.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <tuple>
#include <vector>

#include "ops/conv/cuda/gpu.h"
#include "ops/conv/cuda/matrix_layout.h"
#include "platform/dims.h"

namespace haloconv::cuda::gradient {
namespace {

using Narrow = Divider<uint32_t>;

int Log2(int64_t power) { return std::countr_zero(static_cast<uint64_t>(power)); }

// The low word of a descriptor whose blocks of channels are `block_bytes` apart. That may be any
// number of pixels, as may the distance between the two runs of a step: see MatrixLayout.
uint32_t LowWord(int64_t start_bytes, int64_t block_bytes) {
  return Int(start_bytes / 16) | LeadingOffset(block_bytes);
}

// In bytes.
Sides BoxStrides(const Sides& box, int64_t channels, const BoxOrder& order, bool planar) {
  Sides strides;
  int64_t stride = 2 * channels;
  for (int side : order) {
    strides[side] = stride;
    stride *= box[side];
  }
  if (planar) strides[order[0]] = 2;
  return strides;
}

class TableMaker {
 public:
  TableMaker(const Blueprint& plan, const Tiling& tiling)
      : plan_(plan),
        tiling_(tiling),
        conv_(plan.conv),
        item_(plan.item),
        stage_(plan.stage),
        tile_(TileOf(tiling)),
        order_(OrderSides(tile_)),
        source_strides_(
            BoxStrides(stage_.source_box, item_.source_channels, order_, item_.planar())),
        result_strides_(
            BoxStrides(stage_.result_box, item_.result_channels, order_, item_.planar())),
        column_step_(item_.side_by_side ? item_.group_out : item_.column_channels) {}

  Params Make(int64_t shared_bytes) {
    SetItems();
    SetSides();
    SetStage(SharedMemory(item_, shared_bytes));
    ListBoxes();
    ListProducts();
    ListSteps();
    return p_;
  }

 private:
  struct RowBlock {
    // Blocks of one line may share a product.
    int64_t line;
    int64_t offset;
    int number;

    auto operator<=>(const RowBlock&) const = default;
  };

  void SetItems() {
    p_.shares = plan_.schedule.shares();
    p_.whole_items = plan_.schedule.whole_items;
    p_.split_items = Narrow(plan_.schedule.split_items);
    p_.splits = plan_.schedule.splits;
    p_.row_items = Narrow(item_.row_items());
    p_.in_parts = Narrow(item_.in_parts);
    p_.out_parts = Narrow(item_.out_parts);
    for (int i = 0; i < kAxes; ++i) {
      p_.axes[i] = {Narrow(item_.tap_parts[i]), Narrow(tiling_.staged.taps[i]),
                    Narrow(item_.folds[i]), Int(item_.row_taps[i]), Int(conv_.axes[i].kernel)};
    }
    p_.in_channels = Int(conv_.in_channels);
    p_.out_channels = Narrow(conv_.out_channels);
    p_.all_out_channels = Int(conv_.groups * conv_.out_channels);
    p_.part_in_channels = Int(item_.chunks * item_.source_channels);
    p_.part_out_channels = Int(tiling_.work.channels);
    p_.group_in_channels = Int(item_.item_groups() * item_.group_in);
    p_.group_out_channels = Int(item_.item_groups() * item_.group_out);
    p_.merged = item_.merged > 1;
    p_.side_by_side = item_.side_by_side;
    p_.column_channels = Narrow(item_.column_channels);
    p_.column_step = Int(column_step_);
    p_.stored_run = p_.merged ? Int(std::gcd(conv_.out_channels, kMaxStoredRun)) : kMaxStoredRun;
    p_.has_bias = conv_.has_bias;
  }

  void SetSides() {
    int64_t pixels = 1;
    p_.halo_period = Narrow(1);
    for (int s = 0; s < kSides; ++s) {
      const int side = order_[s];
      BoxSide& to = p_.sides[s];
      to = {.tile = Int(tile_[side]),
            .in_stride = 1,
            .result_box = Narrow(stage_.result_box[side]),
            .result_halo = Int(item_.result_halo[side])};
      if (to.result_halo > 0) {
        p_.halo_side = s;
        p_.halo_pixels = pixels * to.result_halo;
        p_.halo_period = Narrow(pixels * stage_.result_box[side]);
      }
      pixels *= stage_.result_box[side];
      if (side == kBatchSide) continue;
      to.in_stride = Int(conv_.axes[side].in_stride);
      to.tap_distance[side] = Int(conv_.axes[side].tap_distance);
    }
  }

  void SetStage(const SharedMemory& memory) {
    p_.stages = Int(tiling_.stages.input);
    p_.stage_bytes = Int(stage_.bytes);
    p_.pieces = item_.pieces;
    p_.plane_bytes = Int(stage_.plane_bytes);
    p_.source_boxes = Int(item_.source_boxes());
    p_.source_box_bytes = Int(stage_.source_box_bytes);
    p_.source_box_vectors = Int(Pixels(stage_.source_box) * item_.source_channels / 8);
    p_.source_channels_log2 = Log2(item_.source_channels);
    p_.result_offset = Int(stage_.result_offset);
    p_.result_boxes = Int(item_.result_boxes());
    p_.result_box_bytes = Int(stage_.result_box_bytes);
    const int64_t result_row = item_.planar() ? kPlanarWidth : item_.result_channels;
    p_.result_box_rows = Int(Pixels(stage_.result_box) * item_.result_channels / result_row);
    p_.result_vectors_log2 = Log2(result_row / 8);
    p_.loaded_bytes = 16 * Int(item_.box_loads()) *
                      (p_.source_boxes * p_.source_box_vectors +
                       (p_.result_boxes * p_.result_box_rows << p_.result_vectors_log2));
    p_.bias_vectors = Int(item_.bias_vectors());
    p_.bias_lanes = Narrow(kSpareThreads / p_.bias_vectors);
    p_.bias_step_bytes = 2 * item_.result_channels * p_.bias_lanes.divisor();
    p_.bias_step_phase = p_.bias_lanes.divisor() % p_.halo_period.divisor();
    p_.result_swizzle = 2 * item_.result_channels - 16;
    p_.clear_stages = Int(memory.sums_offset / stage_.bytes);
    p_.sums_offset = Int(memory.sums_offset);
    p_.bias_offset = Int(memory.bias_offset);
    p_.barriers_offset = Int(memory.barriers_offset);
  }

  // The source's boxes are numbered [group][chunk][phase].
  void ListBoxes() {
    SourceBox* box = p_.source_box;
    const Extent& phases = item_.phases;
    ForEachIndex({phases[0], phases[1], phases[2]}, [&](const Dims& phase) {
      for (int s = 0; s < kSides; ++s) {
        if (const int side = order_[s]; side != kBatchSide)
          box->at[s] = Int(phase[side] * conv_.axes[side].tap_distance);
      }
      ++box;
    });
    for (int index = 0; index < p_.source_boxes; ++index) {
      const int64_t chunk = index / Volume(phases);
      p_.source_box[index] = p_.source_box[index % Volume(phases)];
      p_.source_box[index].channel =
          Int(chunk / item_.chunks * item_.group_in + chunk % item_.chunks * item_.source_channels);
    }
    for (int index = 0; index < p_.result_boxes; ++index) {
      const int64_t channel = index * item_.result_channels;
      p_.result_box_channel[index] =
          Int(channel / item_.column_channels * column_step_ + channel % item_.column_channels);
    }
  }

  // Of one group, by line and then by address.
  std::vector<RowBlock> ListRowBlocks() const {
    std::vector<RowBlock> blocks;
    const Extent& taps = item_.row_taps;
    ForEachIndex({item_.chunks, taps[0], taps[1], taps[2]}, [&](const Dims& index) {
      int64_t box = index[0];
      RowBlock block{.line = item_.line_axis == kNoAxis ? 0 : index[0],
                     .number = Int(std::ssize(blocks))};
      for (int i = 0; i < kAxes; ++i) {
        const int64_t tap = index[1 + i];
        const int64_t phase = tap % item_.phases[i];
        box = box * item_.phases[i] + phase;
        block.offset += tap / item_.phases[i] * item_.pitch[i] * source_strides_[i];
        block.line = block.line * taps[i] + (i == item_.line_axis ? phase : tap);
      }
      block.offset += box * stage_.source_box_bytes;
      if (item_.source_channels > 16) block.line = 0;
      blocks.push_back(block);
    });
    std::ranges::sort(blocks);
    return blocks;
  }

  void ListProducts() {
    const std::vector<RowBlock> blocks = ListRowBlocks();
    const int folded = tiling_.registers.folded_axis;
    const int64_t column_block_bytes =
        folded == kNoAxis ? stage_.result_box_bytes
                          : conv_.axes[folded].tap_distance * result_strides_[folded];
    const int64_t group_bytes = item_.side_by_side ? stage_.result_offset / item_.column_tiles : 0;
    const int64_t column_bytes = (stage_.plane_bytes - stage_.result_offset) / item_.column_tiles;
    p_.products = Int(item_.products());
    p_.row_tiles = Int(item_.row_tiles);
    auto next = blocks.begin();
    for (int tile = 0; tile < p_.row_tiles; ++tile) {
      const auto first = next;
      int64_t rows = 0;
      for (; rows < kProductRows && next != blocks.end() && next->line == first->line; ++next) {
        p_.block_row[next->number] = (tile * kProductRows + rows) / 16;
        rows += item_.source_channels;
      }
      const int64_t spacing = next - first > 1 ? first[1].offset - first->offset : 0;
      for (int column = 0; column < item_.column_tiles; ++column) {
        p_.product[column * p_.row_tiles + tile] = {
            LowWord(column * group_bytes + first->offset, spacing),
            LowWord(stage_.result_offset + column * column_bytes, column_block_bytes)};
        p_.product_rows[column * p_.row_tiles + tile] = rows;
      }
    }
  }

  // A step pairs neighbouring runs along the first side that has an even number of them.
  void ListSteps() {
    Sides counts = tile_;
    Sides spacing = {1, 1, 1, 1};
    counts[order_[0]] /= kRunPixels;
    spacing[order_[0]] = kRunPixels;
    const int paired =
        *std::ranges::find_if(order_, [&](int side) { return counts[side] % 2 == 0; });
    p_.source_layout =
        MatrixLayout(2 * item_.source_channels, spacing[paired] * source_strides_[paired]);
    p_.result_layout =
        MatrixLayout(2 * item_.result_channels, spacing[paired] * result_strides_[paired]);
    if (item_.planar()) {
      p_.source_layout = p_.result_layout = MatrixLayout(2 * kPlanarWidth, 8 * 2 * kPlanarWidth);
    }
    counts[paired] /= 2;
    spacing[paired] *= 2;
    ForEachIndex(Dims(counts), [&](const Dims& index) {
      Operands& step = p_.step[p_.steps++];
      for (int side = 0; side < kSides; ++side) {
        step.source += LowWord(index[side] * spacing[side] * source_strides_[side], 0);
        step.result += LowWord(index[side] * spacing[side] * result_strides_[side], 0);
      }
    });
  }

  const Blueprint& plan_;
  const Tiling& tiling_;
  const LoweredConv& conv_;
  const ItemShape& item_;
  const Stage& stage_;
  const Sides tile_;
  const BoxOrder order_;
  const Sides source_strides_;
  const Sides result_strides_;
  const int64_t column_step_;
  Params p_ = {};
};

}  // namespace

BoxOrder OrderSides(const Sides& tile) {
  BoxOrder order = kInnermostFirst;
  auto* run = std::ranges::find(order, RunSide(tile));
  std::rotate(order.begin(), run, run + 1);
  return order;
}

Params ConstantParams(const Blueprint& plan, const Tiling& tiling, int64_t shared_bytes) {
  return TableMaker(plan, tiling).Make(shared_bytes);
}

}  // namespace haloconv::cuda::gradient
