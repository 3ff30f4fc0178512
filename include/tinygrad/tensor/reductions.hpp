// Reductions, running totals and sorting.
#pragma once

#include <tuple>

#include "tinygrad/graph/ops/gather.hpp"
#include "tinygrad/graph/ops/neural.hpp"
#include "tinygrad/graph/ops/scan.hpp"
#include "tinygrad/tensor/expression.hpp"

namespace tinygrad::detail {

constexpr DType same_type(DType type) { return type; }
constexpr DType bool_type(DType /*type*/) { return DType::boolean; }

/// `outcome`, which holds positions among `count` elements.
constexpr Outcome as_positions(const Outcome& outcome, i64 count) {
  return outcome.as(DType::i32).needs(Number(count).fits(DType::i32), Problem::positions_do_not_fit_in_int);
}

namespace op {

template <DType (*result_type)(DType)>
struct Reducing {
  static constexpr Syntax syntax{.optional = {Key::axis, Key::keepdim}, .axes = Syntax::any};
  static constexpr Outcome rule(const Signature& call) {
    return {result_type(call.dtype()), reduced_shape(call.shape(), call.axes(), call.has(Key::keepdim))};
  }
};

template <Var (*function)(const Var&, const Ints&, bool), DType (*result_type)(DType)>
struct Reduce : Reducing<result_type> {
  static Var lower(const Call& call) {
    return function(result_type == float_for ? call.working() : call[0], call.axes(), call.has(Key::keepdim));
  }
};

/// No elements have no extreme.
template <Var (*function)(const Var&, const Ints&, bool)>
struct Extreme : Reduce<function, same_type> {
  static constexpr i64 candidates(const Signature& call) { return call.shape().picking(call.axes()).product(); }
  static constexpr Outcome rule(const Signature& call) {
    return Reducing<same_type>::rule(call).needs(candidates(call) > 0, Problem::axis_is_empty);
  }
};

template <Var (*function)(const Var&, const Ints&, bool)>
struct ExtremePosition : Extreme<function> {
  static constexpr Outcome rule(const Signature& call) {
    return as_positions(Extreme<function>::rule(call), Extreme<function>::candidates(call));
  }
};

struct sum : Reduce<ops::sum, total_for> {};
struct prod : Reduce<ops::prod, total_for> {};
struct mean : Reduce<ops::mean, float_for> {};
struct logsumexp : Reduce<ops::logsumexp, float_for> {};
struct any : Reduce<ops::any, bool_type> {};
struct all : Reduce<ops::all, bool_type> {};
struct max : Extreme<ops::max> {};
struct min : Extreme<ops::min> {};
struct argmax : ExtremePosition<ops::argmax> {};
struct argmin : ExtremePosition<ops::argmin> {};

struct var : Reducing<float_for> {
  static constexpr Syntax syntax{.optional = {Key::axis, Key::keepdim, Key::correction}, .axes = Syntax::any};
  static Var lower(const Call& call) {
    return ops::variance(call.working(), call.axes(), call.has(Key::keepdim), call.value(Key::correction, 1));
  }
};

struct standard_deviation : var {
  static Var lower(const Call& call) { return ops::root(var::lower(call)); }
};

struct mean_beside_variance : var {
  static Var lower(const Call& call) { return mean::lower(call); }
};

struct norm {
  static constexpr Syntax syntax{.optional = {Key::axis, Key::keepdim}, .operands = 2, .axes = Syntax::any};
  static constexpr Outcome rule(const Signature& call) {
    return Reducing<float_for>::rule(call).needs(call.count(Key::tensor) == 1, Problem::unexpected_argument);
  }
  static Var lower(const Call& call) {
    return ops::norm(call.working(), call.axes(), call.has(Key::keepdim), call[1] ? call[1] : 2);
  }
};

struct normalize {
  static constexpr Syntax syntax{.optional = {Key::axis}, .operands = 3, .rank = 1, .axes = Syntax::any};
  static constexpr Outcome rule(const Signature& call) {
    return as_floats(call)
        .needs(call.count(Key::tensor) == 1, Problem::unexpected_argument)
        .needs(call.has(Key::axis) || call.rank() > 1, Problem::missing_tag);
  }
  static Var lower(const Call& call) {
    const Var x = call.working();
    return x / ops::maximum(ops::norm(x, call.axes({1}), true, call[1] ? call[1] : 2), call[2] ? call[2] : 1e-12);
  }
};

template <DType (*result_type)(DType)>
struct AlongAxis {
  static constexpr Syntax syntax{.optional = {Key::axis}, .rank = 1};
  static constexpr Outcome rule(const Signature& call) { return call.like().as(result_type(call.dtype())); }
};

struct softmax : AlongAxis<float_for> {
  static Var lower(const Call& call) { return ops::softmax(call.working(), call.axis(-1)); }
};
struct log_softmax : AlongAxis<float_for> {
  static Var lower(const Call& call) { return ops::log_softmax(call.working(), call.axis(-1)); }
};
struct cumsum : AlongAxis<total_for> {
  static Var lower(const Call& call) { return ops::cumsum(call[0], call.axis()); }
};
struct cumprod : AlongAxis<total_for> {
  static Var lower(const Call& call) { return ops::cumprod(call[0], call.axis()); }
};
struct logcumsumexp : AlongAxis<float_for> {
  static Var lower(const Call& call) { return ops::logcumsumexp(call.working(), call.axis()); }
};

/// Gives the positions of the values that it chooses.
template <i64 DefaultAxis>
struct Choosing : AlongAxis<same_type> {
  static constexpr i64 default_axis = DefaultAxis;
  static constexpr Outcome rule(const Signature& call) {
    return as_positions(call.like(), call.shape()[call.axis(default_axis)]);
  }
};

struct cummax : Choosing<0> {
  static Var lower(const Call& call) { return ops::running_extreme_position(Op::max, call[0], call.axis()); }
};
struct cummin : cummax {
  static Var lower(const Call& call) { return ops::running_extreme_position(Op::min, call[0], call.axis()); }
};

struct sort : Choosing<-1> {
  static constexpr Syntax syntax{.optional = {Key::axis, Key::descending}, .rank = 1};
  static Var lower(const Call& call) { return ops::argsort(call[0], call.axis(-1), call.has(Key::descending)); }
};
struct argsort : sort {};

struct topk : sort {
  static constexpr Syntax syntax{.required = {Key::top}, .optional = {Key::axis}, .rank = 1};
  static constexpr Outcome rule(const Signature& call) {
    return sort::rule(call)
        .shaped(call.shape().with(call.axis(-1), call.value(Key::top)))
        .needs(call.value(Key::top) <= call.shape()[call.axis(-1)], Problem::slice_does_not_fit);
  }
  static Var lower(const Call& call) {
    return ops::slice(ops::argsort(call[0], call.axis(-1), true), call.axis(-1), 0, call.value(Key::top));
  }
};

}  // namespace op

/// The values that `Choice` picks, and their positions.
template <class Choice, Expr E, class... Options>
auto values_and_positions(const E& x, const Options&... options) {
  const auto source = recorded(x);
  auto positions = build_tensor<Choice>(source, options...);
  using Checked = typed::Checked<Choice, TensorOf<E>, Shown<Options>...>;
  constexpr i64 along = Signature(Checked::arguments).axis(Choice::default_axis);
  using Values = TensorOf<decltype(positions.cast(tag::dtype<typename E::value_type>{}))>;
  return std::tuple{tensor_of<Values>(ops::gather(var_of(source), along, var_of(positions))), std::move(positions)};
}

namespace typed {

template <class Self>
class ReductionMembers {
 public:
  // Options: `axis<...>` (default: all) and `keepdim`.
  auto sum(auto... options) const { return build<op::sum>(self(), options...); }
  auto prod(auto... options) const { return build<op::prod>(self(), options...); }
  auto mean(auto... options) const { return build<op::mean>(self(), options...); }
  auto max(auto... options) const { return build<op::max>(self(), options...); }
  auto min(auto... options) const { return build<op::min>(self(), options...); }
  auto any(auto... options) const { return build<op::any>(self(), options...); }
  auto all(auto... options) const { return build<op::all>(self(), options...); }
  auto logsumexp(auto... options) const { return build<op::logsumexp>(self(), options...); }
  auto argmax(auto... options) const { return build<op::argmax>(self(), options...); }
  auto argmin(auto... options) const { return build<op::argmin>(self(), options...); }
  /// Also takes a number: the order, by default 2.
  auto norm(auto... options) const { return build<op::norm>(self(), options...); }
  /// Divides by the norm along `axis<1>`. Also takes the order (2) and then the least divisor (1e-12).
  auto normalize(auto... options) const { return build<op::normalize>(self(), options...); }

