// Where a reader gets its bytes. An open file is read by copying, so what was read stays as it is whatever happens to
// the file, and a file that is rewritten or truncated meanwhile gives an error rather than a mixture or a signal.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <ctime>
#include <span>
#include <string>
#include <utility>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/io/bytes.hpp"
#include "tinygrad/io/descriptor.hpp"

namespace tinygrad::detail::io {

/// A regular file. Deleting it or renaming another over it does not disturb this.
class InputFile {
 public:
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  explicit InputFile(const std::string& path)
      : path_(path), file_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), path, "open"), opened_(status()) {
    if (S_ISDIR(opened_.st_mode)) fail(path, "is a folder, not a file");
    if (!S_ISREG(opened_.st_mode)) fail(path, "is a pipe or a device, not a regular file");
  }

  const std::string& path() const { return path_; }
  int number() const { return file_.descriptor(); }
  u64 size() const { return static_cast<u64>(opened_.st_size); }

  void read(u64 offset, std::span<char> rest) const {
    constexpr std::size_t most_at_once = std::size_t{1} << 30;  // macOS refuses 2 GiB
    while (!rest.empty()) {
      const ssize_t got =
          ::pread(number(), rest.data(), std::min(rest.size(), most_at_once), static_cast<off_t>(offset));
      if (got == 0) break;
      if (got < 0 && errno == EINTR) continue;
      if (got < 0) fail_with_errno(path_, "read");
      offset += static_cast<u64>(got);
      rest = rest.subspan(static_cast<std::size_t>(got));
    }
    if (!rest.empty() || has_changed()) fail(path_, "was rewritten or truncated after it was opened; load it again");
  }

 private:
  using Status = struct stat;

  Status status() const {
    Status now = {};
    if (::fstat(number(), &now) != 0) fail_with_errno(path_, "read");
    return now;
  }

  static std::timespec time_of_last_write(const Status& file) {
#ifdef __APPLE__
    return file.st_mtimespec;
#else
    return file.st_mtim;
#endif
  }

  bool has_changed() const {
    const Status now = status();
    const std::timespec before = time_of_last_write(opened_);
    const std::timespec after = time_of_last_write(now);
    return now.st_size != opened_.st_size || after.tv_sec != before.tv_sec || after.tv_nsec != before.tv_nsec;
  }

  std::string path_;
  Descriptor file_;
  Status opened_;
};

/// An open file, or a file's bytes in memory. Copies share it.
class Source {
 public:
  Source(Bytes bytes) : bytes_(std::move(bytes)) {}

  static Source open(const std::string& path) {
    Source source({});
    source.file_ = Ref<const InputFile>::make(path);
    return source;
  }

  bool is_in_memory() const { return !file_; }
  u64 size() const { return is_in_memory() ? bytes_.size : file_->size(); }

  /// A slice of what is in memory, or a copy of part of the file.
  TINYGRAD_OUTLINE Bytes read(u64 offset, u64 count) const {
    if (is_in_memory()) return bytes_.slice(offset, count);
    ensure(offset <= size() && count <= size() - offset, "a read lies outside its file");
    const Allocation copy = allocate_bytes(count, file_->path());
    file_->read(offset, {copy.start, count});
    return copy.bytes;
  }

  /// Always a copy, so it is aligned for any element.
  Bytes read_aligned(u64 offset, u64 count) const {
    const Bytes bytes = read(offset, count);
    return is_in_memory() ? copy_of(bytes.view(), "a file in memory") : bytes;
  }

  /// For a range that the file itself gave, and that a cut-off file may lack. `what` is what should be there.
  Bytes read_claimed(u64 offset, u64 count, std::string_view where, std::string_view what) const {
    require_range(offset, count, where, what);
    return read(offset, count);
  }

  void require_range(u64 offset, u64 count, std::string_view where, std::string_view what) const {
    const u64 left = size() - std::min(offset, size());
    if (offset > size() || count > left) fail_cut_off(where, what, count, left);
  }

  Bytes read_at_most(u64 offset, u64 count) const { return read(offset, std::min(count, size() - offset)); }

  /// Enough to tell the format by.
  Bytes head() const { return read_at_most(0, 1024); }

  /// Not for bytes in memory.
  void read_into(u64 offset, std::span<char> destination) const { file_->read(offset, destination); }

 private:
  Bytes bytes_;
  Ref<const InputFile> file_;
};

}  // namespace tinygrad::detail::io
