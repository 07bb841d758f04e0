#include <filesystem>
#include <fstream>
#include <thread>

#include "tests/support.h"

namespace haloconv {
namespace {

constexpr const char* kPlainC = "tests/plugins/libplain_c.so";

class RegistryTest : public testing::Test {
 protected:
  RegistryTest() { Must(registry_.AddLinkedPlugins()); }

  DeviceDescription Cpu() const { return Must(registry_.FindDevice("cpu")).description(); }

  absl::StatusOr<Plan> MakePlan(const ConvProblem& problem, const PlanOptions& options = {}) const {
    return registry_.MakePlan("conv", problem, Cpu(), options);
  }

  Registry registry_;
  const ConvProblem small_ = Problem(DType::kFp32, {1, 8, 9, 9}, {20, 8, 3, 3}, {.padding = {1}});
};

TEST_F(RegistryTest, TheCheapestProposalWins) {
  EXPECT_EQ(Must(MakePlan(small_)).kernel(), "cpu_direct");
  Must(registry_.Load(kPlainC));
  EXPECT_EQ(Must(MakePlan(small_)).kernel(), "plain_c_conv2d");
  EXPECT_EQ(Must(MakePlan(small_, {.deny = {"plain_c"}})).kernel(), "cpu_direct");
  EXPECT_EQ(Must(MakePlan(small_, {.allow = {"cpu"}})).kernel(), "cpu_direct");
  EXPECT_EQ(Must(MakePlan(small_, {.prepacked = true})).kernel(), "cpu_direct");
  EXPECT_THAT(MakePlan(small_, {.allow = {"cpu_dirct"}}), FailsWith("no kernel 'cpu_dirct'"));
}

TEST_F(RegistryTest, TiesGoByName) {
  Must(registry_.Load(kPlainC));
  static HaloconvKernel twin = Must(registry_.catalog().FindKernel("plain_c_conv2d"))->table;
  twin.name = "an_earlier_name";
  static const HaloconvKernel* const kernels[] = {&twin, nullptr};
  static const HaloconvPlugin plugin{sizeof(plugin), HALOCONV_ABI_VERSION, "twin", nullptr,
                                     kernels};
  Must(registry_.Add(&plugin));
  EXPECT_EQ(Must(MakePlan(small_)).kernel(), "an_earlier_name");
}

TEST_F(RegistryTest, DeclinesForAKernelThatDidNotListAField) {
  Must(registry_.Load(kPlainC));
  Plan plan = Must(MakePlan(small_));
  ConvProblem problem = small_;
  problem.mutable_bias();
  EXPECT_THAT(MakePlan(problem, {.allow = {"plain_c"}}),
              FailsWith("does not understand haloconv.ConvProblem.bias"));
  plan.mutable_problem()->PackFrom(problem);
  EXPECT_THAT(Operator::Create(plan, registry_), FailsWith("does not understand"));
  EXPECT_THAT(MakePlan(Problem(DType::kBf16, {1, 8, 9, 9}, {8, 8, 3, 3}), {.allow = {"plain_c"}}),
              FailsWith("does not understand haloconv.BF16"));
}

TEST_F(RegistryTest, DeclinesFusionsForAPluginThatPredatesThem) {
  Must(registry_.Load(kPlainC));
  ConvProblem problem = small_;
  problem.mutable_epilogue()->set_activation(ConvProblem::Epilogue::RELU);
  EXPECT_THAT(MakePlan(problem, {.allow = {"plain_c"}}),
              FailsWith("does not understand haloconv.ConvProblem.epilogue"));
  EXPECT_THAT(MakePlan(Problem(DType::kInt8, {1, 8, 9, 9}, {8, 8, 3, 3}), {.allow = {"plain_c"}}),
              FailsWith("does not understand haloconv.INT8"));
}

TEST_F(RegistryTest, RefusesAFieldFromANewerSchema) {
  ConvProblem problem = small_;
  problem.GetReflection()->MutableUnknownFields(&problem)->AddVarint(99, 1);
  EXPECT_THAT(MakePlan(problem), FailsWith("unknown field 99"));
}

TEST_F(RegistryTest, TheReferenceIsOnlyForFp64OrByName) {
  EXPECT_THAT(MakePlan(small_, {.deny = {"cpu"}}), FailsWith("reference: it is only for fp64"));
  EXPECT_EQ(Must(MakePlan(small_, {.allow = {"reference"}})).kernel(), "reference");
  EXPECT_EQ(Must(MakePlan(Problem(DType::kFp64, {1, 2, 5}, {2, 2, 3}))).kernel(), "reference");
}

TEST_F(RegistryTest, AliasesFixTheRank) {
  Must(registry_.MakePlan("conv2d", small_, Cpu()));
  EXPECT_THAT(registry_.MakePlan("conv3d", small_, Cpu()), FailsWith("2 spatial axes"));
  EXPECT_THAT(registry_.MakePlan("pool", small_, Cpu()),
              FailsWith("no operator 'pool' (known: conv, "));
  EXPECT_THAT(registry_.MakePlan("conv", Cpu(), Cpu()), FailsWith("takes a haloconv.ConvProblem"));
}

TEST_F(RegistryTest, ObeysTheWorkspaceLimit) {
  const ConvProblem wide = Problem(DType::kFp32, {1, 4096, 32, 32}, {4096, 4096, 3, 3});
  EXPECT_LE(Must(Operator::Create(Must(MakePlan(wide)), registry_)).workspace_bytes(),
            kDefaultWorkspaceLimit);
  EXPECT_THAT(MakePlan(small_, {.workspace_limit = 100}), FailsWith("it needs at least"));
}

TEST_F(RegistryTest, ABadPluginChangesNothing) {
  const std::filesystem::path folder = testing::TempDir();
  std::ofstream(folder / "text.so")
      << "not a library, but longer than the header of one would be, by some way";
  std::filesystem::remove(folder / "cut.so");
  std::filesystem::copy_file(kPlainC, folder / "cut.so");
  std::filesystem::permissions(folder / "cut.so", std::filesystem::perms::owner_all);
  std::filesystem::resize_file(folder / "cut.so", 5000);
  EXPECT_THAT(registry_.Load(folder / "absent.so"), FailsWith("absent.so: No such file"));
  EXPECT_THAT(registry_.Load(folder / "text.so"), FailsWith("invalid ELF header"));
  EXPECT_THAT(registry_.Load(folder / "cut.so"), FailsWith("truncated"));

  const HaloconvKernel duplicate = Must(registry_.catalog().FindKernel("cpu_direct"))->table;
  HaloconvKernel fresh = duplicate;
  fresh.name = "fresh";
  const HaloconvKernel* const kernels[] = {&fresh, &duplicate, nullptr};
  HaloconvPlugin plugin{sizeof(plugin), HALOCONV_ABI_VERSION, "bad", nullptr, kernels};
  EXPECT_THAT(registry_.Add(&plugin), FailsWith("'cpu_direct' is already registered"));
  fresh.run = nullptr;
  EXPECT_THAT(registry_.Add(&plugin), FailsWith("kernel 'fresh' needs"));
  ++plugin.abi_version;
  EXPECT_THAT(registry_.Add(&plugin), FailsWith("built for ABI version 2"));

  EXPECT_FALSE(registry_.catalog().FindKernel("fresh").ok());
  EXPECT_FALSE(registry_.catalog().FindPlugin("bad").ok());
  Must(MakePlan(small_));
}

TEST_F(RegistryTest, APluginsOperatorRunsWithItsOwnSchemas) {
  Must(registry_.Load("examples/plugin/libpooling.so"));
  const std::unique_ptr<google::protobuf::Message> problem(
      Must(registry_.catalog().FindOperator("max_pool"))->problem->New());
  Must(ParseText("batch: 1 channels: 1 height: 3 width: 3 kernel: 2 stride: 2 ceil: true",
                 *problem));
  Plan plan;
  Must(ParseText(ToText(Must(registry_.MakePlan("max_pool", *problem, Cpu())), registry_), plan,
                 registry_));
  const Operator op = Must(Operator::Create(plan, registry_));
  alignas(16) const float image[] = {1, 9, 2, 3, 4, 5, 8, 7, -6};
  alignas(16) float maxima[4];
  alignas(16) int64_t indices[4];
  Must(op.Run({op.operands()[0].View(image), op.operands()[1].View(maxima),
               op.operands()[2].View(indices)}));
  EXPECT_THAT(maxima, testing::ElementsAre(9, 5, 8, -6));
  EXPECT_THAT(indices, testing::ElementsAre(1, 5, 6, 8));
}

TEST_F(RegistryTest, LoadingAPluginEmptiesTheCache) {
  PlanCache cache(registry_);
  const Operator first = Must(cache.Get("conv", small_, Cpu()));
  EXPECT_EQ(&Must(cache.Get("conv", small_, Cpu())).plan(), &first.plan());
  EXPECT_EQ(Must(cache.Get("conv", small_, Cpu(), {.allow = {"reference"}})).plan().kernel(),
            "reference");
  Must(registry_.Load(kPlainC));
  EXPECT_EQ(Must(cache.Get("conv", small_, Cpu())).plan().kernel(), "plain_c_conv2d");
}

TEST_F(RegistryTest, TheCacheStaysBoundedUnderManyThreads) {
  PlanCache cache(registry_, 64);
  const DeviceDescription cpu = Cpu();
  const auto work = [&](int64_t first) {
    for (int64_t width = first; width < first + 3000; ++width) {
      const Operator op =
          Must(cache.Get("conv", Problem(DType::kFp32, {1, 4, width}, {4, 4, 1}), cpu));
      ASSERT_EQ(op.operands()[0].shape[2], width);
      ASSERT_LE(cache.size(), 64);
    }
  };
  const std::jthread threads[] = {std::jthread(work, 1), std::jthread(work, 1),
                                  std::jthread(work, 1000)};
  Must(registry_.Load(kPlainC));
}

}  // namespace
}  // namespace haloconv
