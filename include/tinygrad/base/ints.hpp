// A short list of integers (a shape, axes, strides) that works at compile time and at run time alike.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <string>
#include <vector>

#include "tinygrad/base/containers.hpp"
#include "tinygrad/base/error.hpp"

namespace tinygrad::detail {

/// The members are public so that a list can be a template argument.
struct Ints {
  static constexpr int capacity = 12;
  i64 items[capacity] = {};
  int count = 0;

  constexpr Ints() = default;
  constexpr Ints(std::initializer_list<i64> values) {
    for (const i64 value : values) push_back(value);
  }
  constexpr explicit Ints(Span<const i64> values) {
    for (const i64 value : values) push_back(value);
  }

  static constexpr Ints filled(int size, i64 value) {
    Ints list;
    while (list.count < size) list.push_back(value);
    return list;
  }
  /// first, first + 1, ..., last - 1
  static constexpr Ints counting(i64 first, i64 last) {
    Ints list;
    for (i64 value = first; value < last; ++value) list.push_back(value);
    return list;
  }

  [[nodiscard]] constexpr int size() const { return count; }
  [[nodiscard]] constexpr bool empty() const { return count == 0; }
  [[nodiscard]] constexpr const i64* begin() const { return items; }
  [[nodiscard]] constexpr const i64* end() const { return items + count; }
  [[nodiscard]] constexpr const i64* data() const { return items; }
  constexpr i64* begin() { return items; }
  constexpr i64* end() { return items + count; }
  constexpr i64 operator[](i64 position) const { return items[position]; }
  constexpr i64& operator[](i64 position) { return items[position]; }
  [[nodiscard]] constexpr i64 back() const { return items[count - 1]; }

  constexpr void push_back(i64 value) {
    if (count == capacity) fail("shape", "an operation needs more than ", capacity, " axes");
    items[count++] = value;
  }

  [[nodiscard]] constexpr i64 product() const {
    i64 total = 1;
    for (const i64 value : *this) total *= value;
    return total;
  }
  /// The position of `value`, or -1.
  [[nodiscard]] constexpr int find(i64 value) const {
    for (int i = 0; i < count; ++i) {
      if (items[i] == value) return i;
    }
    return -1;
  }
  [[nodiscard]] constexpr bool contains(i64 value) const { return find(value) >= 0; }

  [[nodiscard]] constexpr Ints slice(i64 first, i64 last = capacity) const {
    Ints part;
    for (i64 i = first < 0 ? 0 : first; i < last && i < count; ++i) part.push_back(items[i]);
    return part;
  }
  [[nodiscard]] constexpr Ints with(i64 position, i64 value) const {
    Ints copy = *this;
    copy[position] = value;
    return copy;
  }
  [[nodiscard]] constexpr Ints inserting(i64 position, i64 value) const {
    return slice(0, position) + Ints{value} + slice(position);
  }
  [[nodiscard]] constexpr Ints erasing(i64 position) const { return slice(0, position) + slice(position + 1); }
  /// The items at `positions`, in that order.
  [[nodiscard]] constexpr Ints picking(const Ints& positions) const {
    Ints picked;
    for (const i64 position : positions) picked.push_back(items[position]);
    return picked;
  }

  /// Concatenation.
  friend constexpr Ints operator+(Ints front, const Ints& back) {
    for (const i64 value : back) front.push_back(value);
    return front;
  }
  friend constexpr bool operator==(const Ints& a, const Ints& b) {
    bool equal = a.count == b.count;
    for (int i = 0; equal && i < a.count; ++i) equal = a[i] == b[i];
    return equal;
  }
};

TINYGRAD_OUTLINE inline void append_text(std::string& text, const Ints& list) {
  text += '(';
  for (int i = 0; i < list.size(); ++i) text += (i > 0 ? ", " : "") + std::to_string(list[i]);
  text += ')';
}

constexpr i64 floor_div(i64 a, i64 b) { return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0); }
constexpr i64 floor_mod(i64 a, i64 b) { return a - floor_div(a, b) * b; }
constexpr i64 ceil_div(i64 a, i64 b) { return -floor_div(-a, b); }
constexpr i64 round_up(i64 a, i64 multiple) { return ceil_div(a, multiple) * multiple; }

/// The size of each piece when `total` is cut into the fewest, most even pieces of at most `most`.
constexpr i64 even_piece(i64 total, i64 most) { return ceil_div(total, ceil_div(total, most < 1 ? 1 : most)); }

/// For the standard containers of the public interface, whose positions are unsigned.
template <class Container>
constexpr decltype(auto) item(Container& container, i64 position) {
  return container[static_cast<std::size_t>(position)];
}

template <class Container>
constexpr int count_of(const Container& container) {
  return static_cast<int>(container.size());
}

/// Made at its full size, as the code that grows a `std::vector` is most of what one costs to build.
template <class T>
std::vector<T> standard_vector(const Vector<T>& list) {
  std::vector<T> copy(static_cast<std::size_t>(list.size()));
  for (int i = 0; i < list.size(); ++i) item(copy, i) = list[i];
  return copy;
}

/// The element strides of a dense tensor whose axes lie in memory in `order`, outermost first.
constexpr Ints strides_of(const Ints& shape, const Ints& order) {
  Ints strides = shape;
  i64 stride = 1;
  for (int i = order.size() - 1; i >= 0; --i) {
    strides[order[i]] = stride;
    stride *= shape[order[i]];
  }
  return strides;
}

constexpr Ints row_major(int rank) { return Ints::counting(0, rank); }
constexpr Ints channels_last_order(int rank) { return Ints{0} + Ints::counting(2, rank) + Ints{1}; }

/// Axes of extent 1 can stand anywhere in an order. Pinning them makes equal layouts compare equal.
constexpr Ints canonical_order(const Ints& shape, const Ints& order) {
  Ints pinned = row_major(shape.size());
  int next = 0;
  for (const i64 axis : order) {
    if (shape[axis] == 1) continue;
    while (shape[next] == 1) ++next;
    pinned[next++] = axis;
  }
  return pinned;
}

}  // namespace tinygrad::detail
