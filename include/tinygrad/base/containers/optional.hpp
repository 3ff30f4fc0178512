// A value or nothing. It always holds a `T`, which must have a default, and so needs no special members of its own.
#pragma once

#include <optional>

#include "tinygrad/base/error.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail {

template <class T>
class Optional {
 public:
  TINYGRAD_INLINE Optional() = default;
  TINYGRAD_INLINE Optional(std::nullopt_t /*nothing*/) {}
  TINYGRAD_INLINE Optional(T value) : value_(static_cast<T&&>(value)), is_present_(true) {}

  TINYGRAD_INLINE explicit operator bool() const { return is_present_; }
  TINYGRAD_INLINE T& operator*() { return value_; }
  TINYGRAD_INLINE const T& operator*() const { return value_; }
  TINYGRAD_INLINE T* operator->() { return &value_; }
  TINYGRAD_INLINE const T* operator->() const { return &value_; }

  /// For where its absence would be a fault in the library.
  [[nodiscard]] const T& value() const {
    ensure(is_present_, "a value that is needed is there");
    return value_;
  }
  [[nodiscard]] T value_or(const T& fallback) const { return is_present_ ? value_ : fallback; }
  /// False if it is absent.
  TINYGRAD_INLINE bool operator==(const T& other) const { return is_present_ && value_ == other; }

 private:
  T value_{};
  bool is_present_ = false;
};

}  // namespace tinygrad::detail
TINYGRAD_END_COLD
