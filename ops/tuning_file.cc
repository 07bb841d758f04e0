#include "ops/tuning_file.h"

#include <string>
#include <string_view>

#include "absl/strings/ascii.h"
#include "google/protobuf/text_format.h"
#include "ops/text_file.h"
#include "ops/text_format.h"
#include "ops/tuning.h"
#include "platform/status.h"

namespace haloconv {
namespace {

absl::Status CheckEntries(absl::Span<const TuningEntry> entries, const Registry& registry) {
  for (size_t i = 0; i < entries.size(); ++i) {
    HALOCONV_RETURN_IF_ERROR(Annotate(CheckTuningEntry(entries[i], registry), "entry ", i + 1));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<TuningEntry>> ParseEntries(std::string_view text,
                                                      const std::filesystem::path& path,
                                                      const Registry& registry) {
  // A new file is empty until its first update ends.
  if (absl::StripAsciiWhitespace(text).empty()) return std::vector<TuningEntry>();
  TuningFile file;
  HALOCONV_RETURN_IF_ERROR(ParseVersioned(text, path, kTuningFormatVersion, file, registry));
  if (file.format_version() < 1) {
    return Invalid(path.native(), " is not a tuning file: it has no format_version");
  }
  std::vector<TuningEntry> entries(file.entries().begin(), file.entries().end());
  HALOCONV_RETURN_IF_ERROR(Annotate(CheckEntries(entries, registry), path.native()));
  return entries;
}

std::string FileText(const Tuning& tuning) {
  TuningFile file;
  file.set_format_version(kTuningFormatVersion);
  file.mutable_entries()->Add(tuning.entries().begin(), tuning.entries().end());
  // Not ToText: a device's Any must stay as bytes, for readers that lack its plugin.
  std::string text;
  static_cast<void>(google::protobuf::TextFormat::Printer().PrintToString(file, &text));
  return absl::StrCat("# proto-message: haloconv.TuningFile\n", text);
}

}  // namespace

absl::StatusOr<std::vector<TuningEntry>> ReadTuning(const std::filesystem::path& path,
                                                    const Registry& registry) {
  HALOCONV_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path));
  return ParseEntries(text, path, registry);
}

absl::Status LoadTuning(const std::filesystem::path& path, Registry& registry) {
  HALOCONV_ASSIGN_OR_RETURN(const auto entries, ReadTuning(path, registry));
  registry.AddTuning(entries);
  return absl::OkStatus();
}

absl::Status SaveTuning(absl::Span<const TuningEntry> entries, const std::filesystem::path& path,
                        const Registry& registry) {
  HALOCONV_RETURN_IF_ERROR(CheckEntries(entries, registry));
  return UpdateTextFile(path, [&](std::string_view text) -> absl::StatusOr<std::string> {
    HALOCONV_ASSIGN_OR_RETURN(const auto earlier, ParseEntries(text, path, registry));
    if (entries.empty() && !earlier.empty()) return std::string(text);
    Tuning merged;
    merged.Add(earlier, registry);
    merged.Add(entries, registry);
    return FileText(merged);
  });
}

}  // namespace haloconv
