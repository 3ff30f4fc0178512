// A view of elements that lie side by side, with a signed size.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <type_traits>

#include "tinygrad/base/config.hpp"

namespace tinygrad::detail {

template <class T>
class Span {
 public:
  constexpr Span() = default;
  TINYGRAD_INLINE constexpr Span(T* first, int count) : first_(first), size_(count) {}
  template <std::size_t count>
  TINYGRAD_INLINE constexpr Span(T (&array)[count]) : Span(array, static_cast<int>(count)) {}
  /// For arguments only: the elements last until the end of the call.
  TINYGRAD_INLINE constexpr Span(const std::initializer_list<std::remove_const_t<T>>& list)
      : Span(list.begin(), static_cast<int>(list.size())) {}

  /// Pointers to arrays convert only if the elements are alike, so derived objects cannot be viewed as their bases.
  template <class Container>
  requires requires(Container& whole, T (*all)[], std::remove_pointer_t<decltype(whole.data())> (*given)[]) {
    all = given;
  }
  // NOLINTNEXTLINE(bugprone-forwarding-reference-overload): for a span it does what the copy constructor does
  TINYGRAD_INLINE constexpr Span(Container&& whole) : Span(whole.data(), static_cast<int>(whole.size())) {}

  [[nodiscard]] TINYGRAD_INLINE constexpr int size() const { return size_; }
  [[nodiscard]] TINYGRAD_INLINE constexpr bool empty() const { return size_ == 0; }
  [[nodiscard]] TINYGRAD_INLINE constexpr T* data() const { return first_; }
  [[nodiscard]] TINYGRAD_INLINE constexpr T* begin() const { return first_; }
  [[nodiscard]] TINYGRAD_INLINE constexpr T* end() const { return first_ + size_; }
  [[nodiscard]] TINYGRAD_INLINE constexpr T& back() const { return first_[size_ - 1]; }
  TINYGRAD_INLINE constexpr T& operator[](i64 position) const { return first_[position]; }

  [[nodiscard]] TINYGRAD_INLINE constexpr Span first(int count) const { return Span(first_, count); }
  [[nodiscard]] TINYGRAD_INLINE constexpr Span last(int count) const { return from(size_ - count); }
  [[nodiscard]] TINYGRAD_INLINE constexpr Span from(int start) const { return Span(first_ + start, size_ - start); }

 private:
  T* first_ = nullptr;
  int size_ = 0;
};

}  // namespace tinygrad::detail
