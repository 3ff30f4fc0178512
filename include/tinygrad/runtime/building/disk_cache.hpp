// Compiled kernels, kept between runs. They are code that will be run, so nothing doubtful is ever returned,
// and every failure is a miss.
#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/base/error.hpp"
#include "tinygrad/base/hash.hpp"
#include "tinygrad/base/posix_file.hpp"
#include "tinygrad/base/settings.hpp"
#include "tinygrad/base/system.hpp"
#include "tinygrad/base/text.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

/// The folder that `Settings::cache` stands for; empty for none.
inline std::string kernel_cache_folder(const std::string& setting) {
  if (!setting.empty()) return setting == "0" ? "" : setting;
  const std::string caches = environment_text("XDG_CACHE_HOME");
  if (caches.starts_with('/')) return caches + "/tinygrad.hpp";
  const std::string home = environment_text("HOME");
  return home.empty() ? "" : home + "/.cache/tinygrad.hpp";
}

/// Sixteen hexadecimal digits. Each step is a bijection, so damage within one word always shows.
TINYGRAD_OUTLINE inline std::string checksum_text(std::string_view bytes) {
  u64 hash = scramble(bytes.size() + golden_ratio);
  for (std::size_t start = 0; start < bytes.size(); start += sizeof(u64)) {
    u64 word = 0;
    std::memcpy(&word, bytes.data() + start, std::min(sizeof word, bytes.size() - start));
    hash = scramble(hash ^ word);
  }
  std::string digits;
  for (int shift = 60; shift >= 0; shift -= 4) digits += "0123456789abcdef"[(hash >> shift) & 15];
  return digits;
}

/// An entry is one file: a checksum of the rest, the format's version, the whole key, and the value.
/// Any number of threads and processes may share a folder.
class DiskCache {
 public:
  static constexpr i64 default_capacity = i64{256} << 20;

  /// With an empty `folder` nothing is kept.
  explicit DiskCache(std::string folder, i64 capacity = default_capacity)
      : folder_(std::move(folder)), capacity_(capacity) {}

  /// Empty on a miss.
  [[nodiscard]] std::string load(std::string_view key) const {
    const OpenFile folder(folder_, O_RDONLY | O_DIRECTORY);
    if (!is_private(folder)) return {};
    const OpenFile file(file_name(key), O_RDONLY | O_NOFOLLOW | O_NONBLOCK, folder.descriptor());
    if (!is_private(file) || size_of(file) > capacity_) return {};  // A damaged size could exceed the memory.
    const std::string contents = file.read_all();
    std::string_view entry = contents;
    const std::string_view checksum = take_field(entry, '\n');
    const std::string heading = heading_for(key);
    if (checksum != checksum_text(entry) || !entry.starts_with(heading)) return {};
    ::futimens(file.descriptor(), nullptr);  // eviction goes by the time of last use
    return std::string(entry.substr(heading.size()));
  }

  void store(std::string_view key, std::string_view value) {
    create_parent_folders(folder_ + '/', 0700);
    const OpenFile folder(folder_, O_RDONLY | O_DIRECTORY);
    if (!is_private(folder)) return;
    const std::string entry = text_of(heading_for(key), value);
    const std::string contents = text_of(checksum_text(entry), '\n', entry);
    write_atomically(folder.descriptor(), file_name(key), contents);
    // Listing the folder is slow, so it is done at a process's first store, and then only now and again.
    if ((bytes_until_trim_ -= static_cast<i64>(contents.size())) < 0) {
      bytes_until_trim_ = capacity_ / 4;
      trim(capacity_ - capacity_ / 4);
    }
  }

  /// The path of a file that holds just `bytes`, and that is the same file for later processes. Empty if there is none.
  [[nodiscard]] std::string lasting_copy_of(std::string_view bytes) const {
    create_parent_folders(folder_ + '/', 0700);
    const OpenFile folder(folder_, O_RDONLY | O_DIRECTORY);
    if (!is_private(folder)) return {};
    const std::string name = "library-" + file_name(bytes);
    const auto is_sound = [&] {
      const OpenFile file(name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK, folder.descriptor());
      return is_private(file) && size_of(file) == static_cast<i64>(bytes.size()) && file.read_all() == bytes;
    };
    if (is_sound()) return text_of(folder_, '/', name);
    write_atomically(folder.descriptor(), name, bytes);
    return is_sound() ? text_of(folder_, '/', name) : "";
  }

  /// For people: the folder, or why none is used.
  [[nodiscard]] std::string description() const {
    if (folder_.empty()) return "none";
    struct stat status {};
    if (::stat(folder_.c_str(), &status) != 0) return folder_;
    const std::string_view objection = S_ISDIR(status.st_mode) ? objection_to(status) : "it is not a folder";
    return objection.empty() ? folder_ : text_of(folder_, " (refused: ", objection, ')');
  }

 private:
  /// Eviction removes no file without this ending, as the folder may hold others.
  static constexpr std::string_view suffix = ".tinygrad-kernel";

  static std::string file_name(std::string_view key) { return text_of(checksum_text(key), suffix); }
  static std::string heading_for(std::string_view key) { return text_of("version 1\n", key.size(), '\n', key); }

  /// Why a folder or an entry cannot be trusted; empty if it can.
  static std::string_view objection_to(const struct stat& status) {
    if (status.st_uid != ::geteuid()) return "it belongs to another user";
    return (status.st_mode & (S_IWGRP | S_IWOTH)) != 0 ? "others can write to it" : "";
  }

  /// Asks about the open file rather than its path, so that nothing can be swapped in after the check.
  static bool is_private(const OpenFile& file) {
    struct stat status {};
    return file && ::fstat(file.descriptor(), &status) == 0 && objection_to(status).empty();
  }

  static i64 size_of(const OpenFile& file) {
    struct stat status {};
    return ::fstat(file.descriptor(), &status) == 0 ? status.st_size : 0;
  }

  static void write_atomically(int folder, const std::string& name, std::string_view contents) {
    const std::string draft = text_of("draft-", thread_number(), '-', name);
    const bool written = OpenFile(draft, O_WRONLY | O_CREAT | O_EXCL, folder).write_all(contents);
    if (!written || ::renameat(folder, draft.c_str(), folder, name.c_str()) != 0) ::unlinkat(folder, draft.c_str(), 0);
  }

  /// Keeps the most recently used entries that fit in `room` bytes.
  TINYGRAD_OUTLINE void trim(i64 room) const {
    DIR* const listing = ::opendir(folder_.c_str());
    if (listing == nullptr) return;
    struct File {
      std::string name;
      i64 bytes;
      i64 last_use;  ///< in microseconds
    };
    Vector<File> files;
    while (const dirent* item = ::readdir(listing)) {
      struct stat status {};
      if (!std::string_view(item->d_name).ends_with(suffix)) continue;
      if (::fstatat(::dirfd(listing), item->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0) continue;
      const timespec used = time_of_last_change(status);
      const i64 microseconds = used.tv_sec * 1'000'000 + used.tv_nsec / 1000;
      files.push_back({item->d_name, status.st_size, microseconds});
    }
    sort(files, [](const File& a, const File& b) { return a.last_use > b.last_use; });
    for (const File& file : files) {
      room -= file.bytes;
      if (room < 0) ::unlinkat(::dirfd(listing), file.name.c_str(), 0);
    }
    ::closedir(listing);
  }

  std::string folder_;
  i64 capacity_;
  std::atomic<i64> bytes_until_trim_ = 0;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
