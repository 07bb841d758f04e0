// Reads text files, and writes them so that a crash leaves either the old contents or the new.
#ifndef HALOCONV_OPS_TEXT_FILE_H_
#define HALOCONV_OPS_TEXT_FILE_H_

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace haloconv {

inline constexpr int64_t kMaxTextFileBytes = int64_t{16} << 20;

// Reads UTF-8, with or without a byte-order mark. Line ends of any kind become line feeds.
absl::StatusOr<std::string> ReadTextFile(const std::filesystem::path& path);

// Replaces the file whole, or not at all. It keeps its permissions, and a link to it stays a link.
absl::Status ReplaceTextFile(const std::filesystem::path& path, std::string_view text);

// Replaces the file's text with edit(text). Updates of one file take turns, across threads and
// processes. A file that does not exist begins empty.
absl::Status UpdateTextFile(const std::filesystem::path& path,
                            absl::FunctionRef<absl::StatusOr<std::string>(std::string_view)> edit);

}  // namespace haloconv

#endif  // HALOCONV_OPS_TEXT_FILE_H_
