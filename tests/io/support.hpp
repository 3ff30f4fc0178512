// Fixtures and checks that the io tests share.
#pragma once

#include <doctest/doctest.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <numeric>
#include <string>
#include <vector>

#include "builders.hpp"
#include "support/sandbox.hpp"
#include "tinygrad/io/read.hpp"

namespace io_test {

namespace fs = std::filesystem;
using namespace std::string_literals;
using io::Array;
using tests::read_file;
using tests::TemporaryFolder;
using tests::write_file;
using tinygrad::detail::DType;
using tinygrad::detail::i64;
using tinygrad::detail::text_of;
using tinygrad::detail::Vector;
using Floats = std::vector<float>;
using Names = std::vector<std::string>;
using Shape = Vector<i64>;

inline std::string fixture(const std::string& name) { return fs::path(__FILE__).parent_path() / "files" / name; }

/// What errors call a file that is in memory.
inline constexpr std::string_view memory = "in memory";

inline io::Bytes in_memory(const std::string& contents) { return io::copy_of(contents, memory); }

/// Checks that `action` throws an error that starts with `where` and has `cause` in it.
inline void check_refused(const std::function<void()>& action, std::string_view where, std::string_view cause) {
  std::string message = "no error";
  try {
    action();
  } catch (const tinygrad::Error& error) {
    message = error.what();
  }
  INFO("expected: ", std::string(cause));
  INFO("got: ", message);
  CHECK(message.starts_with(text_of(where, ": ")));
  CHECK(message.find(cause) != std::string::npos);
}

template <class Element>
std::string raw(std::initializer_list<Element> elements) {
  return {reinterpret_cast<const char*>(elements.begin()), elements.size() * sizeof(Element)};
}

inline std::string raw(const Array& array) {
  return {reinterpret_cast<const char*>(array.data.get()), io::byte_count(array)};
}

inline Array array_of(const std::string& name, DType dtype, const Shape& shape, const std::string& bytes) {
  return {name, dtype, shape, in_memory(bytes).data};
}

template <class Element>
std::vector<Element> elements_of(const Array& array) {
  REQUIRE(reinterpret_cast<std::uintptr_t>(array.data.get()) % sizeof(Element) == 0);
  const auto* first = reinterpret_cast<const Element*>(array.data.get());
  return {first, first + io::byte_count(array) / sizeof(Element)};
}

template <class Element = float>
std::vector<Element> counting(std::size_t count) {
  std::vector<Element> numbers(count);
  std::iota(numbers.begin(), numbers.end(), Element{0});
  return numbers;
}

inline void check_floats(const Array& array, const Shape& shape, const Floats& values) {
  INFO("array ", array.name);
  REQUIRE(array.dtype == DType::f32);
  CHECK(array.shape == shape);
  CHECK(elements_of<float>(array) == values);
}

inline Names names_of(const Vector<Array>& arrays) {
  Names names;
  names.reserve(static_cast<std::size_t>(arrays.size()));
  for (const Array& array : arrays) names.push_back(array.name);
  return names;
}

inline Array first_of(const Vector<Array>& arrays) {
  REQUIRE(!arrays.empty());
  return arrays[0];
}

inline const Array& named(const Vector<Array>& arrays, const std::string& name) {
  for (const Array& array : arrays) {
    if (array.name == name) return array;
  }
  throw std::out_of_range("no array is called " + name);
}

/// Checks that `name` was left out, with `cause` in the reason.
inline void check_left_out(const io::Contents& contents, const std::string& name, std::string_view cause,
                           bool is_data = true) {
  INFO("entry ", name);
  for (const io::Omission& omission : contents.omissions) {
    if (omission.name != name) continue;
    CHECK_MESSAGE(omission.reason.find(cause) != std::string::npos, omission.reason);
    CHECK(omission.is_data == is_data);
    return;
  }
  FAIL_CHECK("it is not listed as left out");
}

inline Names data_left_out(const io::Contents& contents) {
  Names names;
  for (const io::Omission& omission : contents.omissions) {
    if (omission.is_data) names.push_back(omission.name);
  }
  return names;
}

/// The bytes of the numbers 0 to 5.
inline std::string zero_to_five(DType dtype) {
  switch (dtype) {
    case DType::boolean: return raw<bool>({false, true, true, true, true, true});
    case DType::f16: return raw<std::uint16_t>({0, 0x3c00, 0x4000, 0x4200, 0x4400, 0x4500});
    case DType::bf16: return raw<std::uint16_t>({0, 0x3f80, 0x4000, 0x4040, 0x4080, 0x40a0});
    case DType::f32: return raw<float>({0, 1, 2, 3, 4, 5});
    case DType::f64: return raw<double>({0, 1, 2, 3, 4, 5});
    default: break;
  }
  std::string bytes;
  for (u64 number = 0; number < 6; ++number) bytes += little_endian(number, bytes_of(dtype));
  return bytes;
}

/// For the fixtures called "types": each array is named after its element type.
inline void check_types(const Vector<Array>& arrays, int count) {
  CHECK(arrays.size() == count);
  for (const Array& array : arrays) {
    INFO("array ", array.name);
    CHECK(array.name == text_of(array.dtype));
    CHECK(array.shape == Shape{2, 3});
    CHECK(raw(array) == zero_to_five(array.dtype));
  }
}

inline std::string repeated(const std::string& text, u64 times) {
  std::string result;
  for (u64 i = 0; i < times; ++i) result += text;
  return result;
}

}  // namespace io_test
