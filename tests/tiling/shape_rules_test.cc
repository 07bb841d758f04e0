#include "tiling/shape_rules.h"

#include "tests/support.h"

namespace haloconv {
namespace {

AxisShape Axis(std::string_view text, ConvProblem::Rounding rounding = ConvProblem::FLOOR) {
  return Must(ResolveAxis(FromText<ConvProblem::Axis>(text), rounding));
}

absl::Status Make(const Dims& input, const Dims& weight, const ConvArguments& arguments = {}) {
  return MakeConvProblem(TensorView::ChannelsLast(nullptr, DType::kFp32, input),
                         TensorView::ChannelsLast(nullptr, DType::kFp32, weight), nullptr,
                         arguments)
      .status();
}

TEST(ShapeRules, RoundsDownOrUp) {
  EXPECT_EQ(Axis("size: 224 kernel: 7 stride: 2 pad_before: 3 pad_after: 3").output, 112);
  EXPECT_EQ(Axis("size: 10 kernel: 3 dilation: 4 pad_after: 1").output, 3);
  EXPECT_EQ(Axis("size: 6 kernel: 3 stride: 2").output, 2);
  EXPECT_EQ(Axis("size: 6 kernel: 3 stride: 2", ConvProblem::CEIL).output, 3);
  // A fourth window would start in the trailing padding.
  EXPECT_EQ(
      Axis("size: 5 kernel: 2 stride: 2 pad_before: 1 pad_after: 1", ConvProblem::CEIL).output, 3);
}

TEST(ShapeRules, SamePadsTheOddPixelAfter) {
  const AxisShape strided = Axis("size: 224 kernel: 7 stride: 2 same: true");
  EXPECT_EQ(strided.output, 112);
  EXPECT_EQ(strided.padding, 2);
  const AxisShape dilated = Axis("size: 224 kernel: 7 dilation: 2 same: true");
  EXPECT_EQ(dilated.output, 224);
  EXPECT_EQ(dilated.padding, 6);
}

TEST(ShapeRules, TransposedSizesFollowPyTorch) {
  const auto size = [](const ConvArguments& arguments) {
    return Must(ResultShape(Problem(DType::kFp32, {1, 4, 5}, {4, 3, 3}, arguments)));
  };
  EXPECT_EQ(size({.stride = {2}, .padding = {1}, .transposed = true, .output_padding = {1}}),
            Dims({1, 3, 10}));
  EXPECT_EQ(size({.dilation = {3}, .groups = 2, .transposed = true, .output_padding = {2}}),
            Dims({1, 6, 13}));
  EXPECT_EQ(size({.stride = {3}, .same = true, .transposed = true}), Dims({1, 3, 15}));
}

TEST(ShapeRules, NamesWhatIsWrong) {
  EXPECT_THAT(Make({1, 6, 2, 2}, {4, 3, 3, 3}, {.groups = 2}),
              FailsWith("axis 0 (height): the filter spans 3"));
  EXPECT_THAT(Make({1, 4, 8}, {4, 4, 3}, {.groups = 0}), FailsWith("groups must be"));
  EXPECT_THAT(Make({1, 4, 8}, {3, 2, 3}, {.groups = 2}), FailsWith("must divide"));
  EXPECT_THAT(Make({1, 5, 8}, {4, 4, 3}), FailsWith("input has 5 channels"));
  EXPECT_THAT(Make({1, 4}, {4, 4}), FailsWith("3 to 5 dimensions"));
  EXPECT_THAT(Make({1, 4, 8}, {4, 4, 3}, {.stride = {1, 1}}),
              FailsWith("stride must have one value or 1"));
  EXPECT_THAT(Make({1, 4, 8}, {4, 4, 3}, {.padding = {1}, .same = true}), FailsWith("excludes"));
  EXPECT_THAT(Make({1, 4, 8}, {4, 4, 3}, {.transposed = true, .output_padding = {1}}),
              FailsWith("output_padding must be smaller"));
  for (bool transposed : {false, true}) {
    EXPECT_THAT(Make({1, 4, 8}, {4, 4, 3}, {.stride = {0}, .transposed = transposed}),
                FailsWith("stride must be at least 1"));
    EXPECT_THAT(Make({1, 4, 8}, {4, 4, 3}, {.dilation = {0}, .transposed = transposed}),
                FailsWith("dilation must be at least 1"));
    EXPECT_THAT(Make({1, 4, 8}, {4, 4, 3}, {.padding = {-1}, .transposed = transposed}),
                FailsWith("padding must be at least 0"));
  }
}

TEST(ShapeRules, RefusesWhatWouldOverflow) {
  constexpr int64_t kHuge = int64_t{1} << 30;
  EXPECT_THAT(Make({kHuge, kHuge, kHuge}, {1, kHuge, 1}), FailsWith("2^48"));
  EXPECT_THAT(Make({1, 1, 4 * kHuge}, {1, 1, 1}), FailsWith("size must be at most"));
  EXPECT_THAT(Make({1, 1, 8}, {1, 1, 3}, {.dilation = {INT64_MAX}}),
              FailsWith("dilation must be at most"));
  EXPECT_THAT(Make({1, 1, 1, 1, 1}, {1, 1, 1, 1, 1}, {.padding = {kHuge / 4}}), FailsWith("2^48"));
  EXPECT_THAT(Make({1, 1, 1, 1}, {1, 1, 1, 1}, {.stride = {kHuge / 8}, .padding = {kHuge / 4}}),
              FailsWith("the padded input is over the limit"));
  EXPECT_EQ(Make({1 << 16, 1 << 20, 1}, {1 << 20, 1 << 20, 1}), absl::OkStatus());
  EXPECT_THAT(Make({1 << 16, 1 << 20, 2}, {1 << 20, 1 << 20, 1}), FailsWith("2^56 multiply-adds"));
  EXPECT_EQ(Make({1, 1, 2, 1 << 26}, {1, 1, 1, 1}, {.stride = {kHuge, 1}}), absl::OkStatus());
  EXPECT_THAT(Make({1, 1, 2, 1 << 27}, {1, 1, 1, 1}, {.stride = {kHuge, 1}}),
              FailsWith("2^56 elements of memory"));
  const auto with_statistics = FromText<ConvProblem>(
      "batch: 1 in_channels: 1 out_channels: 1 axes { size: 2 kernel: 1 stride: 1073741824 } "
      "input { dtype: FP32 strides: [1, 1, 134217728] } statistics: true");
  EXPECT_THAT(Resolve(with_statistics), FailsWith("2^56 elements of memory"));
}

}  // namespace
}  // namespace haloconv
