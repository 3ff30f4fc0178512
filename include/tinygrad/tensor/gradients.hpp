// The guards that say how expressions are recorded, gradients as values, and gradients that the user defines.
#pragma once

#include <tuple>
#include <type_traits>
#include <utility>

#include "tinygrad/tensor/tensor.hpp"

namespace tinygrad {

/// While it lives, what this thread writes keeps no history. `NoGrad(false)` turns history back on.
class NoGrad {
 public:
  [[nodiscard]] explicit NoGrad(bool enabled = true) : state_(detail::thread_context().no_grad, enabled) {}
  static bool active() { return detail::thread_context().no_grad; }

 private:
  detail::Override<bool> state_;
};

/// While it lives, dropout drops and batch normalisation uses and updates statistics, on this thread.
class Training {
 public:
  [[nodiscard]] explicit Training(bool enabled = true) : state_(detail::thread_context().training, enabled) {}
  static bool active() { return detail::thread_context().training; }

 private:
  detail::Override<bool> state_;
};

namespace detail {

/// A tuple stays as it is, and anything else becomes one.
template <class Results>
auto as_tuple(Results results) {
  if constexpr (requires { std::tuple_size<Results>::value; }) {
    return results;
  } else {
    return std::tuple<Results>(std::move(results));
  }
}

}  // namespace detail

/// A tuple with the gradient of the scalar `loss` by each of `sources`. Nothing is stored or freed, and the results
/// can be differentiated again.
template <Expr Loss, Expr... Sources>
std::tuple<TensorOf<Sources>...> gradient(const Loss& loss, const Sources&... sources) {
  static_assert((detail::TensorHandle<Sources> && ...), "gradient: differentiate by tensors, not by expressions");
  detail::check<detail::calls::gradient, Loss>();
  const detail::Vector<detail::Var> found = detail::gradients_of(detail::var_of(loss), {detail::var_of(sources)...});
  auto next = [&found, position = 0]() mutable { return found[position++]; };
  return {detail::tensor_of<TensorOf<Sources>>(next())...};
}

/// The value of `result`, with `rule` in place of its own gradient. `rule(dy)` is given the gradient of the result,
/// and returns that of the one input, or a tuple with that of each. It runs during the backward pass, so what it
/// captures must live until then.
template <Expr Result, class Rule, Expr... Inputs>
TensorOf<Result> custom_gradient(const Result& result, Rule rule, const Inputs&... inputs) {
  const auto untyped = [rule = std::move(rule)](const detail::Backward& step) {
    return std::apply(
        [&]<class... Gradients>(const Gradients&... gradients) {
          static_assert(std::is_same_v<std::tuple<detail::Shown<Gradients>...>, std::tuple<TensorOf<Inputs>...>>,
                        "custom_gradient: the rule returns a gradient with the type and shape of each input");
          return detail::Vector<detail::Var>{detail::var_of(gradients)...}[step.operand];
        },
        detail::as_tuple(rule(detail::tensor_of<TensorOf<Result>>(step.dy))));
  };
  return detail::tensor_of<TensorOf<Result>>(
      detail::with_custom_gradient(detail::var_of(result), {detail::var_of(inputs)...}, untyped));
}

}  // namespace tinygrad
