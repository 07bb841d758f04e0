#include <atomic>
#include <cstdlib>
#include <fstream>
#include <thread>
#include <vector>

#include "tests/support.h"

namespace {
std::atomic<int64_t> allocations = 0;
}  // namespace

__attribute__((noinline)) void* operator new(size_t bytes) {
  ++allocations;
  return std::malloc(bytes);
}
__attribute__((noinline)) void operator delete(void* memory) noexcept { std::free(memory); }
__attribute__((noinline)) void operator delete(void* memory, size_t /*bytes*/) noexcept {
  std::free(memory);
}

namespace haloconv {
namespace {

Plan PlanOf(const ConvProblem& problem, const PlanOptions& options = {}) {
  const Registry& registry = Registry::Default();
  return Must(
      registry.MakePlan("conv", problem, Must(registry.FindDevice("cpu")).description(), options));
}

// Ones by ones, with padding: 4 channels times 2 or 3 taps.
class OperatorTest : public testing::Test {
 protected:
  static TensorView View(const std::vector<float>& data, const Dims& shape) {
    return TensorView::ChannelsLast(data.data(), DType::kFp32, shape);
  }

  // A call that is refused must leave the output alone.
  absl::Status Refusal(absl::Span<const TensorView> tensors, const RunContext& context) {
    absl::Status status = op_.Run(tensors, context);
    EXPECT_THAT(output_, testing::Each(-1));
    return status;
  }

