// Whole files in and out, and the error that the examples throw.
#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>

namespace examples {

template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw std::runtime_error(message.str());
}

/// The memory of a vector or a span.
template <class Elements>
std::string_view raw_bytes(const Elements& elements) {
  return {reinterpret_cast<const char*>(elements.data()), elements.size() * sizeof(elements[0])};
}

/// An open file or folder. Every failure names it.
class File {
 public:
  File(const std::string& path, int flags) : path_(path), descriptor_(::open(path.c_str(), flags | O_CLOEXEC, 0666)) {
    require(descriptor_ >= 0, "open");
  }
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() { ::close(descriptor_); }

  /// The next bytes, or none at the end.
  [[nodiscard]] std::string read_some() const {
    std::string block(std::size_t{1} << 18, '\0');
    const ssize_t count = ::read(descriptor_, block.data(), block.size());
    require(count >= 0, "read");
    block.resize(static_cast<std::size_t>(count));
    return block;
  }

  void write(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
      require(count > 0, "write");
      bytes.remove_prefix(static_cast<std::size_t>(count));
    }
  }

  void clear() const { require(::ftruncate(descriptor_, 0) == 0, "empty"); }

  /// Gives the file another name once its contents are on the disk.
  void publish_as(const std::string& path) const {
    require(::fsync(descriptor_) == 0, "flush");
    require(::rename(path_.c_str(), path.c_str()) == 0, "rename");
  }

  /// Whether no other process holds the lock, which lasts until this closes. Some file systems have no locks at all.
  [[nodiscard]] bool try_lock() const { return ::flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK; }
  void wait_for_lock() const { require(::flock(descriptor_, LOCK_EX) == 0, "lock"); }

 private:
  void require(bool succeeded, const char* action) const {
    if (!succeeded) fail(path_, ": cannot ", action, ": ", std::strerror(errno));
  }

  std::string path_;
  int descriptor_;
};

inline std::string read_file(const std::string& path) {
  const File file(path, O_RDONLY);
  std::string contents;
  for (std::string block = file.read_some(); !block.empty(); block = file.read_some()) contents += block;
  return contents;
}

/// Whatever happens, `path` holds all of its old contents or all of the new.
inline void replace_file(const std::string& path, std::string_view contents) {
  const File file(path + ".part", O_WRONLY | O_CREAT | O_TRUNC);
  file.write(contents);
  file.publish_as(path);
}

/// Creates the folder and its parents, if need be, and returns its path.
inline std::string make_folder(const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) fail(path, ": cannot create the folder: ", error.message());
  return path;
}

/// Throws unless `folder` holds all the `names`.
inline void require_files(const std::string& folder, std::initializer_list<const char*> names) {
  if (!std::filesystem::exists(folder)) fail(folder, ": there is no such folder");
  if (!std::filesystem::is_directory(folder)) fail(folder, ": is a file; give the folder that holds it");
  std::string missing;
  for (const char* name : names) {
    if (!std::filesystem::exists(folder + "/" + name)) missing.append(missing.empty() ? "" : ", ").append(name);
  }
  if (!missing.empty()) fail(folder, ": the folder lacks ", missing);
}

}  // namespace examples
