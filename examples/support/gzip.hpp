// Reads a file that may be gzipped. zlib is opened at run time, so that an example builds with no link flag.
#pragma once

#include <dlfcn.h>

#include <cerrno>
#include <cstdint>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace examples {

[[noreturn]] inline void bad_file(const std::string& path, const std::string& cause) {
  throw std::runtime_error(path + ": " + cause);
}

template <class Signature>
Signature* zlib_function(const char* name) {
  static void* const library = ::dlopen("libz.so.1", RTLD_NOW | RTLD_LOCAL);
  void* const function = library == nullptr ? nullptr : ::dlsym(library, name);
  if (function == nullptr) throw std::runtime_error("reading data needs zlib (on Debian: apt install zlib1g)");
  return reinterpret_cast<Signature*>(function);
}

/// The file's bytes: decompressed if it is gzipped, whatever its name, and otherwise as they are.
inline std::vector<std::uint8_t> read_maybe_gzipped(const std::string& path) {
  struct Stream;
  const auto open = zlib_function<Stream*(const char* path, const char* mode)>("gzopen");
  const auto read = zlib_function<int(Stream*, void* buffer, unsigned size)>("gzread");
  const auto last_error = zlib_function<const char*(Stream*, int* code)>("gzerror");
  const auto close = zlib_function<int(Stream*)>("gzclose");
  constexpr int system_error = -1;    // Z_ERRNO
  constexpr int unexpected_end = -5;  // Z_BUF_ERROR

  const std::unique_ptr<Stream, decltype(close)> stream(open(path.c_str(), "rb"), close);
  if (!stream) bad_file(path, std::strerror(errno));

  std::vector<std::uint8_t> bytes;
  std::uint8_t block[1 << 16];
  for (int count = 0; (count = read(stream.get(), block, sizeof block)) > 0;) {
    bytes.insert(bytes.end(), block, block + count);
  }

  int code = 0;
  const std::string message = last_error(stream.get(), &code);
  if (code == 0) return bytes;
  if (code == unexpected_end) bad_file(path, "the file is cut off inside its gzip data");
  const std::string cause = message.starts_with(path + ": ") ? message.substr(path.size() + 2) : message;
  bad_file(path, code == system_error ? cause : "the gzip data is corrupt (" + cause + ")");
}

}  // namespace examples
