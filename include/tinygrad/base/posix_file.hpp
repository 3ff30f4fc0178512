// Files through POSIX calls: <filesystem> and <fstream> would add a second to every header-only build.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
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
  /// Takes over what `open` returned.
  explicit OpenFile(int descriptor) : descriptor_(descriptor) {}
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
    constexpr std::size_t most_at_once = std::size_t{1} << 30;  // macOS refuses 2 GiB
    while (!bytes.empty()) {
      const ssize_t count = ::write(descriptor_, bytes.data(), bytes.substr(0, most_at_once).size());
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

/// Makes each folder that `path` names before its last slash, as far as it can.
inline void create_parent_folders(const std::string& path, mode_t mode) {
  for (std::size_t end = path.find('/', 1); end != std::string::npos; end = path.find('/', end + 1))
    ::mkdir(path.substr(0, end).c_str(), mode);
}

}  // namespace tinygrad::detail
