// A progress bar on standard error, if that is a terminal.
#ifndef HALOCONV_TOOLS_PROGRESS_H_
#define HALOCONV_TOOLS_PROGRESS_H_

#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <string>
#include <string_view>

#include "absl/strings/str_format.h"

namespace haloconv {

inline void ShowProgress(int64_t done, int64_t total, std::string_view label) {
  constexpr int64_t kWidth = 30;
  if (total < 2 || isatty(STDERR_FILENO) == 0) return;
  absl::FPrintF(stderr, "\r\033[K[%-*s] %d/%d %.36s", kWidth,
                std::string(kWidth * done / total, '#'), done, total, label);
}

// Call before printing anything else.
inline void ClearProgress() {
  if (isatty(STDERR_FILENO) != 0) absl::FPrintF(stderr, "\r\033[K");
}

}  // namespace haloconv

#endif  // HALOCONV_TOOLS_PROGRESS_H_
