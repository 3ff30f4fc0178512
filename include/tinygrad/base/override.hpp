// Gives a variable another value until the end of the scope.
#pragma once

#include <utility>

namespace tinygrad::detail {

template <class T>
class Override {
 public:
  Override(T& variable, T value) : variable_(variable), saved_(std::exchange(variable, std::move(value))) {}
  Override(const Override&) = delete;
  Override& operator=(const Override&) = delete;
  ~Override() { variable_ = std::move(saved_); }

 private:
  T& variable_;
  T saved_;
};

}  // namespace tinygrad::detail
