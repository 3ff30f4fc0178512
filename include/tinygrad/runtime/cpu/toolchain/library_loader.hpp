// Turns the bytes of a shared library into callable functions with the system's loader, where there is no ELF.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <string>
#include <string_view>

#include "tinygrad/base/dynamic_loader.hpp"
#include "tinygrad/base/error.hpp"
#include "tinygrad/base/posix_file.hpp"
#include "tinygrad/runtime/building/disk_cache.hpp"
#include "tinygrad/runtime/cpu/toolchain/spawned_compiler.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

class LoadedLibrary {
 public:
  LoadedLibrary(std::string_view bytes, const DiskCache& cache) : handle_(opened(bytes, cache)) {}
  LoadedLibrary(const LoadedLibrary&) = delete;
  LoadedLibrary& operator=(const LoadedLibrary&) = delete;
  ~LoadedLibrary() { handle_.close(); }

  [[nodiscard]] const void* function(const std::string& name) const {
    const void* const address = handle_.find(name.c_str());
    if (address == nullptr) fail("kernel loader", "the library has no function \"", name, "\"");
    return address;
  }

 private:
  /// macOS scans each file that it has not loaded before, which is slow. So only if the cache has no room for one, or
  /// another process has just evicted it, does a file exist only while it is being opened.
  static LibraryHandle opened(std::string_view bytes, const DiskCache& cache) {
    if (const std::string kept = cache.lasting_copy_of(bytes); !kept.empty()) {
      if (LibraryHandle handle(kept); handle) return handle;
    }
    const CompilationFiles files;
    // The loader takes a path that it has seen for the same library, and a temporary folder's name may come again.
    const std::string path = text_of(files.folder, '/', checksum_text(bytes));
    if (!OpenFile(path, O_WRONLY | O_CREAT).write_all(bytes)) {
      ::unlink(path.c_str());
      fail("TMPDIR", "cannot write ", path);
    }
    LibraryHandle handle(path);
    ::unlink(path.c_str());
    if (!handle) fail("kernel loader", handle.problem());
    return handle;
  }

  LibraryHandle handle_;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
