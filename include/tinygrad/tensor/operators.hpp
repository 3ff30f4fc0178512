// C++ operators on tensors and expressions, with a number on either side.
#pragma once

#include "tinygrad/tensor/pointwise.hpp"

namespace tinygrad {
namespace detail {

/// With `Left`, a pair of operands of which at least one is a tensor or an expression.
template <class Right, class Left>
concept Beside = (Expr<Left> && TensorOrNumber<Right>) || (Scalar<Left> && Expr<Right>);

}  // namespace detail

template <class A, detail::Beside<A> B>
auto operator+(const A& a, const B& b) {
  return detail::build<detail::op::add>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator-(const A& a, const B& b) {
  return detail::build<detail::op::sub>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator*(const A& a, const B& b) {
  return detail::build<detail::op::mul>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator/(const A& a, const B& b) {
  return detail::build<detail::op::div>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator%(const A& a, const B& b) {
  return detail::build<detail::op::mod>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator&(const A& a, const B& b) {
  return detail::build<detail::op::bitwise_and>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator|(const A& a, const B& b) {
  return detail::build<detail::op::bitwise_or>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator^(const A& a, const B& b) {
  return detail::build<detail::op::bitwise_xor>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator<<(const A& a, const B& b) {
  return detail::build<detail::op::lshift>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator>>(const A& a, const B& b) {
  return detail::build<detail::op::rshift>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator==(const A& a, const B& b) {
  return detail::build<detail::op::equal>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator!=(const A& a, const B& b) {
  return detail::build<detail::op::not_equal>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator<(const A& a, const B& b) {
  return detail::build<detail::op::less>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator<=(const A& a, const B& b) {
  return detail::build<detail::op::less_equal>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator>(const A& a, const B& b) {
  return detail::build<detail::op::greater>(a, b);
}
template <class A, detail::Beside<A> B>
auto operator>=(const A& a, const B& b) {
  return detail::build<detail::op::greater_equal>(a, b);
}

auto operator-(const Expr auto& x) { return x.neg(); }
auto operator~(const Expr auto& x) { return x.bitwise_not(); }
auto operator!(const Expr auto& x) { return x.logical_not(); }

}  // namespace tinygrad
