// Many threads, and many calls. Also run this with --config=tsan.
#include <malloc.h>

#include <latch>
#include <thread>
#include <vector>

#include "tests/support.h"

namespace haloconv {
namespace {

class Endurance : public testing::Test {
 protected:
  Endurance() { Must(registry_.AddLinkedPlugins()); }

  static ConvProblem Layer(int64_t width) {
    return Problem(DType::kFp32, {1, 4, 3, width}, {4, 4, 3, 3});
  }

  Operator Get(int64_t width) {
    return Must(cache_.Get("conv", Layer(width), Must(registry_.FindDevice("cpu")).description()));
  }

  Registry registry_;
  PlanCache cache_{registry_, 8};
};

// Sums 36 times `value` into each output.
struct Operands {
  Operands(const Operator& op, float value)
      : input(op.operands()[0].shape.Product(), value),
        weight(op.operands()[1].shape.Product(), 1),
        output(op.operands()[2].shape.Product()),
        arena(op.workspace_bytes()) {}

  absl::Status Run(const Operator& op) {
    return op.Run({op.operands()[0].View(input.data()), op.operands()[1].View(weight.data()),
                   op.operands()[2].View(output.data())},
                  {.workspace = {arena.data(), std::ssize(arena)}});
  }

  std::vector<float> input, weight, output;
  std::vector<char> arena;
};

TEST_F(Endurance, SixteenThreadsPlanRunAndLoadAtOnce) {
  constexpr int kThreads = 16;
  // Protobuf remembers each field that it prints, under a lock in the prebuilt Abseil, which
  // ThreadSanitizer cannot see. That table must not grow in the threads.
  for (int width = 3; width < 15; ++width)
    Must(MakeTuningEntry(Get(width).plan(), false, 1, registry_));
  std::latch start(kThreads);
  const auto work = [&](int thread) {
    start.arrive_and_wait();
    for (int round = 0; round < 200; ++round) {
      const Operator op = Get(3 + (thread + round) % 12);
      Operands operands(op, static_cast<float>(thread));
      Must(operands.Run(op));
      ASSERT_THAT(operands.output, testing::Each(36 * thread));
      if (round % 50 == thread) {
        registry_.AddTuning({Must(MakeTuningEntry(op.plan(), false, 1, registry_))});
      }
      if (round == 40) Must(registry_.Load("examples/plugin/libpooling.so"));
      if (round == 120) Must(registry_.Load("tests/plugins/libplain_c.so"));
    }
  };
  std::vector<std::jthread> threads(kThreads);
  for (int i = 0; i < kThreads; ++i) threads[i] = std::jthread(work, i);
  threads.clear();
  EXPECT_EQ(Get(100).plan().kernel(), "plain_c_conv2d");
}

TEST_F(Endurance, AMillionCallsLeaveMemoryFlat) {
  const auto bytes_after = [&](int rounds) {
    for (int round = 0; round < rounds; ++round) {
      const Operator op = Get(3 + round % 20);
      Operands operands(op, 1);
      for (int call = 0; call < 500; ++call) Must(operands.Run(op));
    }
    const struct mallinfo heap = mallinfo();
    return heap.uordblks + heap.hblkhd;
  };
  const int warm = bytes_after(40);
  EXPECT_LT(bytes_after(2000), warm + 16'000);
}

}  // namespace
}  // namespace haloconv
