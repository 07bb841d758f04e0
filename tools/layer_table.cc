#include "tools/layer_table.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "platform/status.h"
#include "tiling/step_rules.h"

namespace haloconv {
namespace {

struct Column {
  std::string_view name;
  // Null if the column is required.
  const char* fallback;
};

constexpr Column kColumns[] = {
    {"family", ""},    {"name", ""},       {"n", nullptr},      {"cin", nullptr},
    {"cout", nullptr}, {"input", nullptr}, {"kernel", nullptr}, {"stride", "1"},
    {"pad", "0"},      {"dilation", "1"},  {"groups", "1"},     {"transposed", "0"},
};

using Row = std::map<std::string_view, std::string>;

absl::StatusOr<int64_t> ParseNumber(std::string_view text) {
  int64_t value = 0;
  if (!absl::SimpleAtoi(text, &value)) return Invalid("'", text, "' is not a whole number");
  return value;
}

absl::StatusOr<std::vector<std::string>> SplitSizes(std::string_view text) {
  std::vector<std::string> parts =
      absl::StrSplit(absl::StrReplaceAll(text, {{"×", "x"}}), absl::ByAnyChar("xX,"));
  if (parts.size() >= kMaxRank) return Invalid("'", text, "' has too many sizes");
  return parts;
}

// A delimiter of ' ' stands for any run of blanks. Cells may be in double quotes.
std::vector<std::string> SplitCells(std::string_view line, char delimiter) {
  std::vector<std::string> cells(1);
  bool quoted = false;
  for (size_t i = 0; i < line.size(); ++i) {
    const char c = line[i];
    if (c == '"' && quoted && line.substr(i + 1).starts_with('"')) {
      cells.back() += line[++i];
    } else if (c == '"' && (quoted || absl::StripAsciiWhitespace(cells.back()).empty())) {
      quoted = !quoted;
    } else if (quoted || (delimiter == ' ' ? !absl::ascii_isblank(c) : c != delimiter)) {
      cells.back() += c;
    } else if (delimiter != ' ' || !cells.back().empty()) {
      cells.emplace_back();
    }
  }
  for (std::string& cell : cells) absl::StripAsciiWhitespace(&cell);
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return cells;
}

struct Header {
  char delimiter = 0;
  std::vector<std::string> names;
};

// Has no delimiter if the line is not a header.
Header ReadHeader(std::string_view line) {
  for (char delimiter : {'\t', ',', ';', '|', ' '}) {
    std::vector<std::string> names = SplitCells(absl::AsciiStrToLower(line), delimiter);
    if (std::ranges::count(names, "cin") + std::ranges::count(names, "kernel") > 0 &&
        names.size() > 2) {
      return {delimiter, std::move(names)};
    }
  }
  return {};
}

absl::Status CheckHeader(const Header& header) {
  for (const std::string& name : header.names) {
    if (!name.empty() && !std::ranges::contains(kColumns, name, &Column::name)) {
      const auto format = [](std::string* out, const Column& column) { *out += column.name; };
      return Invalid("unknown column '", name, "' (known: ", absl::StrJoin(kColumns, ", ", format),
                     ")");
    }
  }
  for (const Column& column : kColumns) {
    const auto count = std::ranges::count(header.names, column.name);
    if (count > 1) return Invalid("the column '", column.name, "' appears twice");
    if (count == 0 && column.fallback == nullptr)
      return Invalid("the column '", column.name, "' is missing");
  }
  return absl::OkStatus();
}

absl::StatusOr<Row> ReadRow(const Header& header, const std::vector<std::string>& cells) {
  if (cells.size() > header.names.size()) {
    return Invalid("it has ", cells.size(), " cells, and the header has ", header.names.size());
  }
  Row row;
  for (const Column& column : kColumns) {
    const size_t at = std::ranges::find(header.names, column.name) - header.names.begin();
    const bool in_header = at < header.names.size();
    row[column.name] = !in_header ? column.fallback : at < cells.size() ? cells[at] : "";
    if (row[column.name].empty() && (column.fallback == nullptr || *column.fallback != '\0')) {
      return Invalid(column.name, " is empty");
    }
  }
  return row;
}

absl::StatusOr<Layer> ReadLayer(Row row) {
  absl::Status status;
  const auto read = [&](std::string_view name, auto parse) {
    auto value = parse(row[name]);
    status.Update(Annotate(value.status(), name));
    return std::move(value).value_or(typename decltype(value)::value_type{});
  };
  Layer layer{.family = row["family"], .name = row["name"]};
  ConvArguments& arguments = layer.arguments;
  layer.input = {read("n", ParseNumber), read("cin", ParseNumber)};
  const int64_t out_channels = read("cout", ParseNumber);
  const Dims sizes = read("input", ParseSizes);
  const Dims kernel = read("kernel", ParseSizes);
  arguments.stride = read("stride", ParseSizes);
  arguments.dilation = read("dilation", ParseSizes);
  arguments.groups = read("groups", ParseNumber);
  status.Update(Annotate(ParsePadding(row["pad"], arguments), "pad"));
  if (!absl::SimpleAtob(row["transposed"], &arguments.transposed)) {
    status.Update(Invalid("transposed must be 0 or 1, not '", row["transposed"], "'"));
  }
  HALOCONV_RETURN_IF_ERROR(status);
  if (kernel.size() != 1 && kernel.size() != sizes.size()) {
    return Invalid("kernel must have one size or ", sizes.size(), ", not ", kernel.size());
  }
  const int64_t divided = arguments.transposed ? out_channels : layer.input[1];
  if (arguments.groups < 1 || divided % arguments.groups != 0) {
    return Invalid("groups must be at least 1 and divide cin and cout");
  }
  layer.weight = {arguments.transposed ? layer.input[1] : out_channels, divided / arguments.groups};
  for (int i = 0; i < sizes.size(); ++i) {
    layer.input.push_back(sizes[i]);
    layer.weight.push_back(kernel[kernel.size() == 1 ? 0 : i]);
  }
  return layer;
}

absl::Status ReadLine(std::string_view line, int number, Header& header,
                      std::vector<Layer>& layers) {
  if (absl::StripLeadingAsciiWhitespace(line).starts_with('#')) return absl::OkStatus();
  // Whatever stands above the header is a title.
  if (header.delimiter == 0) {
    header = ReadHeader(line);
    return header.delimiter == 0 ? absl::OkStatus() : CheckHeader(header);
  }
  const std::vector<std::string> cells = SplitCells(line, header.delimiter);
  if (cells.empty()) return absl::OkStatus();
  HALOCONV_ASSIGN_OR_RETURN(Row row, ReadRow(header, cells));
  if (row["name"].empty()) row["name"] = absl::StrCat("line ", number);
  HALOCONV_ASSIGN_OR_RETURN(layers.emplace_back(), ReadLayer(std::move(row)));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Dims> ParseSizes(std::string_view text) {
  HALOCONV_ASSIGN_OR_RETURN(const std::vector<std::string> parts, SplitSizes(text));
  Dims sizes;
  for (const std::string& part : parts) {
    const absl::StatusOr<int64_t> size = ParseNumber(part);
    if (!size.ok()) return Invalid("'", text, "' is not a list of whole numbers such as 2x32x64");
    sizes.push_back(*size);
  }
  return sizes;
}

absl::Status ParsePadding(std::string_view text, ConvArguments& arguments) {
  arguments.same = absl::AsciiStrToLower(text) == "same";
  if (arguments.same) return absl::OkStatus();
  HALOCONV_ASSIGN_OR_RETURN(const std::vector<std::string> parts, SplitSizes(text));
  arguments.padding = arguments.padding_after = {};
  for (std::string_view part : parts) {
    const size_t colon = part.find(':');
    HALOCONV_ASSIGN_OR_RETURN(const int64_t before, ParseNumber(part.substr(0, colon)));
    HALOCONV_ASSIGN_OR_RETURN(const int64_t after, ParseNumber(part.substr(colon + 1)));
    arguments.padding.push_back(before);
    arguments.padding_after.push_back(after);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Layer>> ParseLayerTable(std::string_view text) {
  const std::string lines = absl::StrReplaceAll(text, {{"\xC2\xA0", " "}});
  Header header;
  std::vector<Layer> layers;
  int number = 0;
  for (std::string_view line : absl::StrSplit(lines, '\n')) {
    ++number;
    HALOCONV_RETURN_IF_ERROR(Annotate(ReadLine(line, number, header, layers), "line ", number));
  }
  if (header.delimiter == 0)
    return Invalid("no line is a header with n, cin, cout, input and kernel");
  if (layers.empty()) return Invalid("the table has no layers");
  return layers;
}

absl::StatusOr<ConvProblem> MakeLayerProblem(const Layer& layer, const LayerSettings& settings) {
  const bool bytes = IsByte(settings.dtype);
  const auto view = [&](const Dims& shape, DType dtype) {
    return (settings.channels_first ? TensorView::ChannelsFirst : TensorView::ChannelsLast)(
        nullptr, dtype, shape, kHost);
  };
  HALOCONV_ASSIGN_OR_RETURN(
      ConvProblem problem,
      MakeConvProblem(view(layer.input, settings.dtype),
                      view(layer.weight, bytes ? DType::kInt8 : settings.dtype), nullptr,
                      layer.arguments));
  HALOCONV_ASSIGN_OR_RETURN(const Dims result, ResultShape(problem));
  const DType usual = bytes ? DType::kInt32 : settings.dtype;
  const TensorView output =
      view(result, settings.result_dtype == DType::kUnknown ? usual : settings.result_dtype);
  SetResult(output, problem);
  problem.MergeFrom(settings.fusion);
  if (settings.residual) *problem.mutable_epilogue()->mutable_residual() = SpecOf(output);
  if (settings.pass != ConvProblem::FORWARD &&
      (bytes || problem.has_epilogue() || HasSteps(problem))) {
    return Invalid("8-bit tensors and fusions are only for a layer's forward pass");
  }
  SetLayerPass(settings.pass, problem);
  if (settings.bias) problem.mutable_bias();
  return problem;
}

}  // namespace haloconv
