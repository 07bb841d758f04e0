#include "platform/shared_library.h"

#include <dlfcn.h>
#include <link.h>

#include <cstring>
#include <fstream>
#include <system_error>

#include "platform/status.h"

namespace haloconv {
namespace {

// dlopen maps segments without checking the file's size, and then dies of SIGBUS.
bool IsTruncatedElf(const std::filesystem::path& path, uintmax_t size) {
  std::ifstream file(path, std::ios::binary);
  ElfW(Ehdr) header;
  if (!file.read(reinterpret_cast<char*>(&header), sizeof(header)) ||
      std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) {
    return false;
  }
  file.seekg(static_cast<std::streamoff>(header.e_phoff));
  for (int i = 0; i < header.e_phnum; ++i) {
    ElfW(Phdr) segment;
    if (!file.read(reinterpret_cast<char*>(&segment), sizeof(segment)) || segment.p_offset > size ||
        segment.p_filesz > size - segment.p_offset) {
      return true;
    }
  }
  return false;
}

}  // namespace

absl::StatusOr<void*> LoadSymbol(const std::filesystem::path& path, const char* symbol) {
  std::error_code error;
  const std::filesystem::path file = std::filesystem::canonical(path, error);
  const uintmax_t size = error ? 0 : std::filesystem::file_size(file, error);
  if (error) return absl::NotFoundError(error.message());
  if (IsTruncatedElf(file, size)) return Invalid("the file is truncated");
  void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return Invalid("cannot load it: ", dlerror());
  void* address = dlsym(library, symbol);
  if (address == nullptr) return Invalid("the library does not export ", symbol);
  return address;
}

std::filesystem::path OwnDirectory() {
  Dl_info info;
  link_map* object = nullptr;
  dladdr1(reinterpret_cast<void*>(&IsTruncatedElf), &info, reinterpret_cast<void**>(&object),
          RTLD_DL_LINKMAP);
  const bool in_executable = object == nullptr || object->l_name[0] == '\0';
  std::error_code error;
  return std::filesystem::canonical(in_executable ? "/proc/self/exe" : object->l_name, error)
      .parent_path();
}

}  // namespace haloconv
