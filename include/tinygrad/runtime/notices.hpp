// Lines about the devices and the compiler in use, for TINYGRAD_DEBUG=1. They are kept until someone asks.
#pragma once

#include <cstdio>
#include <mutex>
#include <string>

#include "tinygrad/base/context.hpp"
#include "tinygrad/base/settings.hpp"

namespace tinygrad::detail {

inline namespace v1 {

struct Notices {
  std::mutex mutex;
  std::string unprinted;
};

TINYGRAD_SHARED inline Notices& notices() {
  static Notices& instance = *new Notices;
  return instance;
}

}  // namespace v1

inline void print_notices() {
  const std::lock_guard lock(notices().mutex);
  std::fputs(notices().unprinted.c_str(), stderr);
  notices().unprinted.clear();
}

/// `debug` is the environment's level, which a scope overrules.
TINYGRAD_OUTLINE inline void announce(int debug, const std::string& line) {
  {
    const std::lock_guard lock(notices().mutex);
    notices().unprinted += text_of("tinygrad: ", line, '\n');
  }
  const Settings* scoped = thread_context().settings;
  if ((scoped != nullptr ? scoped->debug : debug) >= 1) print_notices();
}

}  // namespace tinygrad::detail
