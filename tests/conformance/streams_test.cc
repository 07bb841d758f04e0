// CUDA kernels overlap their start with the kernel before. That must never show in a result.
#include <cuda_runtime_api.h>

#include <thread>

#include "platform/element.h"
#include "tests/conformance/on_device.h"
#include "tools/conformance/mirrored_tensor.h"

namespace haloconv {
namespace {

using Streams = OnDevice;

// Shifts an image one pixel to the left, many times, back and forth between two tensors.
void RunChain(const Operator& op, bool in_graph) {
  constexpr int kRounds = 40;
  const Tensors tensors = Must(CreateTensors(op.device(), op.operands(), 0));
  const auto fill = [&](int i, auto value) {
    const TensorView& view = tensors[i].host();
    ForEachIndex(view.shape, [&](const Dims& at) {
      StoreElement(view.dtype, view.data, at.Dot(view.strides), value(at));
    });
    Must(tensors[i].Upload());
  };
  fill(0, [](const Dims& at) { return static_cast<double>(at[3]); });
  fill(1, [](const Dims& at) { return at[0] == at[1] && at[2] == 1 && at[3] == 2 ? 1.0 : 0.0; });
  const Buffer workspace = Must(op.device().Allocate(op.workspace_bytes()));

  cudaStream_t stream = nullptr;
  ASSERT_EQ(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), cudaSuccess);
  ASSERT_EQ(in_graph ? cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal) : cudaSuccess,
            cudaSuccess);
  std::vector<TensorView> views = DeviceViews(tensors);
  for (int round = 0; round < kRounds; ++round, std::swap(views[0], views[2])) {
    Must(op.Run(views, {.stream = stream, .workspace = {workspace.get(), op.workspace_bytes()}}));
  }
  if (in_graph) {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t replay = nullptr;
    ASSERT_EQ(cudaStreamEndCapture(stream, &graph), cudaSuccess);
    ASSERT_EQ(cudaGraphInstantiate(&replay, graph, 0), cudaSuccess);
    ASSERT_EQ(cudaGraphLaunch(replay, stream), cudaSuccess);
  }
  ASSERT_EQ(cudaStreamSynchronize(stream), cudaSuccess);
  Must(tensors[0].Download());
  const TensorView& x = tensors[0].host();
  int64_t wrong = 0;
  ForEachIndex(x.shape, [&](const Dims& at) {
    const int64_t expected = at[3] + kRounds < x.shape[3] ? at[3] + kRounds : 0;
    wrong +=
        LoadElement(x.dtype, x.data, at.Dot(x.strides)) != static_cast<double>(expected) ? 1 : 0;
  });
  EXPECT_EQ(wrong, 0);
}

TEST_F(Streams, ChainsAreRightInGraphsAndFromManyThreads) {
  for (DType dtype : {DType::kBf16, DType::kFp32}) {
    for (int64_t height : {4, 300}) {
      ConvProblem problem = Problem(dtype, {2, 32, height, 100}, {32, 32, 3, 3}, {.padding = {1}});
      // Channels-first weights put a packing kernel before each convolution.
      if (height == 4)
        *problem.mutable_weight() =
            SpecOf(TensorView::ChannelsFirst(nullptr, dtype, {32, 32, 3, 3}));
      const Operator op = Create(problem);
      RunChain(op, true);
      const std::jthread threads[] = {std::jthread(RunChain, op, false),
                                      std::jthread(RunChain, op, false),
                                      std::jthread(RunChain, op, false)};
    }
  }
}

TEST(Driver, ItsAbsenceIsNamed) {
  int version = 0;
  ASSERT_EQ(cudaDriverGetVersion(&version), cudaSuccess);
  if (version > 0) GTEST_SKIP() << "there is a driver";
  const Registry& registry = Registry::Default();
  const ConvProblem problem = Problem(DType::kBf16, {1, 8, 9, 9}, {8, 8, 3, 3});
  EXPECT_THAT(Operator::Create(Must(registry.MakePlan("conv", problem, H100()))),
              FailsWith("no NVIDIA driver is installed"));
  Must(registry.FindDevice("cpu"));
}

}  // namespace
}  // namespace haloconv