  const Operator op_ =
      Must(Operator::Create(PlanOf(Problem(DType::kFp32, {1, 4, 6}, {4, 4, 3}, {.padding = {1}}))));
  std::vector<float> ones_ = std::vector<float>(64, 1);
  std::vector<float> output_ = std::vector<float>(24, -1);
  std::vector<char> arena_ = std::vector<char>(op_.workspace_bytes() + 16);
  const TensorView x_ = View(ones_, {1, 4, 6});
  const TensorView w_ = View(ones_, {4, 4, 3});
  const TensorView y_ = View(output_, {1, 4, 6});
  const RunContext context_{.workspace = {arena_.data(), op_.workspace_bytes()}};
};

TEST_F(OperatorTest, RunsWithoutAllocating) {
  const int64_t before = allocations;
  const absl::Status status = op_.Run({x_, w_, y_}, context_);
  EXPECT_EQ(allocations, before);
  Must(status);
  EXPECT_EQ(output_[0], 8);
  EXPECT_EQ(output_[4], 12);
}

TEST_F(OperatorTest, RefusesTensorsThatDisagreeWithThePlan) {
  const auto with = [&](auto edit) {
    TensorView x = x_;
    edit(x);
    return Refusal({x, w_, y_}, context_);
  };
  EXPECT_THAT(Refusal({x_, w_}, context_), FailsWith("3 tensors (input, weight, output)"));
  EXPECT_THAT(with([](TensorView& x) { x.shape[2] = 5; }), FailsWith("input has shape 1x4x5"));
  EXPECT_THAT(with([](TensorView& x) { x.strides[2] = 8; }), FailsWith("input has strides"));
  EXPECT_THAT(with([](TensorView& x) { x.dtype = DType::kBf16; }), FailsWith("input is bf16"));
  EXPECT_THAT(with([](TensorView& x) { x.device = {kDLCUDA, 1}; }),
              FailsWith("input is on cuda:1"));
  EXPECT_THAT(with([](TensorView& x) { x.data = nullptr; }), FailsWith("input has no data"));
  EXPECT_THAT(with([&](TensorView& x) { x.data = &ones_[1]; }), FailsWith("not aligned"));
  EXPECT_THAT(with([&](TensorView& x) { x.data = y_.data; }), FailsWith("output overlaps input"));
}

TEST_F(OperatorTest, RefusesABadWorkspaceOrWindow) {
  const int64_t bytes = op_.workspace_bytes();
  EXPECT_THAT(Refusal({x_, w_, y_}, {}), FailsWith("the workspace has 0 bytes"));
  EXPECT_THAT(Refusal({x_, w_, y_}, {.workspace = {arena_.data(), bytes - 1}}),
              FailsWith("the plan needs"));
  EXPECT_THAT(Refusal({x_, w_, y_}, {.workspace = {&arena_[4], bytes}}),
              FailsWith("aligned to 16"));
  EXPECT_THAT(Refusal({x_, w_, y_}, {.workspace = {y_.data, bytes}}),
              FailsWith("overlaps the workspace"));

  Window window{{{0, 4}, {1, 3}}};
  const RunContext context{.workspace = context_.workspace, .window = &window};
  EXPECT_THAT(Refusal({x_, w_, y_}, context), FailsWith("is not inside 1x6"));
  window.box = {{0, 1}, {1, 3}};
  EXPECT_EQ(op_.operands()[0].Touched(window.box), (Box{{0, 0, 0}, {1, 4, 5}}));
  EXPECT_THAT(Refusal({x_.Slice(2, 0, 4), w_, y_}, context), FailsWith("the window needs 1x4x5"));
}

TEST_F(OperatorTest, RefusesAnOutputThatOverlapsItself) {
  ConvProblem problem = Problem(DType::kFp32, {1, 4, 6}, {4, 4, 3}, {.padding = {1}});
  TensorView y = y_;
  y.strides[2] = 3;
  *problem.mutable_output() = SpecOf(y);
  const Operator op = Must(Operator::Create(PlanOf(problem)));
  std::vector<char> arena(op.workspace_bytes());
  EXPECT_THAT(op.Run({x_, w_, y}, {.workspace = {arena.data(), std::ssize(arena)}}),
              FailsWith("output overlaps itself"));
  EXPECT_THAT(output_, testing::Each(-1));
}

TEST_F(OperatorTest, SeesNewWeightsUnlessTheyArePacked) {
  std::vector<float> weights(48, 1);
  const TensorView w = View(weights, {4, 4, 3});
  const PackedWeights packed = Must(op_.Pack({w}));
  std::ranges::fill(weights, 2);
  Must(op_.Run({x_, w, y_}, context_));
  EXPECT_EQ(output_[0], 16);
  Must(op_.Run({x_, w, y_}, {.workspace = context_.workspace, .packed = &packed}));
  EXPECT_EQ(output_[0], 8);

  const Operator other =
      Must(Operator::Create(PlanOf(Problem(DType::kFp32, {1, 4, 6}, {4, 4, 1}))));
  EXPECT_THAT(other.Run({x_, w, y_}, {.packed = &packed}), FailsWith("the weights are packed as"));
}

TEST_F(OperatorTest, RunsOnTheCallersThreads) {
  int calls = 0;
  RunContext context = context_;
  context.parallel_for = [&](int64_t count, absl::FunctionRef<void(int64_t)> task) {
    ++calls;
    while (count > 0) task(--count);
  };
  Must(op_.Run({x_, w_, y_}, context));
  EXPECT_GT(calls, 0);
  EXPECT_EQ(output_[23], 8);
}

TEST_F(OperatorTest, RunsFromManyThreadsAtOnce) {
  const auto work = [&](float value) {
    const std::vector<float> input(24, value);
    std::vector<char> arena(op_.workspace_bytes());
    for (int i = 0; i < 2000; ++i) {
      const std::vector<float> output(24);
      Must(op_.Run({View(input, x_.shape), w_, View(output, y_.shape)},
                   {.workspace = {arena.data(), std::ssize(arena)}}));
      ASSERT_EQ(output[4], 12 * value);
    }
  };
  const std::jthread threads[] = {std::jthread(work, 1), std::jthread(work, 2),
                                  std::jthread(work, 3)};
}

TEST_F(OperatorTest, RefusesADamagedPlan) {
  const auto with = [&](auto edit) {
    Plan plan = op_.plan();
    edit(plan);
    return Operator::Create(plan);
  };
  EXPECT_THAT(with([](Plan& plan) { plan.set_format_version(2); }), FailsWith("format_version 2"));
  EXPECT_THAT(with([](Plan& plan) { plan.set_kernel("gone"); }), FailsWith("no kernel 'gone'"));
  EXPECT_THAT(with([](Plan& plan) { *plan.mutable_device() = H100(); }),
              FailsWith("not conv on cuda"));
  EXPECT_THAT(
      with([](Plan& plan) { plan.mutable_device()->mutable_cpu()->set_instruction_set("MMX"); }),
      FailsWith("the plan is for MMX"));
  EXPECT_THAT(with([](Plan& plan) { plan.clear_tiling(); }),
              FailsWith("must be a haloconv.ConvTiling"));
  EXPECT_THAT(with([](Plan& plan) { plan.mutable_tiling()->set_value("\xFF"); }),
              FailsWith("damaged"));
  EXPECT_THAT(with([](Plan& plan) { plan.mutable_tiling()->clear_value(); }),
              FailsWith("must be from 1"));
}

TEST_F(OperatorTest, PlansSurviveAFile) {
  const std::string path = testing::TempDir() + "/plan.txtpb";
  Must(SavePlan(op_.plan(), path));
  EXPECT_EQ(ToText(Must(LoadPlan(path))), ToText(op_.plan()));
  EXPECT_THAT(SavePlan(op_.plan(), path + "/below"), FailsWith("cannot write"));
  std::ofstream(path) << "\xEF\xBB\xBF"
                         "format_version: 1\r\nkernel: 7";
  EXPECT_THAT(LoadPlan(path), FailsWith("line 2, column 9"));
  std::ofstream(path) << "format_version: 1 device { name: 'caf\xE9' }";
  EXPECT_THAT(LoadPlan(path), FailsWith("DeviceDescription.name is not UTF-8"));
  std::ofstream(path) << "format_version: 2 novelty: 1";
  EXPECT_THAT(LoadPlan(path), FailsWith("newer than this library's"));
  EXPECT_THAT(LoadPlan("/dev/zero"), FailsWith("larger than the limit"));
  EXPECT_THAT(LoadPlan(testing::TempDir()), FailsWith("cannot read"));
}

}  // namespace
}  // namespace haloconv
