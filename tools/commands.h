// The command line's commands and what they share. Each prints its own results.
#ifndef HALOCONV_TOOLS_COMMANDS_H_
#define HALOCONV_TOOLS_COMMANDS_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "haloconv.h"
#include "tools/conformance/conformance.h"
#include "tools/layer_table.h"

namespace haloconv {

// main.cc says what each one means.
struct Flags {
  std::vector<std::string> plugins;
  std::string device;
  int threads = 0;

  std::string operator_name = "conv";
  std::string input;
  std::string weight;
  std::string stride = "1";
  std::string padding = "0";
  std::string dilation = "1";
  std::string output_padding = "0";
  std::string padding_mode = "zeros";
  std::string upsample = "1";
  std::string crop = "0";
  ConvArguments arguments;
  std::string dtype;
  LayerSettings settings;
  std::string problem_file;
  std::string problem_text;
  std::string table;
  std::vector<std::string> filters;
  int64_t batch_divisor = 1;
  std::string plan_file;

  PlanOptions options;
  int candidates = 1;
  bool tsv = false;
  std::string save;
  std::vector<std::string> tuning_files;
  std::string tune_into;
  bool resume = false;
  std::string schema;
  ConformanceOptions conformance;
};

struct NamedProblem {
  std::string family;
  std::string name;
  std::unique_ptr<google::protobuf::Message> problem;
};

// The device that the flags name, or else the first GPU, or else the CPU.
absl::StatusOr<Device> ChooseDevice(const Registry& registry, const Flags& flags);

// With --threads applied. `stored` admits the descriptions of devices that are not here.
absl::StatusOr<DeviceDescription> ChooseDescription(const Registry& registry, const Flags& flags,
                                                    bool stored);

absl::StatusOr<std::vector<NamedProblem>> ChooseProblems(const Registry& registry,
                                                         const Flags& flags,
                                                         const DeviceDescription& device);

// Shows progress through a table, and goes on after a layer fails.
absl::Status ForEachProblem(const Flags& flags, absl::Span<const NamedProblem> problems,
                            absl::FunctionRef<absl::Status(const NamedProblem&)> visit);

void PrintFailure(const NamedProblem& named, std::string_view message);

// "cuda:0, NVIDIA H200".
std::string DeviceLine(const DeviceDescription& device);

absl::Status ListCommand(const Registry& registry, const Flags& flags);
absl::Status PlanCommand(const Registry& registry, const Flags& flags);
absl::Status RunCommand(const Registry& registry, const Flags& flags);
absl::Status TuneCommand(Registry& registry, const Flags& flags);
absl::Status CheckCommand(const Registry& registry, const Flags& flags);

}  // namespace haloconv

#endif  // HALOCONV_TOOLS_COMMANDS_H_
