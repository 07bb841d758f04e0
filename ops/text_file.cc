#include "ops/text_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <random>
#include <system_error>

#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "platform/status.h"

namespace haloconv {
namespace {

class OpenFile {
 public:
  OpenFile(const std::filesystem::path& path, int flags)
      : descriptor_(open(path.c_str(), flags | O_CLOEXEC, 0666)) {}
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() {
    if (ok()) close(descriptor_);
  }

  bool ok() const { return descriptor_ >= 0; }
  int descriptor() const { return descriptor_; }

  bool Write(std::string_view text) const {
    while (!text.empty()) {
      const ssize_t written = TEMP_FAILURE_RETRY(write(descriptor_, text.data(), text.size()));
      if (written < 0) return false;
      text.remove_prefix(written);
    }
    return true;
  }

 private:
  const int descriptor_;
};

absl::Status CannotWrite(const std::filesystem::path& path, int cause = errno) {
  return absl::ErrnoToStatus(cause, absl::StrCat("cannot write ", path.native()));
}

absl::Status CheckRegularOrAbsent(const std::filesystem::path& path) {
  std::error_code error;
  if (std::filesystem::exists(path, error) && !std::filesystem::is_regular_file(path, error)) {
    return Invalid("cannot write ", path.native(), ": it is not a regular file");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> ReadTextFile(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text;
  for (char block[4096]; file && std::ssize(text) <= kMaxTextFileBytes;) {
    text.append(block, file.read(block, sizeof(block)).gcount());
  }
  if (std::ssize(text) > kMaxTextFileBytes) {
    return Invalid(path.native(), " is larger than the limit of 16 MiB");
  }
  if (!file.eof()) return absl::ErrnoToStatus(errno, absl::StrCat("cannot read ", path.native()));
  if (text.contains('\0')) {
    return Invalid(path.native(), " is not UTF-8 text; save it as UTF-8");
  }
  return absl::StrReplaceAll(absl::StripPrefix(text, "\xEF\xBB\xBF"),
                             {{"\r\n", "\n"}, {"\r", "\n"}});
}

absl::Status ReplaceTextFile(const std::filesystem::path& path, std::string_view text) {
  HALOCONV_RETURN_IF_ERROR(CheckRegularOrAbsent(path));
  if (std::ssize(text) > kMaxTextFileBytes) {
    return Invalid(path.native(), " would grow larger than the limit of 16 MiB");
  }
  std::error_code error;
  const std::filesystem::path target = std::filesystem::weakly_canonical("." / path, error);
  if (error) return CannotWrite(path, error.value());

  const std::string draft = absl::StrCat(target.native(), ".", std::random_device()(), ".tmp");
  const OpenFile file(draft, O_WRONLY | O_CREAT | O_EXCL);
  if (!file.ok()) return CannotWrite(path);
  if (struct stat old; stat(target.c_str(), &old) == 0) fchmod(file.descriptor(), old.st_mode);
  if (!file.Write(text) || fsync(file.descriptor()) != 0 ||
      rename(draft.c_str(), target.c_str()) != 0) {
    const int cause = errno;
    unlink(draft.c_str());
    return CannotWrite(path, cause);
  }
  // Makes the new name last. Some file systems cannot, and the file is whole either way.
  fsync(OpenFile(target.parent_path(), O_RDONLY).descriptor());
  return absl::OkStatus();
}

absl::Status UpdateTextFile(const std::filesystem::path& path,
                            absl::FunctionRef<absl::StatusOr<std::string>(std::string_view)> edit) {
  HALOCONV_RETURN_IF_ERROR(CheckRegularOrAbsent(path));
  while (true) {
    const OpenFile file(path, O_RDWR | O_CREAT);
    struct stat locked;
    struct stat named;
    if (!file.ok() || TEMP_FAILURE_RETRY(flock(file.descriptor(), LOCK_EX)) != 0 ||
        fstat(file.descriptor(), &locked) != 0 || stat(path.c_str(), &named) != 0) {
      return CannotWrite(path);
    }
    // The update before ours replaced the file that we waited for.
    if (locked.st_ino != named.st_ino) continue;
    HALOCONV_ASSIGN_OR_RETURN(const std::string before, ReadTextFile(path));
    HALOCONV_ASSIGN_OR_RETURN(const std::string after, edit(before));
    return after == before ? absl::OkStatus() : ReplaceTextFile(path, after);
  }
}

}  // namespace haloconv
