// Replaces a file in one step: the new bytes go to a file beside it, reach the disk, and then take its name.
// Whatever happens, the path holds all of the old bytes or all of the new, and mappings of the old file stay valid.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <string>
#include <string_view>
#include <utility>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/io/descriptor.hpp"

namespace tinygrad::detail::io {

/// With its final slash; empty for a bare file name.
inline std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

/// Renaming onto a symbolic link would replace the link. Unlike `realpath`, this also follows one that dangles.
inline std::string follow_links(const std::string& path) {
  constexpr int most_links = 40;
  std::string target = path;
  for (int links = 0; links <= most_links; ++links) {
    char link[4096];
    const ssize_t length = ::readlink(target.c_str(), link, sizeof link);
    if (length <= 0) return target;
    target = link[0] == '/' ? std::string() : folder_of(target);
    target.append(link, static_cast<std::size_t>(length));
  }
  fail(path, "cannot save: too many levels of symbolic links");
}

inline void write_all(const Descriptor& file, Span<const std::string_view> parts, std::string_view path) {
  for (const std::string_view part : parts) {
    if (!file.write_all(part)) fail_with_errno(path, "write");
  }
}

/// Opens a file that did not exist, beside `target`, and stores its path in `created`.
inline int create_beside(const std::string& target, mode_t mode, std::string& created) {
  constexpr std::size_t longest_stem = 200;  // a file name has 255 bytes at most
  const std::string stem = target.substr(0, folder_of(target).size() + longest_stem);
  for (int attempt = 0;; ++attempt) {
    created = text_of(stem, '.', ::getpid(), '-', attempt, ".tmp");
    const int number = ::open(created.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (number >= 0 || errno != EEXIST) return number;
  }
}

/// As far as allowed: only root may give a file away, and some file systems have no permissions.
inline void inherit_access(const Descriptor& file, const struct stat& old) {
  const bool has_same_group = ::fchown(file.descriptor(), old.st_uid, old.st_gid) == 0 ||
                              ::fchown(file.descriptor(), static_cast<uid_t>(-1), old.st_gid) == 0;
  // What the old group was allowed must not pass to another.
  ::fchmod(file.descriptor(), old.st_mode & (has_same_group ? 0777 : 0707));
}

/// On macOS `fsync` stops at the drive's cache. Not every file system there can do better.
inline bool flush_to_disk(const Descriptor& file) {
#ifdef F_FULLFSYNC
  if (::fcntl(file.descriptor(), F_FULLFSYNC) == 0) return true;
#endif
  return ::fsync(file.descriptor()) == 0;
}

/// Makes a rename survive a power cut. Not every file system can, and the save has succeeded either way.
inline void flush_folder_of(const std::string& path) {
  const int folder = ::open((folder_of(path) + '.').c_str(), O_RDONLY | O_CLOEXEC);
  if (folder < 0) return;
  ::fsync(folder);
  ::close(folder);
}

/// New contents for `path`, on the disk under a temporary name. Whatever has that name is deleted with this.
class StagedFile {
 public:
  StagedFile(std::string path, Span<const std::string_view> parts) : path_(std::move(path)) {
    struct stat old = {};
    const bool exists = ::stat(path_.c_str(), &old) == 0;
    if (exists && S_ISDIR(old.st_mode)) fail(path_, "is a folder, not a file");
    if (exists && !S_ISREG(old.st_mode)) {
      // A pipe or a device has no contents to keep, and must not be replaced by a file.
      write_all(Descriptor(::open(path_.c_str(), O_WRONLY | O_CLOEXEC), path_, "open"), parts, path_);
      return;
    }
    // A rename needs only the folder's permission, but a read-only file is meant to be kept.
    if (exists && ::faccessat(AT_FDCWD, path_.c_str(), W_OK, AT_EACCESS) != 0) fail_with_errno(path_, "write");

    target_ = follow_links(path_);
    const Descriptor file(create_beside(target_, exists ? 0600 : 0666, temporary_), path_,
                          "create a file in its folder");
    try {
      if (exists) inherit_access(file, old);
      write_all(file, parts, path_);
      if (!flush_to_disk(file)) fail_with_errno(path_, "flush to disk");
    } catch (...) {
      ::unlink(temporary_.c_str());
      throw;
    }
  }
  StagedFile(const StagedFile&) = delete;
  StagedFile& operator=(const StagedFile&) = delete;
  ~StagedFile() {
    if (is_waiting()) ::unlink(temporary_.c_str());
  }

  /// False once it has moved, and for a pipe or a device, which has its bytes already.
  [[nodiscard]] bool is_waiting() const { return !temporary_.empty(); }
  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] const std::string& target() const { return target_; }
  [[nodiscard]] const std::string& temporary() const { return temporary_; }

  void move_into_place() {
    if (::rename(temporary_.c_str(), target_.c_str()) != 0) fail_with_errno(path_, "move the new file into place");
    temporary_.clear();
  }

 private:
  std::string path_;
  std::string target_;  ///< where the path's links lead
  std::string temporary_;
};

inline void save_atomically(const std::string& path, Span<const std::string_view> parts) {
  StagedFile file(path, parts);
  if (!file.is_waiting()) return;
  file.move_into_place();
  flush_folder_of(file.target());
}

}  // namespace tinygrad::detail::io
