// Loads shared libraries. None is ever unloaded.
#ifndef HALOCONV_PLATFORM_SHARED_LIBRARY_H_
#define HALOCONV_PLATFORM_SHARED_LIBRARY_H_

#include <filesystem>

#include "absl/status/statusor.h"

namespace haloconv {

// Loads exactly the file at `path`, with no search, and returns the address of `symbol`.
absl::StatusOr<void*> LoadSymbol(const std::filesystem::path& path, const char* symbol);

// The folder of the executable or shared library that holds this code.
std::filesystem::path OwnDirectory();

}  // namespace haloconv

#endif  // HALOCONV_PLATFORM_SHARED_LIBRARY_H_
