// A library that is opened on first use, so that one program runs with or without it. It is never closed.
#pragma once

#include <dlfcn.h>

#include <string>
#include <utility>
#include <vector>

#include "tinygrad/base/error.hpp"

namespace tinygrad::detail {

class SharedLibrary {
 public:
  /// Opens the first of `paths` that loads. If none does, `owner` fails with `advice` and each reason.
  SharedLibrary(std::string owner, const std::vector<std::string>& paths, const std::string& advice)
      : owner_(std::move(owner)) {
    std::string reasons;
    for (const std::string& path : paths) {
      handle_ = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
      path_ = path;
      if (handle_ != nullptr) return;
      const char* const reason = ::dlerror();
      reasons += text_of("\n  ", reason == nullptr ? path : reason);
    }
    fail(owner_, advice, reasons);
  }

  [[nodiscard]] const std::string& path() const { return path_; }

  /// `Symbol` is a function's or a variable's type.
  template <class Symbol>
  [[nodiscard]] Symbol* find(const char* name) const {
    return reinterpret_cast<Symbol*>(address_of(name));
  }

 private:
  [[nodiscard]] void* address_of(const char* name) const {
    void* const address = ::dlsym(handle_, name);
    if (address == nullptr) fail(owner_, path_, " has no ", name, "; it may be too old");
    return address;
  }

  std::string owner_;
  std::string path_;
  void* handle_ = nullptr;
};

}  // namespace tinygrad::detail
