// `jit`: records the kernels of a callable once, and replays them on later calls.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <tuple>
#include <type_traits>
#include <utility>

#include "tinygrad/tensor/gradients.hpp"

namespace tinygrad {
namespace detail {

/// The tensor that a generic callable gets for an argument.
template <class Given>
auto passed_as(const Given& argument) {
  static_assert(TensorOrNumber<Given>, "jit: arguments are tensors or numbers; capture anything else");
  if constexpr (Expr<Given>) {
    return TensorOf<Given>(argument);
  } else if constexpr (std::is_integral_v<Given>) {
    return Tensor<std::conditional_t<std::is_same_v<Given, bool>, bool, int>>(argument);
  } else if constexpr (Scalar<Given>) {
    return Tensor<float>(argument);
  } else {
    return Tensor<float>();
  }
}

template <class Returned>
constexpr bool is_replayable() {
  if constexpr (requires { std::tuple_size<Returned>::value; }) {
    return []<std::size_t... Positions>(std::index_sequence<Positions...>) {
      return (Expr<std::tuple_element_t<Positions, Returned>> && ...);
    }
    (std::make_index_sequence<std::tuple_size_v<Returned>>{});
  } else {
    return std::is_void_v<Returned> || Expr<Returned>;
  }
}

template <class... Results>
Cells cells_of_results(const Results&... results) {
  return {cell_of(TensorOf<Results>(results))...};
}

/// Turns cells back into what a callable that returns `Returned` gives its caller.
template <class Returned>
auto results_from(const Cells& cells) {
  if constexpr (Expr<Returned>) {
    return typed::Access::handle<TensorOf<Returned>>(cells[0]);
  } else if constexpr (!std::is_void_v<Returned>) {
    return [&]<std::size_t... Positions>(std::index_sequence<Positions...>) {
      return std::tuple{
          results_from<std::remove_cvref_t<std::tuple_element_t<Positions, Returned>>>({cells[Positions]})...};
    }
    (std::make_index_sequence<std::tuple_size_v<Returned>>{});
  }
}

namespace typed {

/// A call as the engine takes it. It is valid as long as the function that it came from.
struct Traced {
  Cells arguments;
  TracedCall callable;
};

/// Copies share the callable and its recordings.
template <class Callable>
class Replayer {
 public:
  explicit Replayer(Callable callable) : callable_(std::make_shared<Callable>(std::move(callable))) {}

 protected:
  template <class... Tensors>
  using Returned = std::remove_cvref_t<std::invoke_result_t<Callable&, Tensors&...>>;

  template <class... Tensors>
  auto call(const Tensors&... arguments) const {
    const Traced traced = trace(arguments...);
    if constexpr (is_replayable<Returned<Tensors...>>())
      return results_from<Returned<Tensors...>>(call_recorded(*recordings_, traced.arguments, traced.callable));
  }

  template <class... Tensors>
  Traced trace(const Tensors&... arguments) const {
    static_assert(is_replayable<Returned<Tensors...>>(),
                  "jit: the callable returns nothing, a tensor or a tuple of tensors");
    const auto callable = [this](const Cells& stand_ins) -> Cells {
      [[maybe_unused]] auto next = [&stand_ins, position = 0]() mutable { return stand_ins[position++]; };
      std::tuple<Tensors...> handles{Access::handle<Tensors>(next())...};
      if constexpr (std::is_void_v<Returned<Tensors...>> || !is_replayable<Returned<Tensors...>>()) {
        std::apply(*callable_, handles);
        return {};
      } else {
        return std::apply([](const auto&... results) { return cells_of_results(results...); },
                          as_tuple(std::apply(*callable_, handles)));
      }
    };
    return {{cell_of(arguments)...}, callable};
  }

 private:
  std::shared_ptr<Callable> callable_;
  Ref<RecordingCache> recordings_ = make_recording_cache();
};

template <class Callable, class Function = void>
class Jit : public Replayer<Callable> {
 public:
  using Replayer<Callable>::Replayer;

  template <class... Given>
  auto operator()(const Given&... arguments) const {
    return this->call(passed_as(arguments)...);
  }

  template <class... Given>
  friend Traced traced_call(const Jit& function, const Given&... arguments) {
    return function.trace(passed_as(arguments)...);
  }
};

/// A callable with one signature lends it, so that numbers, literals and expressions convert at the call.
template <class Callable, class Result, class... Parameters>
class Jit<Callable, std::function<Result(Parameters...)>> : public Replayer<Callable> {
  static constexpr bool takes_tensors = (TensorHandle<std::remove_cvref_t<Parameters>> && ...);
  static_assert(takes_tensors,
                "jit: parameters are tensors; take a number as Tensor<float> or Tensor<int>, or a replay would not see "
                "it change");

 public:
  using Replayer<Callable>::Replayer;

  auto operator()(const std::remove_cvref_t<Parameters>&... arguments) const {
    if constexpr (takes_tensors) return this->call(arguments...);
  }

  friend Traced traced_call(const Jit& function, const std::remove_cvref_t<Parameters>&... arguments) {
    if constexpr (takes_tensors) return function.trace(arguments...);
    return {};
  }
};

}  // namespace typed
}  // namespace detail

/// The first call records; later calls replay, and see what was assigned to captured tensors. Captured numbers and
/// rebound handles stay as recorded.
template <class Callable>
auto jit(Callable callable) {
  if constexpr (requires { std::function{callable}; }) {
    return detail::typed::Jit<Callable, decltype(std::function{callable})>(std::move(callable));
  } else {
    return detail::typed::Jit<Callable>(std::move(callable));
  }
}

}  // namespace tinygrad
