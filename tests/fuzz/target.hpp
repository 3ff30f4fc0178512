// What every fuzz target demands of a reader: an Error that names the file, or arrays that keep their promises.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "tinygrad/io/crc32.hpp"
#include "tinygrad/io/stored_array.hpp"

namespace fuzz {

namespace io = tinygrad::detail::io;

inline constexpr std::string_view file_name = "input";

/// The default would let one input spend seconds on copying a gigabyte.
inline constexpr std::uint64_t copy_allowance = 1 << 16;

inline std::string_view as_text(const std::uint8_t* data, std::size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

inline void require(bool holds, const char* promise) {
  if (holds) return;
  std::fprintf(stderr, "broken promise: %s\n", promise);
  std::abort();
}

inline void check(const io::Array& array) {
  const std::string_view bytes = io::checked_bytes(array, "a reader's result");
  require(bytes.size() == io::byte_count(array), "the byte count is right");
  require(reinterpret_cast<std::uintptr_t>(bytes.data()) % io::element_size(array.dtype) == 0, "data is aligned");
  require(array.dtype != tinygrad::detail::DType::boolean || io::holds_only_0_and_1(bytes), "bools are 0 or 1");
  [[maybe_unused]] const volatile std::uint32_t reads_every_byte = io::crc32_of(bytes);
}

template <class Reader>
void try_reader(std::string_view input, Reader read) {
  io::Contents contents;
  try {
    contents = read(io::copy_of(input, file_name));
  } catch (const tinygrad::Error& error) {
    require(std::string_view(error.what()).starts_with(file_name), "an error names the file");
  }
  for (const io::Array& array : contents.arrays) check(array);
  for (const io::Omission& omission : contents.omissions) require(!omission.reason.empty(), "an omission says why");
}

}  // namespace fuzz
