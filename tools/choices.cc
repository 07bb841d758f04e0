// From flags to a device and problems.
#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "tools/commands.h"

namespace haloconv {
namespace {

absl::StatusOr<std::vector<Layer>> LayerOfFlags(const Flags& flags) {
  Layer layer{.name = absl::StrCat(flags.input, "*", flags.weight), .arguments = flags.arguments};
  ConvArguments& arguments = layer.arguments;
  for (const auto& [flag, text, sizes] :
       {std::tuple{"--input", &flags.input, &layer.input},
        {"--weight", &flags.weight, &layer.weight},
        {"--stride", &flags.stride, &arguments.stride},
        {"--dilation", &flags.dilation, &arguments.dilation},
        {"--output-padding", &flags.output_padding, &arguments.output_padding}}) {
    const absl::StatusOr<Dims> parsed = ParseSizes(*text);
    HALOCONV_RETURN_IF_ERROR(Annotate(parsed.status(), flag));
    *sizes = *parsed;
  }
  HALOCONV_RETURN_IF_ERROR(Annotate(ParsePadding(flags.padding, arguments), "--padding"));
  return std::vector{layer};
}

absl::StatusOr<std::vector<Layer>> LayersOfTable(const Flags& flags) {
  HALOCONV_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(flags.table));
  absl::StatusOr<std::vector<Layer>> layers = ParseLayerTable(text);
  HALOCONV_RETURN_IF_ERROR(Annotate(layers.status(), flags.table));
  const auto matches = [](const Layer& layer, const std::string& filter) {
    return layer.family == filter || layer.name.contains(filter);
  };
  for (const std::string& filter : flags.filters) {
    if (std::ranges::none_of(*layers, [&](const Layer& layer) { return matches(layer, filter); })) {
      return Invalid("no layer of ", flags.table, " matches --filter ", filter);
    }
  }
  std::erase_if(*layers, [&](const Layer& layer) {
    return !flags.filters.empty() && std::ranges::none_of(flags.filters, [&](const auto& filter) {
      return matches(layer, filter);
    });
  });
  for (Layer& layer : *layers) {
    if (layer.input[0] > 0)
      layer.input[0] = std::max<int64_t>(1, layer.input[0] / flags.batch_divisor);
    layer.arguments.direct_sum = flags.arguments.direct_sum;
    layer.arguments.allow_tf32 = flags.arguments.allow_tf32;
    layer.arguments.batch_invariant = flags.arguments.batch_invariant;
  }
  return layers;
}

absl::Status AddSteps(const Flags& flags, ConvArguments& arguments) {
  arguments.joined_channels = flags.arguments.joined_channels;
  for (const auto& [flag, text, sizes] :
       {std::tuple{"--upsample", &flags.upsample, &arguments.upsampling},
        {"--crop", &flags.crop, &arguments.crop}}) {
    const absl::StatusOr<Dims> parsed = ParseSizes(*text);
    HALOCONV_RETURN_IF_ERROR(Annotate(parsed.status(), flag));
    *sizes = *parsed;
  }
  arguments.padding_mode = {};
  for (const std::string_view name : absl::StrSplit(flags.padding_mode, ',')) {
    HALOCONV_ASSIGN_OR_RETURN(const int64_t mode, ParsePaddingMode(name));
    arguments.padding_mode.push_back(mode);
  }
  return absl::OkStatus();
}

absl::StatusOr<NamedProblem> ProblemOfText(const Registry& registry, const Flags& flags) {
  HALOCONV_ASSIGN_OR_RETURN(const OperatorEntry* op,
                            registry.catalog().FindOperator(flags.operator_name));
  const bool in_file = !flags.problem_file.empty();
  HALOCONV_ASSIGN_OR_RETURN(const std::string text,
                            in_file ? ReadTextFile(flags.problem_file) : flags.problem_text);
  NamedProblem named{.name = in_file ? flags.problem_file : flags.operator_name,
                     .problem{op->problem->New()}};
  HALOCONV_RETURN_IF_ERROR(Annotate(ParseText(text, *named.problem, registry),
                                    in_file ? flags.problem_file : "--problem-text"));
  return named;
}

}  // namespace

absl::StatusOr<Device> ChooseDevice(const Registry& registry, const Flags& flags) {
  if (StoredDevice(flags.device).has_value()) {
    return Invalid(flags.device, " is a stored description, only for `plan`; use cuda or cuda:N");
  }
  if (!flags.device.empty()) return registry.FindDevice(flags.device);
  absl::StatusOr<Device> gpu = registry.FindDevice("cuda");
  const bool usable = gpu.ok() && gpu->description().cuda().compute_capability() >= 80;
  return usable ? gpu : registry.FindDevice("cpu");
}

absl::StatusOr<DeviceDescription> ChooseDescription(const Registry& registry, const Flags& flags,
                                                    bool stored) {
  if (const auto description = StoredDevice(flags.device); stored && description)
    return *description;
  const absl::StatusOr<Device> device = ChooseDevice(registry, flags);
  if (!device.ok()) {
    if (!stored) return device.status();
    return Invalid(device.status().message(),
                   "; stored descriptions: ", absl::StrJoin(StoredDeviceNames(), ", "));
  }
  DeviceDescription description = device->description();
  if (flags.threads > 0 && description.has_cpu())
    description.mutable_cpu()->set_threads(flags.threads);
  return description;
}

absl::StatusOr<std::vector<NamedProblem>> ChooseProblems(const Registry& registry,
                                                         const Flags& flags,
                                                         const DeviceDescription& device) {
  std::vector<NamedProblem> problems;
  if (!flags.problem_file.empty() || !flags.problem_text.empty()) {
    HALOCONV_ASSIGN_OR_RETURN(problems.emplace_back(), ProblemOfText(registry, flags));
    return problems;
  }
  if (flags.table.empty() && flags.input.empty()) {
    return Invalid("give a problem: --input and --weight, --table, --problem or --problem-text");
  }
  HALOCONV_ASSIGN_OR_RETURN(const std::vector<Layer> layers,
                            flags.table.empty() ? LayerOfFlags(flags) : LayersOfTable(flags));
  LayerSettings settings = flags.settings;
  settings.dtype = !flags.dtype.empty() ? DTypeFromName(flags.dtype)
                   : device.has_cuda()  ? DType::kBf16
                                        : DType::kFp32;
  for (Layer layer : layers) {
    HALOCONV_RETURN_IF_ERROR(AddSteps(flags, layer.arguments));
    const absl::StatusOr<ConvProblem> problem = MakeLayerProblem(layer, settings);
    if (!problem.ok())
      return flags.table.empty() ? problem.status() : Annotate(problem.status(), layer.name);
    problems.emplace_back(layer.family, layer.name, std::make_unique<ConvProblem>(*problem));
  }
  return problems;
}

}  // namespace haloconv