  // These also take `correction<N>` (default: 1).
  auto var(auto... options) const { return build<op::var>(self(), options...); }
  auto std(auto... options) const { return build<op::standard_deviation>(self(), options...); }
  auto var_mean(auto... options) const { return with_mean<op::var>(options...); }
  auto std_mean(auto... options) const { return with_mean<op::standard_deviation>(options...); }

  // Along `axis<N>`, by default the last.
  auto softmax(auto... options) const { return build<op::softmax>(self(), options...); }
  auto log_softmax(auto... options) const { return build<op::log_softmax>(self(), options...); }
  /// Stable, and rising unless `descending`. NaN is greater than all else.
  auto sort(auto... options) const { return values_and_positions<op::sort>(self(), options...); }
  auto argsort(auto... options) const { return build<op::argsort>(self(), options...); }
  auto topk(auto... options) const { return values_and_positions<op::topk>(self(), options...); }

  // Along `axis<N>`, by default the first.
  auto cumsum(auto... options) const { return build<op::cumsum>(self(), options...); }
  auto cumprod(auto... options) const { return build<op::cumprod>(self(), options...); }
  auto logcumsumexp(auto... options) const { return build<op::logcumsumexp>(self(), options...); }
  auto cummax(auto... options) const { return values_and_positions<op::cummax>(self(), options...); }
  auto cummin(auto... options) const { return values_and_positions<op::cummin>(self(), options...); }

 private:
  const Self& self() const { return static_cast<const Self&>(*this); }

  template <class Spread>
  auto with_mean(auto... options) const {
    const auto x = recorded(self());
    auto spread = build_tensor<Spread>(x, options...);
    using Mean = typed::Plan<op::mean_beside_variance, TensorOf<Self>, decltype(options)...>;
    return std::tuple{spread, tensor_of<decltype(spread)>(lower(Mean::recipe, thread_context().no_grad, {var_of(x)}))};
  }
};

}  // namespace typed
}  // namespace tinygrad::detail
