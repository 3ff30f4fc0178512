// Shows how far a benchmark is, on standard error, if that is a terminal.
#pragma once

#include <unistd.h>

#include <cstddef>
#include <cstdio>
#include <string>

namespace bench {

/// Stands on the current line while it lives and then erases itself, so results can be printed between two of them.
class ProgressBar {
 public:
  ProgressBar(int done, int total) {
    if (!on_terminal_) return;
    std::string bar(width * static_cast<std::size_t>(done) / static_cast<std::size_t>(total), '#');
    bar.resize(width, '-');
    std::fprintf(stderr, "[%s] %d of %d", bar.c_str(), done, total);
  }
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  ~ProgressBar() {
    if (on_terminal_) std::fputs("\r\x1b[K", stderr);
  }

 private:
  static constexpr std::size_t width = 24;
  bool on_terminal_ = ::isatty(STDERR_FILENO) == 1;
};

}  // namespace bench
