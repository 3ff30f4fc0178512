// Files through POSIX calls: <filesystem> and <fstream> would add a second to every header-only build.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <string>
#include <string_view>

#include "tinygrad/base/config.hpp"

namespace tinygrad::detail {

/// Owns a descriptor. One that failed to open is false, reads as empty and refuses writes.
class OpenFile {
 public:
  /// A relative `path` starts at `folder`. New files are private, and no child process inherits the descriptor.
  OpenFile(const std::string& path, int flags, int folder = AT_FDCWD)
      : descriptor_(::openat(folder, path.c_str(), flags | O_CLOEXEC, 0600)) {}
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() {
    if (*this) ::close(descriptor_);
  }

  explicit operator bool() const { return descriptor_ >= 0; }
  [[nodiscard]] int descriptor() const { return descriptor_; }

  /// Everything up to the end or the first error.
  [[nodiscard]] TINYGRAD_OUTLINE std::string read_all() const {
    std::string bytes;
    char block[16384];
    while (true) {
      const ssize_t count = ::read(descriptor_, block, sizeof block);
      if (count < 0 && errno == EINTR) continue;
      if (count <= 0) return bytes;
      bytes.append(block, static_cast<std::size_t>(count));
    }
  }

  [[nodiscard]] bool write_all(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
      if (count < 0 && errno == EINTR) continue;
      if (count <= 0) return false;
      bytes.remove_prefix(static_cast<std::size_t>(count));
    }
    return static_cast<bool>(*this);
  }

 private:
  int descriptor_;
};

/// Empty if the file cannot be read.
TINYGRAD_OUTLINE inline std::string file_contents(const std::string& path) {
  return OpenFile(path, O_RDONLY).read_all();
}

/// Removes from `text` everything up to and including the first `separator`, and returns it without the separator.
inline std::string_view take_field(std::string_view& text, char separator) {
  const std::string_view field = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(field.size() + 1, text.size()));
  return field;
}

/// The number that `text` starts with, or 0.
TINYGRAD_OUTLINE inline i64 leading_number(std::string_view text) {
  i64 number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

}  // namespace tinygrad::detail
