// Problems, plans, tuning files and tables, as text.
#include <set>

#include "tests/fuzz/plans.h"
#include "tests/fuzz/target.h"
#include "tools/layer_table.h"

namespace haloconv::fuzz {
namespace {

std::vector<std::string> FromPlans(std::string (*write)(const Plan&)) {
  std::set<std::string> texts;
  for (const Plan& plan : SamplePlans()) texts.insert(write(plan));
  return {texts.begin(), texts.end()};
}

ConvProblem DrawVastProblem(Random& random) {
  const auto size = [&](int one_in, int64_t usual) {
    return random.OneIn(one_in) ? int64_t{1} << random.Between(0, 29) : usual;
  };
  ConvProblem problem;
  problem.set_pass(static_cast<ConvProblem::Pass>(random.Between(0, 2)));
  problem.mutable_input()->set_dtype(random.Among({FP32, BF16, BF16, INT8}));
  problem.set_batch(size(3, 1));
  problem.set_groups(size(3, 1));
  problem.set_in_channels(problem.groups() * size(4, random.Among({1, 1, 32})));
  problem.set_out_channels(problem.groups() * size(4, random.Among({1, 1, 32})));
  for (int64_t rank = random.Between(1, 3); rank > 0; --rank) {
    ConvProblem::Axis& axis = *problem.add_axes();
    axis.set_size(size(2, 9));
    axis.set_kernel(size(4, 3));
    axis.set_stride(size(5, 1));
    axis.set_dilation(size(5, 1));
    axis.set_pad_before(size(5, 1));
    if (random.OneIn(8)) axis.set_upsampling(size(2, 2));
    if (random.OneIn(8)) axis.set_padding_mode(ConvProblem::REPLICATE);
  }
  return problem;
}

std::vector<std::string> ProblemSeeds() {
  std::vector<std::string> texts =
      FromPlans([](const Plan& plan) { return ToText(**Unpack(plan.problem())); });
  // Single edits would rarely bring several sizes near their limits at once.
  Random random(2);
  for (const size_t wanted = 2 * texts.size(); texts.size() < wanted;) {
    const ConvProblem problem = DrawVastProblem(random);
    if (SharedRegistry().MakePlan("conv", problem, *StoredDevice("h100")).ok()) {
      texts.push_back(ToText(problem));
    }
  }
  return texts;
}

bool RunProblem(std::string_view text) {
  const Registry& registry = SharedRegistry();
  // The length picks among what the text cannot say.
  const PlanOptions options{.workspace_limit =
                                text.size() % 5 == 0 ? 3 << 20 : kDefaultWorkspaceLimit};
  const DeviceDescription devices[] = {registry.FindDevice("cpu")->description(),
                                       *StoredDevice(text.size() % 7 == 0 ? "a100" : "h100")};
  bool accepted = false;
  for (const OperatorEntry& op : registry.catalog().operators) {
    const std::unique_ptr<google::protobuf::Message> problem(op.problem->New());
    if (!ParseText(text, *problem, registry).ok()) continue;
    for (const DeviceDescription& device : devices) {
      accepted |= TryProblem(op.name, *problem, device, options);
    }
  }
  return accepted;
}

std::vector<std::string> PlanSeeds() {
  return FromPlans([](const Plan& plan) { return ToText(plan); });
}

bool RunPlan(std::string_view text) {
  const absl::StatusOr<Plan> plan = LoadPlan(InFile(text), SharedRegistry());
  if (!plan.ok()) return false;
  // Planning reads more of the device's description than running does.
  if (const auto problem = Unpack(plan->problem()); problem.ok()) {
    SharedRegistry().MakePlan(plan->operator_name(), **problem, plan->device()).IgnoreError();
  }
  return TryPlan(*plan).ok();
}

std::vector<std::string> TuningSeeds() {
  std::vector<std::string> texts;
  std::vector<TuningEntry> entries;
  for (const Plan& plan : SamplePlans()) {
    const absl::StatusOr<TuningEntry> entry = MakeTuningEntry(plan, false, 10, SharedRegistry());
    if (entry.ok()) entries.push_back(*entry);
    if (entries.size() < 2) continue;
    const std::string path = InFile("");
    Require(SaveTuning(std::exchange(entries, {}), path).ok());
    texts.push_back(*ReadTextFile(path));
  }
  return texts;
}

bool RunTuning(std::string_view text) {
  const std::string path = InFile(text);
  const absl::StatusOr<std::vector<TuningEntry>> entries = ReadTuning(path);
  if (!entries.ok()) return false;
  const std::unique_ptr<Registry> registry = NewRegistry();
  registry->AddTuning(*entries);
  for (const TuningEntry& entry : *entries) {
    ConvProblem problem;
    if (!ParseText(entry.problem(), problem).ok()) continue;
    const absl::StatusOr<Plan> plan = registry->MakePlan("conv", problem, entry.device());
    if (plan.ok()) TryPlan(*plan, *registry).IgnoreError();
  }
  const absl::Status saved = SaveTuning(*entries, path);
  Require(saved.ok() && ReadTuning(path).ok(), "a file that was read cannot be saved: ", saved);
  return true;
}

std::vector<std::string> TableSeeds() {
  return {"name\tn\tcin\tcout\tinput\tkernel\tstride\tpad\na\t2\t8\t16\t9x9\t3\t2\t1:2\n",
          "Title\r\n# Note\r\nn,cin,cout,input,kernel,groups\r\n\r\n1,6,6,\"4,5,6\",3x1x3,6\r\n",
          "family;n;cin;cout;input;kernel;transposed;stride\n\"x\"\"y\";1;4;2;17;4;1;2\n",
          "n cin cout input kernel pad dilation\n 1  3  8  12×14  5x3  same 1x2\n3 1 1 7 1 0 2\n",
          "2x32x64",
          "1:2,3"};
}

bool RunTable(std::string_view text) {
  ConvArguments arguments;
  const bool as_flag = ParsePadding(text, arguments).ok();
  Require(as_flag || !ParseSizes(text).ok(), "any sizes are also a padding");
  const absl::StatusOr<std::vector<Layer>> layers = ParseLayerTable(text);
  if (!layers.ok()) return as_flag;
  const LayerSettings settings{.dtype = text.size() % 2 == 0 ? DType::kFp32 : DType::kBf16,
                               .channels_first = text.size() % 5 == 0,
                               .pass = static_cast<ConvProblem::Pass>(text.size() % 3)};
  const absl::StatusOr<ConvProblem> problem = MakeLayerProblem(layers->back(), settings);
  return problem.ok() && RunProblem(ToText(*problem));
}

}  // namespace

const Target kProblem{"problem", ProblemSeeds, RunProblem};
const Target kPlan{"plan", PlanSeeds, RunPlan};
const Target kTuning{"tuning", TuningSeeds, RunTuning};
const Target kTable{"table", TableSeeds, RunTable};

}  // namespace haloconv::fuzz
