// Replaces files that belong together. All are written in full before any takes its name, and if one cannot take it,
// those before it get their old contents back. So after a failure every path is as it was.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <string>
#include <string_view>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/io/atomic_save.hpp"

namespace tinygrad::detail::io {

/// Swaps two files by way of a third name, so `target` is absent for a moment. A failure sets `errno`.
inline bool swap_in_steps(const std::string& source, const std::string& target) {
  std::string aside;
  const int reserved = create_beside(source, 0600, aside);
  if (reserved < 0) return false;
  ::close(reserved);
  const auto move = [](const std::string& from, const std::string& to) {
    return ::rename(from.c_str(), to.c_str()) == 0;
  };
  const bool is_aside = move(target, aside);
  if (is_aside && move(source, target)) {
    move(aside, source);
    return true;
  }
  const int cause = errno;
  if (is_aside) {
    move(aside, target);
  } else {
    ::unlink(aside.c_str());
  }
  errno = cause;
  return false;
}

/// In one step where the file system can.
inline bool swap_files(const std::string& source, const std::string& target) {
#if defined(RENAME_EXCHANGE)
  if (::renameat2(AT_FDCWD, source.c_str(), AT_FDCWD, target.c_str(), RENAME_EXCHANGE) == 0) return true;
#elif defined(RENAME_SWAP)
  if (::renamex_np(source.c_str(), target.c_str(), RENAME_SWAP) == 0) return true;
#endif
  return swap_in_steps(source, target);
}

class FileSet {
 public:
  /// Writes the bytes beside `path`, which does not change yet.
  void add(const std::string& path, Span<const std::string_view> parts) { files_.emplace_back(path, parts); }

  void commit() && {
    Vector<Placed> placed;
    placed.reserve(files_.size());
    try {
      for (StagedFile& file : files_) {
        if (file.is_waiting()) placed.push_back(place(file));
      }
    } catch (...) {
      for (; !placed.empty(); placed.pop_back()) take_back(placed.back());
      throw;
    }
    for (const Placed& each : placed) flush_folder_of(each.file.target());
  }

 private:
  struct Placed {
    const StagedFile& file;
    bool has_predecessor;  ///< which now has the temporary name, and is deleted with it
  };

  static Placed place(StagedFile& file) {
    if (::access(file.target().c_str(), F_OK) != 0) {
      file.move_into_place();
      return {file, false};
    }
    if (!swap_files(file.temporary(), file.target())) fail_with_errno(file.path(), "move the new file into place");
    return {file, true};
  }

  static void take_back(const Placed& placed) {
    if (placed.has_predecessor) {
      ::rename(placed.file.temporary().c_str(), placed.file.target().c_str());
    } else {
      ::unlink(placed.file.target().c_str());
    }
  }

  StableVector<StagedFile> files_;
};

}  // namespace tinygrad::detail::io
