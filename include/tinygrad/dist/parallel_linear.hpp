// Linear layers whose weights are cut over the ranks. Every rank has the same batch and computes the same loss, of
// which it gets the gradient. Between a column layer and a row layer, each has only its own features.
#pragma once

#include <algorithm>
#include <cstdint>
#include <tinygrad.hpp>
#include <type_traits>

#include "tinygrad/calls/apply.hpp"
#include "tinygrad/dist/rank_shard.hpp"
#include "tinygrad/dist/requirements_of_calls.hpp"

namespace tinygrad {
namespace detail {
namespace ops {

inline Var used_by_each_rank(const Var& x);

/// All ranks go on with the sum alike, so each term's gradient is that of the sum.
inline Var summed_over_ranks(const Var& term) {
  Var whole = detach(term);
  for (int axis = 0; axis < term.rank(); ++axis) whole = padded_along(whole, axis, term.shape()[axis]);
  const Var total = with_lengths(all_reduce(whole, purpose_of("a parallel layer's sum", whole)), term.lengths());
  return with_gradient(total, {term}, [](const Backward& step) { return used_by_each_rank(step.dy); });
}

/// Each rank does something else with `x`, so its gradient is the sum of theirs.
inline Var used_by_each_rank(const Var& x) {
  return with_gradient(x, {x}, [](const Backward& step) { return summed_over_ranks(step.dy); });
}

}  // namespace ops

namespace calls {

template <i64 Features>
struct ParallelLinear : Layer<Key::no_bias, Key::groups> {
  static constexpr Outcome rule(const Signature& call) {
    const i64 heads = call.value(Key::groups, 1);
    return Layer::rule(call).needs(heads > 0 && Features % heads == 0, Problem::groups_do_not_divide_channels);
  }
};

/// The last axes of a tensor with each rank's own features: (upto<Features>), or (upto<Heads>, Features / Heads).
constexpr Ints own_features(const Signature& call, i64 features) {
  const i64 heads = std::max<i64>(call.value(Key::groups, features), 1);
  return call.has(Key::groups) ? Ints{bound_mark + heads, features / heads} : Ints{bound_mark + heads};
}

template <i64 In, i64 Out, bool Gathers>
struct column_parallel_linear {
  static constexpr Syntax syntax{.optional = {Key::groups}, .rank = 1, .takes_upto = true};
  static constexpr Outcome rule(const Signature& call) {
    return call.like()
        .shaped(call.shape().slice(0, call.rank() - 1) + (Gathers ? Ints{Out} : own_features(call, Out)))
        .needs(is_float(call.dtype()), Problem::needs_floats)
        .needs(call.shape().back() == In, Problem::inner_extents_differ);
  }
};

template <i64 In, i64 Out>
struct row_parallel_linear {
  static constexpr Syntax syntax{.optional = {Key::groups}, .rank = 1, .takes_upto = true};
  static constexpr Outcome rule(const Signature& call) {
    const Ints own = own_features(call, In);
    const Ints last = call.shape().slice(std::max(call.rank() - own.size(), 0)) == own ? own : Ints{In};
    const int batch = std::max(call.rank() - last.size(), 0);
    return call.like()
        .shaped(call.shape().slice(0, batch) + Ints{Out})
        .needs(is_float(call.dtype()), Problem::needs_floats)
        .needs(call.shape().slice(batch) == last, Problem::inner_extents_differ);
  }
};

}  // namespace calls

/// What the two layers share. `Cut` is the axis of the weight that the ranks divide.
template <int Cut, i64 In, i64 Out, auto... Tags>
class ParallelLinear {
 protected:
  static constexpr i64 features = Cut == 0 ? Out : In;
  using Options = LayerOptions<calls::ParallelLinear<features>, Tags...>;
  using Whole = nn::Linear<In, Out, Options::weight_type, Options::template if_given<tag::no_bias>>;
  static constexpr bool has_bias = !Options::tags.has(Key::no_bias);
  static constexpr bool has_heads = Options::tags.has(Key::groups);
  static constexpr i64 units = std::max<i64>(Options::tags.value(Key::groups, features), 1);
  static constexpr Dealing dealing{units, features / units};
  using Heads = std::conditional_t<has_heads, tag::groups<units>, tag::absent>;

 public:
  AnyTensor weight;  ///< this rank's part
  std::conditional_t<has_bias, AnyTensor, tag::absent> bias;
  TINYGRAD_MODULE(ParallelLinear, weight, bias);

  /// With the weights that a `Linear` would start from. Only this rank's part of them is ever computed.
  ParallelLinear() : ParallelLinear(Whole()) {}

