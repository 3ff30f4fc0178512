// Turns the bytes of a shared library into callable functions with the system's loader, where there is no ELF.
#pragma once

#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <string>
#include <string_view>

#include "tinygrad/base/error.hpp"
#include "tinygrad/base/posix_file.hpp"
#include "tinygrad/runtime/cpu/spawned_compiler.hpp"
#include "tinygrad/runtime/disk_cache.hpp"

namespace tinygrad::detail {

class LoadedLibrary {
 public:
  /// The file exists only while it is being opened.
  explicit LoadedLibrary(std::string_view bytes) {
    const CompilationFiles files;
    // `dlopen` takes a path that it has seen for the same library, and a temporary folder's name may come again.
    const std::string path = text_of(files.folder, '/', checksum_text(bytes));
    const bool written = OpenFile(path, O_WRONLY | O_CREAT).write_all(bytes);
    if (written) handle_ = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    ::unlink(path.c_str());
    if (!written) fail("TMPDIR", "cannot write ", path);
    if (handle_ == nullptr) fail("kernel loader", last_error());
  }
  LoadedLibrary(const LoadedLibrary&) = delete;
  LoadedLibrary& operator=(const LoadedLibrary&) = delete;
  ~LoadedLibrary() { ::dlclose(handle_); }

  [[nodiscard]] const void* function(const std::string& name) const {
    const void* const address = ::dlsym(handle_, name.c_str());
    if (address == nullptr) fail("kernel loader", "the library has no function \"", name, "\"");
    return address;
  }

 private:
  static std::string last_error() {
    const char* const reason = ::dlerror();
    return reason == nullptr ? "the library cannot be loaded" : reason;
  }

  void* handle_ = nullptr;
};

}  // namespace tinygrad::detail
