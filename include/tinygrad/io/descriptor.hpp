// A file that must open, and the error for a system call that failed.
#pragma once

#include <cerrno>
#include <cstring>
#include <string_view>

#include "tinygrad/base/error.hpp"
#include "tinygrad/base/posix_file.hpp"

namespace tinygrad::detail::io {

[[noreturn]] inline void fail_with_errno(std::string_view path, std::string_view action) {
  const std::string_view cause = std::strerror(errno);
  fail(path, "cannot ", action, ": ", cause);
}

class Descriptor : public OpenFile {
 public:
  /// Takes what `open` returned; if that is a failure, reports it as one to `action` the file.
  Descriptor(int number, std::string_view path, std::string_view action) : OpenFile(number) {
    if (number < 0) fail_with_errno(path, action);
  }
};

}  // namespace tinygrad::detail::io
