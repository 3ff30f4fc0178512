// An open POSIX file, and the error for a system call that failed.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <string_view>

#include "tinygrad/base/error.hpp"

namespace tinygrad::detail::io {

[[noreturn]] inline void fail_with_errno(std::string_view path, std::string_view action) {
  const std::string_view cause = std::strerror(errno);
  fail(path, "cannot ", action, ": ", cause);
}

class Descriptor {
 public:
  /// Takes what `open` returned; if that is a failure, reports it as one to `action` the file.
  Descriptor(int number, std::string_view path, std::string_view action) : number_(number) {
    if (number < 0) fail_with_errno(path, action);
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { ::close(number_); }

  int number() const { return number_; }

 private:
  int number_;
};

}  // namespace tinygrad::detail::io
