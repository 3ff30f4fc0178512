// C++ operators on tensors and expressions, with a number on either side. An operand may bring a `build` of its own.
#pragma once

#include "tinygrad/calls/pointwise.hpp"
#include "tinygrad/tensor/expression.hpp"

namespace tinygrad {
namespace detail {

/// With `Left`, a pair of operands of which at least one is a tensor or an expression.
template <class Right, class Left>
concept Beside = (Expr<Left> && TensorOrNumber<Right>) || (Scalar<Left> && Expr<Right>);

}  // namespace detail

template <class A, detail::Beside<A> B>
auto operator+(const A& a, const B& b) {
  using detail::build;
  return build<detail::calls::add>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator-(const A& a, const B& b) {
  using detail::build;
  return build<detail::calls::sub>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator*(const A& a, const B& b) {
  using detail::build;
  return build<detail::calls::mul>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator/(const A& a, const B& b) {
  using detail::build;
  return build<detail::calls::div>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator%(const A& a, const B& b) {
  using detail::build;
  return build<detail::calls::mod>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator&(const A& a, const B& b) {
  using detail::build;
  return build<detail::calls::bitwise_and>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator|(const A& a, const B& b) {
  using detail::build;
  return build<detail::calls::bitwise_or>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator^(const A& a, const B& b) {
  using detail::build;
  return build<detail::calls::bitwise_xor>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator<<(const A& a, const B& b) {
  using detail::build;
  return build<detail::calls::lshift>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator>>(const A& a, const B& b) {
  using detail::build;
  return build<detail::calls::rshift>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator==(const A& a, const B& b) {
  using detail::build;
  return build<detail::calls::equal>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator!=(const A& a, const B& b) {
  using detail::build;
  return build<detail::calls::not_equal>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator<(const A& a, const B& b) {
  using detail::build;
  return build<detail::calls::less>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator<=(const A& a, const B& b) {
  using detail::build;
  return build<detail::calls::less_equal>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator>(const A& a, const B& b) {
  using detail::build;
  return build<detail::calls::greater>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator>=(const A& a, const B& b) {
  using detail::build;
  return build<detail::calls::greater_equal>(a, b);
}

auto operator-(const Expr auto& x) { return x.neg(); }
auto operator~(const Expr auto& x) { return x.bitwise_not(); }
auto operator!(const Expr auto& x) { return x.logical_not(); }

}  // namespace tinygrad
