// The settings in a GGUF file, by key. Values stay in the file, and are decoded when they are asked for.
#pragma once

#include <bit>
#include <cstdint>
#include <limits>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tinygrad/io/bytes.hpp"
#include "tinygrad/io/limits.hpp"
#include "tinygrad/io/messages.hpp"

namespace tinygrad {
namespace detail::gguf {

enum class Kind : std::uint8_t { natural, integer, real, boolean, text, list };

struct ValueType {
  Kind kind;
  u64 bytes;  ///< the least, for a text or a list
};

/// By their numbers in a file.
inline constexpr ValueType value_types[] = {
    {Kind::natural, 1}, {Kind::integer, 1}, {Kind::natural, 2}, {Kind::integer, 2}, {Kind::natural, 4},
    {Kind::integer, 4}, {Kind::real, 4},    {Kind::boolean, 1}, {Kind::text, 8},    {Kind::list, 12},
    {Kind::natural, 8}, {Kind::integer, 8}, {Kind::real, 8}};

inline ValueType read_type(io::Cursor& cursor, std::string_view where) {
  const u64 number = cursor.number(4);
  if (number >= std::size(value_types)) fail(where, "has a value of the unknown type ", number);
  return value_types[number];
}

inline std::string_view read_text(io::Cursor& cursor) { return cursor.take(cursor.number(8)); }

inline void skip_value(io::Cursor& cursor, ValueType type, std::string_view where, int depth = 0) {
  if (type.kind != Kind::list) return cursor.skip(type.kind == Kind::text ? cursor.number(8) : type.bytes);
  if (depth == io::max_nesting) fail(where, "has lists nested beyond the limit of ", io::max_nesting);
  const ValueType element = read_type(cursor, where);
  const u64 count = cursor.number(8);
  if (count > cursor.rest().size() / element.bytes) fail(where, "is cut off: there is no room for a list of ", count);
  if (element.kind < Kind::text) return cursor.skip(count * element.bytes);
  for (u64 i = 0; i < count; ++i) skip_value(cursor, element, where, depth + 1);
}

struct StoredValue {
  ValueType type;
  io::Bytes bytes;
};

using StoredValues = std::map<std::string, StoredValue, std::less<>>;

}  // namespace detail::gguf

namespace nn {

class GgufMetadata {
 public:
  GgufMetadata() = default;
  GgufMetadata(std::string path, detail::gguf::StoredValues values)
      : path_(std::move(path)), values_(std::move(values)) {}

  [[nodiscard]] bool contains(std::string_view key) const { return values_.contains(key); }

  [[nodiscard]] std::vector<std::string> keys() const {
    std::vector<std::string> all;
    for (const auto& [key, value] : values_) all.push_back(key);
    return all;
  }

  /// `T` is `bool`, an integer or float type, `std::string`, or a `std::vector` of any of these. It is an error if the
  /// key is missing, or if its value is of another kind or does not fit.
  template <class T>
  [[nodiscard]] T get(std::string_view key) const {
    const auto found = values_.find(key);
    if (found == values_.end()) detail::fail(path_, "has no key ", detail::io::in_quotes(key));
    const std::string where = detail::io::inside(path_, "key", key);
    detail::io::Cursor cursor(found->second.bytes.view(), where, "its value");
    return read<T>(cursor, found->second.type, where);
  }

  /// The same, with `fallback` for a missing key.
  template <class T>
  [[nodiscard]] T get(std::string_view key, T fallback) const {
    return contains(key) ? get<T>(key) : fallback;
  }

 private:
  using Kind = detail::gguf::Kind;

  template <class T>
  static T read(detail::io::Cursor& cursor, detail::gguf::ValueType type, std::string_view where) {
    const auto require = [&](bool is_right, std::string_view wanted) {
      constexpr std::string_view names[] = {"an integer", "an integer", "a float", "a bool", "a string", "a list"};
      if (!is_right) detail::fail(where, "holds ", names[static_cast<int>(type.kind)], ", not ", wanted);
    };
    if constexpr (std::is_same_v<T, std::string>) {
      require(type.kind == Kind::text, "a string");
      return T(detail::gguf::read_text(cursor));
    } else if constexpr (std::is_same_v<T, bool>) {
      require(type.kind == Kind::boolean, "a bool");
      return cursor.number(1) != 0;
    } else if constexpr (std::is_integral_v<T>) {
      require(type.kind <= Kind::integer, "an integer");
      return read_integer<T>(cursor, type, where);
    } else if constexpr (std::is_floating_point_v<T>) {
      require(type.kind <= Kind::real, "a number");
      if (type.kind != Kind::real) return static_cast<T>(read_integer<std::int64_t>(cursor, type, where));
      if (type.bytes == 8) return static_cast<T>(std::bit_cast<double>(cursor.number(8)));
      return std::bit_cast<float>(static_cast<std::uint32_t>(cursor.number(4)));
    } else {
      require(type.kind == Kind::list, "a list");
      const detail::gguf::ValueType element = detail::gguf::read_type(cursor, where);
      T list;
      for (std::uint64_t left = cursor.number(8); left > 0; --left)
        list.push_back(read<typename T::value_type>(cursor, element, where));
      return list;
    }
  }

  template <class T>
  static T read_integer(detail::io::Cursor& cursor, detail::gguf::ValueType type, std::string_view where) {
    const auto fitted = [&](auto value) {
      if (!std::in_range<T>(value)) detail::fail(where, "holds ", value, ", which is out of range");
      return static_cast<T>(value);
    };
    const std::uint64_t bits = cursor.number(type.bytes);
    const std::uint64_t unused = 64 - 8 * type.bytes;
    return type.kind == Kind::natural ? fitted(bits) : fitted(static_cast<std::int64_t>(bits << unused) >> unused);
  }

  std::string path_;
  detail::gguf::StoredValues values_;
};

}  // namespace nn
}  // namespace tinygrad