  explicit ParallelLinear(const Whole& whole) {
    require_world("a parallel layer");
    if (units < ranks().count)
      fail("a parallel layer", "cannot divide ", units, has_heads ? " heads" : " features", " among ", ranks().count,
           " ranks");
    weight = RankShard::tensor_from(var_of(whole.weight), Cut, dealing).requires_grad();
    if constexpr (has_bias) {
      const Var given = var_of(whole.bias);
      bias =
          (Cut == 0 ? RankShard::tensor_from(given, 0, dealing) : tensor_of<AnyTensor>(detach(given))).requires_grad();
    }
  }

 protected:
  static i64 own_start() { return dealing.first_unit(ranks().own) * dealing.unit; }
  static i64 own_units() { return dealing.units_of(ranks().own); }

  [[nodiscard]] Var bias_as(DType dtype) const {
    if constexpr (has_bias) return ops::cast(var_of(bias), dtype);
    return {};
  }

  [[nodiscard]] Var product(const Var& x, const Var& added) const {
    return apply(operation_of<calls::linear_layer>, {x, ops::cast(var_of(weight), x.dtype()), added});
  }
};

}  // namespace detail

namespace dist {

/// A `Linear` of which each rank computes some of the outputs. Takes `no_bias`, `dtype<T>`, and `groups<Heads>` to
/// keep heads whole.
template <std::int64_t In, std::int64_t Out, auto... Tags>
class ColumnParallelLinear : public detail::ParallelLinear<0, In, Out, Tags...> {
  using Base = detail::ParallelLinear<0, In, Out, Tags...>;

 public:
  using Base::Base;

  /// This rank's outputs: (..., upto<Out>), or (..., upto<Heads>, Out / Heads).
  template <Expr X>
  auto operator()(const X& x) const {
    using namespace detail;
    using Checked = decltype(check<calls::column_parallel_linear<In, Out, false>, X, typename Base::Heads>());
    Var y = own_outputs(var_of(x));
    const int last = y.rank() - 1;
    if (Base::has_heads)
      y = ops::reshape(y, y.shape().with(last, Base::dealing.unit).inserting(last, Base::own_units()));
    return tensor_of<TensorFor<Checked>>(ops::first(y, last, known_length(Base::own_units(), Base::units)));
  }

  /// The outputs of all ranks: (..., Out).
  template <Expr X>
  auto gathered(const X& x) const {
    using namespace detail;
    using Checked = decltype(check<calls::column_parallel_linear<In, Out, true>, X>());
    const Var y = own_outputs(var_of(x));
    return tensor_of<TensorFor<Checked>>(ops::summed_over_ranks(ops::slice(y, y.rank() - 1, -Base::own_start(), Out)));
  }

 private:
  [[nodiscard]] detail::Var own_outputs(const detail::Var& x) const {
    return this->product(detail::ops::used_by_each_rank(x), this->bias_as(x.dtype()));
  }
};

/// A `Linear` of which each rank takes some of the inputs. It has the tags of `ColumnParallelLinear`, and the whole
/// bias on every rank.
template <std::int64_t In, std::int64_t Out, auto... Tags>
class RowParallelLinear : public detail::ParallelLinear<1, In, Out, Tags...> {
  using Base = detail::ParallelLinear<1, In, Out, Tags...>;

 public:
  using Base::Base;

  /// From this rank's inputs, as a column layer with the same `groups` gives them, or from all of them: (..., In).
  template <Expr X>
  auto operator()(const X& x) const {
    using namespace detail;
    using Checked = decltype(check<calls::row_parallel_linear<In, Out>, X, typename Base::Heads>());
    const Var total =
        ops::summed_over_ranks(this->product(own_inputs(var_of(x), Checked::outcome.shape.size() - 1), {}));
    return tensor_of<TensorFor<Checked>>(Base::has_bias ? total + this->bias_as(total.dtype()) : total);
  }

 private:
  static detail::Var own_inputs(const detail::Var& x, int axis) {
    using namespace detail;
    const i64 count = Base::own_units() * Base::dealing.unit;
    if (!x.length(axis).varies()) return ops::slice(ops::used_by_each_rank(x), axis, Base::own_start(), count);
    const Override named(thread_context().operation, "RowParallelLinear");
    require_lengths(x.length(axis), LengthCondition::Relation::equal, Length::fixed(Base::own_units()));
    return ops::reshape(ops::padded_along(x, axis, Base::own_units()), x.shape().slice(0, axis) + Ints{count});
  }
};

}  // namespace dist
}  // namespace tinygrad
