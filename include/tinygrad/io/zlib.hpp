// Inflates with the system's zlib, loaded on first use: building needs neither its header nor a link flag.
#pragma once

#include <string_view>

#include "tinygrad/base/dynamic_loader.hpp"
#include "tinygrad/io/bytes.hpp"

namespace tinygrad::detail::io {
namespace zlib {

/// The layout of `z_stream`, which has been the same since zlib 1.0. zlib checks its size.
struct Stream {
  const char* next_in;
  unsigned avail_in;
  unsigned long total_in;
  char* next_out;
  unsigned avail_out;
  unsigned long total_out;
  const char* message;
  void* state;
  void* allocator[3];
  int data_type;
  unsigned long adler;
  unsigned long reserved;
};

inline constexpr int status_ok = 0;
inline constexpr int status_stream_end = 1;
inline constexpr int no_flush = 0;
inline constexpr int raw_window_bits = -15;  // negative: no zlib header or trailer, as in a zip entry

struct Library {
  int (*begin)(Stream*, int window_bits, const char* version, int stream_size) = nullptr;
  int (*step)(Stream*, int flush) = nullptr;
  int (*end)(Stream*) = nullptr;
};

#ifdef __APPLE__
inline constexpr const char* library_name = "libz.1.dylib";
#else
inline constexpr const char* library_name = "libz.so.1";
#endif

inline Library load(const char* name, std::string_view where) {
  Library library;
  const LibraryHandle handle(name);
  library.begin = reinterpret_cast<decltype(library.begin)>(handle.find("inflateInit2_"));
  library.step = reinterpret_cast<decltype(library.step)>(handle.find("inflate"));
  library.end = reinterpret_cast<decltype(library.end)>(handle.find("inflateEnd"));
  if (library.begin == nullptr || library.step == nullptr || library.end == nullptr) {
    fail(where, "is compressed, and zlib (", name, ") cannot be loaded; install it or save without compression");
  }
  return library;
}

/// zlib counts the bytes of one call in 32 bits.
inline unsigned portion_of(u64 bytes) {
  constexpr unsigned most = 1U << 30;
  return bytes < most ? static_cast<unsigned>(bytes) : most;
}

}  // namespace zlib

/// Fails unless the result has exactly `size` bytes.
inline Bytes inflated(std::string_view compressed, u64 size, std::string_view where) {
  static const zlib::Library library = zlib::load(zlib::library_name, where);
  const Allocation result = allocate_bytes(size, where);
  zlib::Stream stream{};
  stream.next_in = compressed.data();
  stream.next_out = result.start;
  int status = library.begin(&stream, zlib::raw_window_bits, "1.2", static_cast<int>(sizeof stream));
  if (status != zlib::status_ok) fail(where, "zlib cannot start (error ", status, ")");

  while (status == zlib::status_ok) {
    stream.avail_in = zlib::portion_of(compressed.size() - stream.total_in);
    stream.avail_out = zlib::portion_of(size - stream.total_out);
    status = library.step(&stream, zlib::no_flush);
  }
  const char* message = stream.message;  // a string literal
  library.end(&stream);
  if (message != nullptr) fail(where, "the compressed data is damaged: ", message);
  if (status != zlib::status_stream_end || stream.total_out != size) {
    fail(where, "the compressed data is damaged: it does not inflate to the declared ", size, " bytes");
  }
  return result.bytes;
}

}  // namespace tinygrad::detail::io
