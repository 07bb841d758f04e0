// The host's time for planning a new shape, and what Run adds to a kernel.
#include <vector>

#include "benchmark/benchmark.h"
#include "haloconv.h"
#include "ops/conv/conv_call.h"
#include "ops/conv/cuda/planning_plugin.h"
#include "ops/plugin.h"
#include "tools/layer_table.h"

namespace haloconv {
namespace {

// Does nothing, so that only the core's share of a call is left to time.
struct EmptyKernel {
  using Problem = ConvProblem;
  using Tiling = ConvProblem;
  static constexpr const char* kName = "empty";
  static constexpr const char* kOperator = "conv";
  static constexpr const char* kDeviceKind = "cpu";
  static constexpr auto& kUnderstood = kConvFeatures;

  static plugin::Proposals<Tiling> Propose(const Problem& /*problem*/,
                                           const plugin::Query& /*query*/) {
    return std::vector<plugin::Proposal<Tiling>>(1);
  }
  static absl::StatusOr<EmptyKernel> Prepare(const Problem& /*problem*/,
                                             const DeviceDescription& /*device*/,
                                             const Tiling& /*tiling*/) {
    return EmptyKernel();
  }
  static absl::Status Run(const HaloconvCall& /*call*/) { return absl::OkStatus(); }
};

// Goes round the benchmark's layers, each time with a width that it has not seen.
void PlanNewShape(benchmark::State& state, const char* device_name, const char* family) {
  Registry registry;
  registry.AddLinkedPlugins().IgnoreError();
  registry.Add(cuda::PlanningPlugin()).IgnoreError();
  const DeviceDescription device =
      StoredDevice(device_name).value_or(registry.FindDevice("cpu")->description());
  const std::vector<Layer> layers =
      ParseLayerTable(ReadTextFile("tests/bench/layers.tsv").value()).value();
  std::vector<ConvProblem> problems;
  for (const Layer& layer : layers) {
    if (!layer.family.starts_with(family)) continue;
    problems.push_back(
        MakeLayerProblem(layer, {.dtype = device.has_cuda() ? DType::kBf16 : DType::kFp32})
            .value());
  }
  size_t next = 0;
  while (state.KeepRunning()) {
    ConvProblem& problem = problems[next++ % problems.size()];
    ConvProblem::Axis& width = *problem.mutable_axes()->rbegin();
    width.set_size(width.size() + 1);
    benchmark::DoNotOptimize(registry.MakePlan("conv", problem, device).value());
  }
}
BENCHMARK_CAPTURE(PlanNewShape, h100, "h100", "")->Iterations(3000)->Unit(benchmark::kMicrosecond);
BENCHMARK_CAPTURE(PlanNewShape, h100_dense3d, "h100", "dense3d")
    ->Iterations(600)
    ->Unit(benchmark::kMicrosecond);
BENCHMARK_CAPTURE(PlanNewShape, cpu, "cpu", "")->Iterations(3000)->Unit(benchmark::kMicrosecond);

ConvProblem Problem3d() {
  const Layer layer{.input = {2, 32, 16, 16, 16}, .weight = {32, 32, 3, 3, 3}};
  return MakeLayerProblem(layer, {.bias = true}).value();
}

void FindKnownShape(benchmark::State& state) {
  PlanCache cache;
  const ConvProblem problem = Problem3d();
  const DeviceDescription device = cache.registry().FindDevice("cpu")->description();
  while (state.KeepRunning()) benchmark::DoNotOptimize(cache.Get("conv", problem, device).value());
}
BENCHMARK(FindKnownShape);

void RunOverhead(benchmark::State& state) {
  Registry registry;
  registry.AddLinkedPlugins().IgnoreError();
  registry.Add(plugin::Make<EmptyKernel>("empty")).IgnoreError();
  const Plan plan =
      registry.MakePlan("conv", Problem3d(), registry.FindDevice("cpu")->description()).value();
  const Operator op = Operator::Create(plan, registry).value();
  std::vector<std::vector<float>> memory;
  std::vector<TensorView> tensors;
  for (const Operand& operand : op.operands()) {
    tensors.push_back(operand.View(memory.emplace_back(operand.shape.Product()).data()));
  }
  while (state.KeepRunning()) {
    if (!op.Run(tensors).ok()) state.SkipWithError("Run failed");
  }
}
BENCHMARK(RunOverhead);

}  // namespace
}  // namespace haloconv

BENCHMARK_MAIN();
