// Each of the halo kernel's ways to restate a layer or to reach its tensors, on a layer that is
// known to need it. Drawn problems reach some of them only now and then.
#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "tests/support.h"
#include "tiling/shape_rules.h"
#include "tools/conformance/trial.h"
#include "tools/layer_table.h"

namespace haloconv {
namespace {

struct Form {
  const char* name;
  // n, cin, cout, input, kernel, stride, pad, groups and transposed.
  const char* layer;
  LayerSettings settings;
  // Parts of the tiling's text that it must have, or with a leading "!" must lack.
  std::vector<std::string> marks;
  int64_t workspace_limit = kDefaultWorkspaceLimit;
};

const LayerSettings kLast = {DType::kBf16};
const LayerSettings kFirst = {DType::kFp16, true};
const LayerSettings kBackward = {DType::kBf16, false, ConvProblem::DATA_GRADIENT};
const LayerSettings kFirstWithBias = {DType::kBf16, true, ConvProblem::FORWARD, true};

const LayerSettings kFirstTf32 = [] {
  LayerSettings settings = {DType::kFp32, true};
  settings.fusion.set_allow_tf32(true);
  return settings;
}();

class HaloForms : public testing::TestWithParam<Form> {};

TEST_P(HaloForms, IsProposedAndRight) {
  const Form& form = GetParam();
  const Registry& registry = Registry::Default();
  const std::vector<Layer> layers = Must(ParseLayerTable(
      absl::StrCat("n cin cout input kernel stride pad groups transposed\n", form.layer)));
  const ConvProblem problem = Must(MakeLayerProblem(layers.front(), form.settings));
  const Explanation explanation = Must(registry.Explain(
      "conv", problem, H100(), {.allow = {"cuda_halo"}, .workspace_limit = form.workspace_limit},
      Candidates::kAll));
  const auto found = std::ranges::find_if(explanation.proposals, [&](const Proposal& proposal) {
    const std::string text = ToText(proposal.plan.tiling());
    return std::ranges::all_of(form.marks, [&](const std::string& mark) {
      return mark[0] == '!' ? !absl::StrContains(text, mark.substr(1))
                            : absl::StrContains(text, mark);
    });
  });
  ASSERT_NE(found, explanation.proposals.end());
  EXPECT_LE(found->workspace_bytes, form.workspace_limit);

  const absl::StatusOr<Device> device = registry.FindDevice("cuda");
  if (!device.ok() || device->description().cuda().compute_capability() != 90)
    GTEST_SKIP() << "it is proposed, but there is no Hopper GPU to run it";
  SCOPED_TRACE(ToText(found->plan));
  const Operator op = Must(Operator::Create(found->plan));
  Random random(1);
  for (const Data data : {Data::kIntegers, Data::kNonFinite}) {
    Trial trial = Must(Trial::Create(op, Must(Resolve(problem)), data, random));
    EXPECT_EQ(trial.RunWhole(op), absl::OkStatus());
    if (data == Data::kNonFinite) continue;
    EXPECT_EQ(trial.RunPrepacked(op), absl::OkStatus());
    EXPECT_EQ(trial.RunInWindows(op, random), absl::OkStatus());
  }
}

INSTANTIATE_TEST_SUITE_P(
    All, HaloForms,
    testing::Values(
        Form{"patches_in_place",
             "3 3 40 48x64 16x16 16 0 1 0",
             kLast,
             {"unrolled_axes: 1", "!copy"}},
        Form{"whole_samples_in_place",
             "70 3 40 2x4x4 2x4x4 2x4x4 0 1 0",
             kFirst,
             {"taps_innermost", "!copy"}},
        Form{"merged_phases", "3 3 40 48x64 16x16 16 0 1 0", kBackward, {"merged_phase_axes"}},
        Form{"transposed_weights", "2 64 72 9x9 3x3 1 1 1 0", kBackward, {}, 0},
        Form{"pixel_runs", "3 40 48 14x12 1x1 1 0 1 0", kFirstWithBias, {"!copy"}},
        Form{"folded_pixel_runs", "2 40 48 5x6x12 3x1x1 1 1x0x0 1 0", kFirst, {"DEPTH", "!copy"}},
        Form{"turned_pixel_runs", "3 40 48 14x12 1x1 1 0 1 0", kFirstTf32, {"!copy"}},
        Form{"turned_wide_product",
             "5 136 260 20x30 1x1 1 0 1 0",
             kFirstTf32,
             {"columns: 256", "!copy"}},
        Form{"turned_groups", "2 48 80 300 1 1 0 2 0", kFirstTf32, {"!copy"}},
        Form{"turned_phases", "2 72 20 9x20 2x2 2 0 1 1", kFirstTf32, {"!source_copy"}},
        Form{"folded_turned_runs",
             "2 40 48 5x6x12 3x1x1 1 1x0x0 1 0",
             kFirstTf32,
             {"DEPTH", "!copy"}},
        Form{"stacked_channels", "2 528 24 7x7 1x1 1 0 1 0", kLast, {"taps {\n      depth: 2"}},
        Form{"split_sum", "1 264 40 7x7 3x3 1 1 1 0", kLast, {"reduction_splits: 4"}},
        Form{"overlapping_groups", "2 72 72 11x13 3x3 1 1 3 0", kLast, {"!copy"}},
        Form{"wide_strided_row", "1 16 32 4001 16 8 4 1 0", kLast, {"width: 125"}},
        Form{"result_windows",
             "2 16 24 90x100 3x3 2 1 1 1",
             kFirstWithBias,
             {"result_copy_mib: 1"},
             3 << 20}),
    [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace haloconv
