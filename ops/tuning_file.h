// Tuning files, which `haloconv tune` writes. docs/tuning.md is the guide.
//
//   absl::Status loaded = LoadTuning("tuning.txtpb");  // Later plans prefer its entries.
#ifndef HALOCONV_OPS_TUNING_FILE_H_
#define HALOCONV_OPS_TUNING_FILE_H_

#include <filesystem>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ops/registry.h"
#include "proto/tuning.pb.h"

namespace haloconv {

inline constexpr int kTuningFormatVersion = 1;

absl::StatusOr<std::vector<TuningEntry>> ReadTuning(const std::filesystem::path& path,
                                                    const Registry& registry = Registry::Default());

// Adds all of a file's entries to the registry, or none.
absl::Status LoadTuning(const std::filesystem::path& path,
                        Registry& registry = Registry::Default());

// Merges entries into a file, which need not exist. Many threads and processes may do so at once.
// A file that cannot be read is left as it is.
absl::Status SaveTuning(absl::Span<const TuningEntry> entries, const std::filesystem::path& path,
                        const Registry& registry = Registry::Default());

}  // namespace haloconv

#endif  // HALOCONV_OPS_TUNING_FILE_H_
