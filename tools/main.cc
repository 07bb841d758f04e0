// The haloconv command: its flags and help.
#include <algorithm>
#include <cstdlib>
#include <exception>
#include <filesystem>
#include <functional>
#include <iterator>
#include <map>
#include <string>

#include "CLI/CLI.hpp"
#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "ops/conv/cuda/planning_plugin.h"
#include "tools/commands.h"
#include "tools/tuner.h"

namespace haloconv {
namespace {

template <class T>
CLI::Option* AddChoice(CLI::App& command, const std::string& name, T& target,
                       const std::map<std::string, T>& choices, const std::string& help) {
  const auto set = [&target, choices](const std::string& choice) { target = choices.at(choice); };
  return command.add_option_function<std::string>(name, set, help)->check(CLI::IsMember(choices));
}

void AddDeviceFlags(CLI::App& command, Flags& flags) {
  command.add_option("--device", flags.device,
                     "kind[:N], such as cpu or cuda:1; for plan also a stored description such as "
                     "h100. Default: the GPU if there is one");
  command.add_option("--kernel", flags.options.allow, "Consider only these kernels or plugins")
      ->delimiter(',');
  command.add_option("--deny", flags.options.deny, "Leave out these kernels or plugins")
      ->delimiter(',');
}

using Epilogue = ConvProblem::Epilogue;

CLI::Option* AddActivation(CLI::App& command, const char* name,
                           const std::function<void(Epilogue::Activation)>& set) {
  std::map<std::string, Epilogue::Activation> activations;
  for (int i = 1; i <= Epilogue::Activation_MAX; ++i) {
    activations[absl::AsciiStrToLower(Epilogue::Activation_Name(i))] =
        static_cast<Epilogue::Activation>(i);
  }
  return command
      .add_option_function<std::string>(
          name, [set, activations](const std::string& choice) { set(activations.at(choice)); },
          "Default: none")
      ->check(CLI::IsMember(activations));
}

std::vector<CLI::Option*> AddFusionFlags(CLI::App& command, LayerSettings& settings) {
  command.option_defaults()->group("Zero points and the epilogue, for a layer or a table");
  ConvProblem& fusion = settings.fusion;
  const auto number = [&]<class T>(const char* name, void (Epilogue::*set)(T), const char* help) {
    return command.add_option_function<T>(
        name, [&fusion, set](T value) { (fusion.mutable_epilogue()->*set)(value); }, help);
  };
  std::map<std::string, DType> dtypes;
  for (const char* name : {"fp32", "fp16", "bf16", "int32", "int8", "uint8"})
    dtypes[name] = DTypeFromName(name);
  return {
      command.add_option_function<int32_t>(
          "--input-zero-point", [&](int32_t value) { fusion.set_source_zero_point(value); },
          "Of an 8-bit input"),
      number("--scale", &Epilogue::set_scale, "Of the sum"),
      command.add_flag_callback(
          "--channel-scales", [&] { fusion.mutable_epilogue()->mutable_scales(); },
          "Scale each channel too"),
      command.add_flag("--residual", settings.residual, "Add a tensor like the output"),
      number("--residual-scale", &Epilogue::set_residual_scale, "Default: 1"),
      AddActivation(
          command, "--activation",
          [&](auto activation) { fusion.mutable_epilogue()->set_activation(activation); }),
      number("--low", &Epilogue::set_low, "Of the clamp"),
      number("--high", &Epilogue::set_high, "Likewise"),
      number("--slope", &Epilogue::set_slope, "Of the leaky ReLU. Default: 0.01"),
      AddChoice(command, "--output-dtype", settings.result_dtype, dtypes,
                "Default: the input's, or int32 for an 8-bit one"),
      number("--output-scale", &Epilogue::set_result_scale, "The step of an integer output"),
      number("--output-zero-point", &Epilogue::set_result_zero_point, "Of an 8-bit output"),
  };
}

std::vector<CLI::Option*> AddStepFlags(CLI::App& command, Flags& flags) {
  command.option_defaults()->group("Before and after the convolution, for a layer or a table");
  ConvProblem& fusion = flags.settings.fusion;
  const auto frames = [&](const char* name, ConvProblem::Part* (ConvProblem::*part)(),
                          const char* help) {
    return command.add_option_function<int64_t>(
        name, [&fusion, part](int64_t count) { (fusion.*part)()->set_size(count); }, help);
  };
  return {
      command.add_option("--padding-mode", flags.padding_mode,
                         "zeros, replicate, reflect or circular; one, or one per axis with commas"),
      command.add_option("--upsample", flags.upsample,
                         "Nearest upsampling: one factor, or one per axis"),
      command.add_option("--crop", flags.crop, "Leading elements to drop after upsampling"),
      command.add_option("--joined-channels", flags.arguments.joined_channels,
                         "The weight's last channels, which come from a second input"),
      frames("--cached-frames", &ConvProblem::mutable_cache,
             "They take the place of leading padding"),
      frames("--next-frames", &ConvProblem::mutable_next_cache, "Write the next call's cache"),
      command.add_flag_callback(
          "--input-scales",
          [&] {
            fusion.mutable_normalization()->mutable_scales();
            fusion.mutable_normalization()->mutable_shifts();
          },
          "Scale and shift each sample and channel"),
      command.add_option_function<float>(
          "--rms-epsilon",
          [&](float value) { fusion.mutable_normalization()->set_rms_epsilon(value); },
          "Divide by the RMS over the channels first"),
      AddActivation(
          command, "--input-activation",
          [&](auto activation) { fusion.mutable_normalization()->set_activation(activation); }),
      command.add_flag_callback(
          "--statistics", [&] { fusion.set_statistics(true); },
          "Write the output's mean and variance"),
  };
}

// Returns the flags that say what to plan.
std::vector<CLI::Option*> AddProblemFlags(CLI::App& command, Flags& flags) {
  const size_t before = command.get_options().size();
  AddDeviceFlags(command, flags);
  command.add_option("--threads", flags.threads, "CPU threads. Default: all")
      ->check(CLI::Range(1, 4096));
  command
      .add_option("--workspace-limit", flags.options.workspace_limit,
                  "In bytes, or as 64MiB. Default: 256MiB")
      ->transform(CLI::AsSizeValue(true).description(""));
  command
      .add_option("--candidates", flags.candidates,
                  "Take this many of the cheapest tilings, not only the best")
      ->check(CLI::Range(1, 100000));
  command.add_option("--operator", flags.operator_name, "Default: conv");

  command.option_defaults()->group("One layer");
  ConvArguments& arguments = flags.arguments;
  auto* input = command.add_option("--input", flags.input, "NxCxspace, such as 2x32x64x64x64");
  auto* weight = command.add_option("--weight", flags.weight, "OutxInxkernel, such as 32x32x3x3x3");
  input->needs(weight);
  for (auto* option : {
           weight,
           command.add_option("--stride", flags.stride,
                              "One number, or one per axis, such as 1x2x2"),
           command.add_option("--padding", flags.padding,
                              "Likewise; before:after for uneven sides; or same"),
           command.add_option("--dilation", flags.dilation, "Likewise"),
           command.add_option("--groups", arguments.groups, "Default: 1"),
           command.add_flag("--ceil", arguments.ceil, "Round the output size up"),
           command.add_flag("--transposed", arguments.transposed,
                            "The weight is then InxOutxkernel"),
           command.add_option("--output-padding", flags.output_padding, "Of a transposed layer"),
       }) {
    option->needs(input);
  }

  command.option_defaults()->group("A table of layers");
  auto* table = command
                    .add_option("--table", flags.table,
                                "Columns: name n cin cout input kernel stride pad "
                                "dilation groups transposed")
                    ->excludes(input);
  command.add_option("--filter", flags.filters, "Families, or parts of names")
      ->delimiter(',')
      ->needs(table);
  command
      .add_option("--batch-divisor", flags.batch_divisor,
                  "Run each layer at batch max(1, n / this)")
      ->check(CLI::Range(1, 1 << 30))
      ->needs(table);

  command.option_defaults()->group("For a layer or a table");
  LayerSettings& settings = flags.settings;
  const auto layer_flags = {
      input,
      table,
      command.add_option("--dtype", flags.dtype, "Default: bf16 on a GPU, fp32 on a CPU")
          ->check(CLI::IsMember({"fp32", "fp16", "bf16", "fp64", "int8", "uint8"})),
      AddChoice(command, "--layout", settings.channels_first,
                {{"channels-last", false}, {"channels-first", true}}, "Default: channels-last"),
      AddChoice(command, "--pass", settings.pass,
                {{"forward", ConvProblem::FORWARD},
                 {"data-gradient", ConvProblem::DATA_GRADIENT},
                 {"weight-gradient", ConvProblem::WEIGHT_GRADIENT}},
                "Default: forward"),
      command.add_flag("--bias", settings.bias, "Add a bias, or compute its gradient"),
      command.add_flag("--direct-sum", arguments.direct_sum, "Rule out Winograd's method"),
      command.add_flag("--allow-tf32", arguments.allow_tf32, "A GPU may round fp32 to TF32"),
      command.add_flag("--batch-invariant", arguments.batch_invariant,
                       "The same bits at any batch size"),
  };

  std::vector<CLI::Option*> fusion_flags = AddFusionFlags(command, settings);
  std::ranges::copy(AddStepFlags(command, flags), std::back_inserter(fusion_flags));

  command.option_defaults()->group("Any operator's problem, as a text proto");
  auto* file = command.add_option("--problem", flags.problem_file, "In a file");
  auto* text = command.add_option("--problem-text", flags.problem_text, "On the command line")
                   ->excludes(file);
  for (auto* option : layer_flags) option->excludes(file)->excludes(text);
  for (auto* option : fusion_flags) option->excludes(file)->excludes(text);

  command.option_defaults()->group("OPTIONS");
  std::vector<CLI::Option*> added = command.get_options();
  added.erase(added.begin(), added.begin() + static_cast<ptrdiff_t>(before));
  command.add_flag("--prepack", flags.options.prepacked, "Pack the weights ahead of the runs");
  AddChoice(command, "--format", flags.tsv, {{"text", false}, {"tsv", true}}, "Default: text");
  return added;
}

CLI::Option* AddTuningFlag(CLI::App& command, Flags& flags) {
  return command.add_option("--tuning", flags.tuning_files,
                            "Prefer the choices in files that `tune` wrote");
}

void AddTuneFlags(CLI::App& tune, Flags& flags) {
  AddProblemFlags(tune, flags);
  tune.preparse_callback([&flags](size_t) { flags.candidates = kDefaultTuneCandidates; });
  tune.get_option("--candidates")
      ->description(absl::StrCat("Time this many tilings. Default: ", kDefaultTuneCandidates));
  tune.add_option("--tuning", flags.tune_into, "The file to add the winners to")->required();
  tune.add_flag("--resume", flags.resume, "Skip the problems that the file already has");
  tune.add_option("--seed", flags.conformance.seed, "Of the data");
}

using Command = std::function<absl::Status(Registry&, const Flags&)>;

void AddCommands(CLI::App& app, Flags& flags, Command& chosen) {
  const auto add = [&](const char* name, const Command& command, const char* help) -> CLI::App& {
    CLI::App& added =
        *app.add_subcommand(name, help)->callback([&chosen, command] { chosen = command; });
    added.add_option("--plugin", flags.plugins, "Load a plugin, or a folder of them");
    return added;
  };
  add("list", ListCommand, "Show plugins, operators, kernels and devices")
      .add_option("--schema", flags.schema, "Show this protobuf message's fields instead");

  CLI::App& plan =
      add("plan", PlanCommand, "Show the chosen kernel and tiling, and why the others lost");
  AddProblemFlags(plan, flags);
  AddTuningFlag(plan, flags);
  plan.add_option("--save", flags.save, "Write the plan to this file, as a text proto");

  CLI::App& run = add("run", RunCommand, "Run on seeded data, check the result and time it");
  const std::vector<CLI::Option*> planning = AddProblemFlags(run, flags);
  auto* saved =
      run.add_option("--plan", flags.plan_file, "Run a saved plan, which may have been edited");
  for (auto* option : planning) saved->excludes(option);
  saved->excludes(AddTuningFlag(run, flags));
  run.add_option("--seed", flags.conformance.seed, "Of the data");

  AddTuneFlags(add("tune", TuneCommand, "Check and time the candidates, and save the fastest"),
               flags);

  CLI::App& check = add("check", CheckCommand, "Run the conformance test on convolution kernels");
  AddDeviceFlags(check, flags);
  ConformanceOptions& conformance = flags.conformance;
  check.add_option("--problems", conformance.problems, "For each kernel")
      ->check(CLI::Range(1, 1 << 30))
      ->capture_default_str();
  check.add_option("--seed", conformance.seed, "Of the problems")->capture_default_str();
  check.add_option("--multiply-adds", conformance.multiply_adds, "The most in one problem")
      ->check(CLI::Range(1e4, 1e11))
      ->capture_default_str();
  check.add_flag("--round-results", conformance.round_results,
                 "For a kernel that transforms its input, and is exact only after rounding");
}

absl::Status Execute(const Command& command, const Flags& flags) {
  // `bazel run` starts a program somewhere else than the user is.
  if (const char* directory = std::getenv("BUILD_WORKING_DIRECTORY")) {
    std::filesystem::current_path(directory);
  }
  Registry& registry = Registry::Default();
  HALOCONV_RETURN_IF_ERROR(registry.startup_status());
  for (const std::string& path : flags.plugins) HALOCONV_RETURN_IF_ERROR(registry.Load(path));
  if (!registry.catalog().FindPlugin("cuda").ok()) {
    HALOCONV_RETURN_IF_ERROR(registry.Add(cuda::PlanningPlugin()));
  }
  for (const std::string& path : flags.tuning_files) {
    HALOCONV_RETURN_IF_ERROR(LoadTuning(path, registry));
  }
  return command(registry, flags);
}

int Main(int argc, char** argv) {
  CLI::App app("Plans, runs, tunes and checks convolutions on NVIDIA GPUs and CPUs.", "haloconv");
  Flags flags;
  Command command = nullptr;
  AddCommands(app, flags, command);
  app.require_subcommand(0, 1);
  CLI11_PARSE(app, argc, argv);
  if (command == nullptr) {
    absl::FPrintF(stderr, "%s", app.help());
    return 2;
  }
  const absl::Status status = Execute(command, flags);
  if (!status.ok()) absl::FPrintF(stderr, "haloconv: %s\n", status.message());
  return status.ok() ? 0 : 1;
}

}  // namespace
}  // namespace haloconv

int main(int argc, char** argv) {
  try {
    return haloconv::Main(argc, argv);
  } catch (const std::exception& exception) {
    absl::FPrintF(stderr, "haloconv: %s\n", exception.what());
    return 1;
  }
}
