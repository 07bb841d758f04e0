#include "tiling/tiling_proto.h"

#include <algorithm>

#include "platform/status.h"

namespace haloconv {
namespace {

void SetExtent(const Extent& extent, ConvTiling::Extent& proto) {
  proto.set_depth(static_cast<int32_t>(extent[0]));
  proto.set_height(static_cast<int32_t>(extent[1]));
  proto.set_width(static_cast<int32_t>(extent[2]));
}

// Hands out checked values and keeps the first error.
class FieldReader {
 public:
  explicit FieldReader(absl::Span<const TilingField> fields) : fields_(fields) {}

  int64_t Number(std::string_view path, int64_t value, int64_t most = kMaxTilingValue) {
    const auto* field = std::ranges::find(fields_, path, &TilingField::path);
    if (field == fields_.end()) {
      if (value != 0) status_.Update(Invalid(path, " is set, but this kernel does not read it"));
    } else if (const int least = field->optional ? 0 : 1; value < least || value > most) {
      status_.Update(Invalid(path, " must be from ", least, " to ", most, ", not ", value));
    }
    return value;
  }

  Extent Numbers(std::string_view path, const ConvTiling::Extent& extent) {
    return {Number(path, extent.depth()), Number(path, extent.height()),
            Number(path, extent.width())};
  }

  const absl::Status& status() const { return status_; }

 private:
  absl::Span<const TilingField> fields_;
  absl::Status status_;
};

}  // namespace

ConvTiling ToProto(const Tiling& tiling) {
  const auto narrow = [](int64_t value) { return static_cast<int32_t>(value); };
  ConvTiling proto;
  ConvTiling::Work& work = *proto.mutable_work();
  work.set_batch(narrow(tiling.work.batch));
  if (Volume(tiling.work.pixels) != 0) SetExtent(tiling.work.pixels, *work.mutable_pixels());
  work.set_channels(narrow(tiling.work.channels));
  work.set_workers(narrow(tiling.work.workers));
  work.set_reduction_splits(narrow(tiling.work.reduction_splits));
  if (work.ByteSizeLong() == 0) proto.clear_work();

  ConvTiling::Registers& registers = *proto.mutable_registers();
  registers.set_rows(narrow(tiling.registers.rows));
  registers.set_columns(narrow(tiling.registers.columns));
  registers.set_warpgroups(narrow(tiling.registers.warpgroups));
  registers.set_pixel_order(tiling.registers.patches ? ConvTiling::PATCHES : ConvTiling::RUNS);
  registers.set_folded_axis(static_cast<ConvTiling::Axis>(tiling.registers.folded_axis + 1));
  if (registers.ByteSizeLong() == 0) proto.clear_registers();

  if (Volume(tiling.staged.taps) != 0) {
    ConvTiling::Staged& staged = *proto.mutable_staged();
    staged.set_channels(narrow(tiling.staged.channels));
    SetExtent(tiling.staged.taps, *staged.mutable_taps());
    staged.set_slabs(narrow(tiling.staged.slabs));
    staged.set_weight_taps(narrow(tiling.staged.weight_taps));
  }
  if (tiling.stages.input != 0) {
    proto.mutable_stages()->set_input(narrow(tiling.stages.input));
    proto.mutable_stages()->set_weights(narrow(tiling.stages.weights));
  }
  proto.set_resident_weights(tiling.resident_weights);
  proto.set_merged_groups(narrow(tiling.merged_groups));
  proto.set_source_copy_mib(narrow(tiling.source_copy_mib));
  proto.set_unrolled_axes(narrow(tiling.unrolled_axes));
  if (Volume(tiling.transform_tile) != 0)
    SetExtent(tiling.transform_tile, *proto.mutable_transform_tile());
  proto.set_result_copy_mib(narrow(tiling.result_copy_mib));
  proto.set_merged_phase_axes(narrow(tiling.merged_phase_axes));
  proto.set_taps_innermost(tiling.taps_innermost);
  proto.set_cuts_stages(tiling.cuts_stages);
  return proto;
}

absl::StatusOr<Tiling> FromProto(const ConvTiling& proto, absl::Span<const TilingField> fields) {
  FieldReader read(fields);
  const ConvTiling::Work& work = proto.work();
  const ConvTiling::Registers& registers = proto.registers();
  const ConvTiling::Staged& staged = proto.staged();
  const Tiling tiling{
      .work = {read.Number("work.batch", work.batch()), read.Numbers("work.pixels", work.pixels()),
               read.Number("work.channels", work.channels()),
               read.Number("work.workers", work.workers()),
               read.Number("work.reduction_splits", work.reduction_splits())},
      .registers = {read.Number("registers.rows", registers.rows()),
                    read.Number("registers.columns", registers.columns()),
                    read.Number("registers.warpgroups", registers.warpgroups()),
                    read.Number("registers.pixel_order", registers.pixel_order(), 1) != 0,
                    static_cast<int>(
                        read.Number("registers.folded_axis", registers.folded_axis(), kAxes) - 1)},
      .staged = {read.Number("staged.channels", staged.channels()),
                 read.Numbers("staged.taps", staged.taps()),
                 read.Number("staged.slabs", staged.slabs()),
                 read.Number("staged.weight_taps", staged.weight_taps())},
      .stages = {read.Number("stages.input", proto.stages().input()),
                 read.Number("stages.weights", proto.stages().weights())},
      .resident_weights = read.Number("resident_weights", proto.resident_weights() ? 1 : 0) != 0,
      .merged_groups = read.Number("merged_groups", proto.merged_groups()),
      .source_copy_mib = read.Number("source_copy_mib", proto.source_copy_mib()),
      .unrolled_axes = read.Number("unrolled_axes", proto.unrolled_axes(), kAxes),
      .transform_tile = read.Numbers("transform_tile", proto.transform_tile()),
      .result_copy_mib = read.Number("result_copy_mib", proto.result_copy_mib()),
      .merged_phase_axes = read.Number("merged_phase_axes", proto.merged_phase_axes(), kAxes),
      .taps_innermost = read.Number("taps_innermost", proto.taps_innermost() ? 1 : 0) != 0,
      .cuts_stages = read.Number("cuts_stages", proto.cuts_stages() ? 1 : 0) != 0,
  };
  read.Number("staging_mib", proto.staging_mib());
  read.Number("upsamples_in_phases", proto.upsamples_in_phases() ? 1 : 0);
  HALOCONV_RETURN_IF_ERROR(read.status());
  return tiling;
}

}  // namespace haloconv
