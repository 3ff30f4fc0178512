// The system's loader of shared libraries.
#pragma once

#include <dlfcn.h>

#include <string>

namespace tinygrad::detail {

/// After a failure that was expected, which the program would otherwise find. The second call frees its record.
inline void forget_loader_error() noexcept {
  ::dlerror();
  ::dlerror();
}

/// A library that may have failed to load. It stays loaded unless it is closed.
class LibraryHandle {
 public:
  explicit LibraryHandle(const std::string& path, int flags = RTLD_NOW | RTLD_LOCAL)
      : handle_(::dlopen(path.c_str(), flags)) {
    if (handle_ != nullptr) return;
    const char* const reason = ::dlerror();
    problem_ = reason == nullptr ? path + " cannot be loaded" : reason;
    forget_loader_error();
  }

  explicit operator bool() const { return handle_ != nullptr; }
  [[nodiscard]] const std::string& problem() const { return problem_; }

  /// Null if there is none. `Symbol` is a function's or a variable's type.
  template <class Symbol = void>
  [[nodiscard]] Symbol* find(const char* name) const {
    return reinterpret_cast<Symbol*>(handle_ == nullptr ? nullptr : find_in(handle_, name));
  }

  /// Among all that the process has loaded for everyone to see.
  static void* find_in_process(const char* name) { return find_in(RTLD_DEFAULT, name); }

  void close() const { ::dlclose(handle_); }

 private:
  static void* find_in(void* handle, const char* name) {
    void* const address = ::dlsym(handle, name);
    if (address == nullptr) forget_loader_error();
    return address;
  }

  void* handle_;
  std::string problem_;
};

}  // namespace tinygrad::detail
