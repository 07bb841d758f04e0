// Layers as people write them down: on the command line, or as the rows of a table.
#ifndef HALOCONV_TOOLS_LAYER_TABLE_H_
#define HALOCONV_TOOLS_LAYER_TABLE_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "ops/conv/problem.h"

namespace haloconv {

struct Layer {
  std::string family;
  std::string name;
  Dims input;
  Dims weight;
  ConvArguments arguments;
};

// Reads "2x32x64".
absl::StatusOr<Dims> ParseSizes(std::string_view text);

// Reads "same", or sizes of which each may be "before:after".
absl::Status ParsePadding(std::string_view text, ConvArguments& arguments);

// A header names the columns: n, cin, cout, input and kernel, and optionally family, name, stride,
// pad, dilation, groups and transposed. Tabs, commas, semicolons or spaces separate them.
// Lines end as ReadTextFile leaves them.
absl::StatusOr<std::vector<Layer>> ParseLayerTable(std::string_view text);

struct LayerSettings {
  DType dtype = DType::kFp32;
  bool channels_first = false;
  // Of the layer: the forward pass of a transposed layer is a data gradient, and the other way
  // round.
  ConvProblem::Pass pass = ConvProblem::FORWARD;
  bool bias = false;
  // Unknown for the default.
  DType result_dtype = DType::kUnknown;
  bool residual = false;
  // Zero points and the epilogue's numbers, to be merged into the problem.
  ConvProblem fusion;
};

absl::StatusOr<ConvProblem> MakeLayerProblem(const Layer& layer, const LayerSettings& settings);

}  // namespace haloconv

#endif  // HALOCONV_TOOLS_LAYER_TABLE_H_
