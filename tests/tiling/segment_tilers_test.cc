// The rules of the thin and banded kernels, at their edges.
#include <string_view>

#include "tests/support.h"
#include "tiling/cuda/tilers.h"
#include "tiling/shape_rules.h"

namespace haloconv {
namespace {

absl::Status Validate(const Tiler& tiler, const ConvProblem& problem, std::string_view base,
                      std::string_view edit) {
  auto proto = FromText<ConvTiling>(base);
  proto.MergeFrom(FromText<ConvTiling>(edit));
  const LoweredConv conv = Lower(Must(Resolve(problem)));
  HALOCONV_RETURN_IF_ERROR(tiler.supports(conv, H100()));
  HALOCONV_ASSIGN_OR_RETURN(const Tiling tiling, FromProto(proto, tiler.fields));
  return tiler.validate(conv, H100(), tiling);
}

TEST(BandedTiler, NamesTheRuleThatAnEditBreaks) {
  const auto with = [](std::string_view edit, int64_t kernel = 7, int64_t stride = 1) {
    return Validate(cuda::kBandedTiler,
                    Problem(DType::kBf16, {2, 48, 200, 200}, {48, 1, kernel, kernel},
                            {.stride = {stride}, .groups = 48}),
                    R"(work { batch: 1 pixels { depth: 1 height: 16 width: 32 } workers: 8 }
                       registers { rows: 512 } stages { input: 1 })",
                    edit);
  };
  EXPECT_EQ(with(""), absl::OkStatus());
  EXPECT_EQ(with("", 31), absl::OkStatus());
  EXPECT_THAT(with("", 63), FailsWith("bytes of shared memory"));
  EXPECT_THAT(with("", 7, 2), FailsWith("RUNS needs stride 1"));
  EXPECT_EQ(with("registers { pixel_order: PATCHES }", 7, 2), absl::OkStatus());
  EXPECT_THAT(with("work { pixels { height: 14 } }"), FailsWith("a multiple of 4"));
  EXPECT_THAT(with("work { pixels { width: 28 } }"), FailsWith("a multiple of 8"));
  EXPECT_THAT(with("work { batch: 2 }"), FailsWith("must fit registers.rows"));
  EXPECT_THAT(with("work { pixels { depth: 2 } }"), FailsWith("only the depth can be folded"));
  EXPECT_THAT(with("registers { rows: 384 }"), FailsWith("must be one of"));
  EXPECT_THAT(with("stages { input: 2 }"), FailsWith("stages.input must be 1"));
}

TEST(ThinTiler, NamesTheRuleThatAnEditBreaks) {
  const auto with = [](std::string_view edit, int64_t channels = 3) {
    return Validate(
        cuda::kThinTiler, Problem(DType::kFp16, {2, channels, 600, 600}, {64, channels, 3, 3}),
        "work { pixels { depth: 1 height: 4 width: 64 } workers: 8 } registers { columns: 64 }",
        edit);
  };
  EXPECT_EQ(with("", 15), absl::OkStatus());
  EXPECT_THAT(with("", 16), FailsWith("up to 15 input channels"));
  EXPECT_THAT(with("registers { columns: 40 }"), FailsWith("must be one of"));
  EXPECT_THAT(with("work { pixels { width: 60 } }"), FailsWith("multiple of 8"));
  EXPECT_THAT(with("work { pixels { height: 500 } }"), FailsWith("bytes of shared memory"));
  EXPECT_EQ(with("work { pixels { height: 510 width: 8 } }", 1), absl::OkStatus());
  EXPECT_THAT(with("work { pixels { height: 511 width: 8 } }", 1), FailsWith("512 rows"));
}

TEST(BandedTiler, KeepsOffsetsInsideAnItemUnder31Bits) {
  // Samples are 2^31 elements apart, so no item may hold two.
  const LoweredConv conv = Lower(Must(
      Resolve(Problem(DType::kBf16, {4, 32, 1 << 20, 8, 8}, {32, 1, 3, 3, 3}, {.groups = 32}))));
  const std::vector<Candidate> candidates = cuda::kBandedTiler.enumerate({conv, H100()});
  ASSERT_FALSE(candidates.empty());
  for (const Candidate& each : candidates) EXPECT_EQ(each.tiling.work.batch, 1);
}

}  // namespace
}  // namespace haloconv
