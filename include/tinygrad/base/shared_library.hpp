// A library that is opened on first use, so that one program runs with or without it. It is never closed.
#pragma once

#include <string>
#include <utility>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/base/dynamic_loader.hpp"
#include "tinygrad/base/error.hpp"

namespace tinygrad::detail {

class SharedLibrary {
 public:
  /// Opens the first of `paths` that loads. If none does, `owner` fails with `advice` and each reason.
  SharedLibrary(std::string owner, const Vector<std::string>& paths, const std::string& advice)
      : owner_(std::move(owner)), handle_(first_that_loads(paths, advice)) {}

  [[nodiscard]] const std::string& path() const { return path_; }

  /// `Symbol` is a function's or a variable's type.
  template <class Symbol>
  [[nodiscard]] TINYGRAD_INLINE Symbol* find(const char* name) const {
    return reinterpret_cast<Symbol*>(address_of(name));
  }

 private:
  LibraryHandle first_that_loads(const Vector<std::string>& paths, const std::string& advice) {
    std::string reasons;
    for (const std::string& path : paths) {
      path_ = path;
      LibraryHandle handle(path);
      if (handle) return handle;
      reasons += text_of("\n  ", handle.problem());
    }
    fail(owner_, advice, reasons);
  }

  [[nodiscard]] void* address_of(const char* name) const {
    void* const address = handle_.find(name);
    if (address == nullptr) fail(owner_, path_, " has no ", name, "; it may be too old");
    return address;
  }

  std::string owner_;
  std::string path_;
  LibraryHandle handle_;
};

}  // namespace tinygrad::detail
