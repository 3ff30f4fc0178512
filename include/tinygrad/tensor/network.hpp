// Matrix products, and the parts of networks that are built on them or draw random numbers.
#pragma once

#include "tinygrad/graph/autograd/long_attention.hpp"
#include "tinygrad/graph/ops/distributions.hpp"
#include "tinygrad/tensor/expression.hpp"

namespace tinygrad::detail {

constexpr Ints batch_of(const Ints& extents) { return extents.slice(0, extents.size() - 2); }

/// NumPy's rule, in which a vector has no rows or no columns.
constexpr Outcome matrix_product(DType type, const Ints& a, const Ints& b) {
  if (a.empty() || b.empty()) return Outcome{type, a}.needs(false, Problem::wrong_number_of_axes);
  const Ints batch = broadcast_shape(batch_of(a), batch_of(b));
  return Outcome{type, batch + a.slice(a.size() - 2, a.size() - 1) + (b.size() > 1 ? Ints{b.back()} : Ints{})}
      .needs(a.back() == b[b.size() > 1 ? b.size() - 2 : 0], Problem::inner_extents_differ)
      .needs(broadcasts_to(batch_of(b), batch), Problem::shapes_do_not_broadcast)
      .needs(type != DType::boolean, Problem::needs_numbers_not_bools);
}

/// `eps`, unless it is a number that could make a variance negative.
inline Var checked_epsilon(const char* operation, const Var& eps) {
  if (!eps.weak) return eps;
  const Number value = ops::number_of(eps);
  if (value.is_nan() || value.real() < 0) fail(operation, "eps must be at least 0, got ", value.real());
  return eps;
}

namespace op {

struct matmul {
  static constexpr Syntax syntax{.operands = 2, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    return matrix_product(call.promoted(), call.shape(), call.shape(1));
  }
  static Var lower(const Call& call) { return ops::matmul(call[0], call[1]); }
};

/// A product plus an optional bias. With `Transposed` the weight is (out, in), as a layer holds it.
template <bool Transposed>
struct Affine {
  static constexpr Syntax syntax{.operands = 3, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    const Outcome product =
        matrix_product(call.promoted(), call.shape(), Transposed ? call.shape(1).picking({1, 0}) : call.shape(1));
    return product.needs(broadcasts_to(call.shape(2), product.shape), Problem::shapes_do_not_broadcast);
  }
  static Var lower(const Call& call) {
    const Var product = ops::matmul(call[0], call[1], Transposed);
    return call[2] ? product + call.working(2) : product;
  }
};

struct linear : Affine<false> {};
struct linear_layer : Affine<true> {};

struct scaled_dot_product_attention {
  static constexpr Syntax syntax{.optional = {Key::causal}, .operands = 4, .rank = 2, .eager = true};

  /// `shared` with its heads repeated up to those of `queries`, where each serves a group of them.
  static constexpr Ints for_each_head(const Ints& shared, const Ints& queries) {
    if (shared.size() < 3 || queries.size() < 3) return shared;
    const i64 own = shared[shared.size() - 3];
    const i64 heads = queries[queries.size() - 3];
    return own > 0 && heads > own && heads % own == 0 ? shared.with(shared.size() - 3, heads) : shared;
  }

  static constexpr Outcome rule(const Signature& call) {
    if (call.rank(1) < 2 || call.rank(2) < 2) return call.like().needs(false, Problem::wrong_number_of_axes);
    const DType type = float_for(call.promoted(0, 2));
    const Ints keys = for_each_head(call.shape(1), call.shape());
    const Outcome scores =
        matrix_product(type, call.shape(), batch_of(keys) + keys.picking({keys.size() - 1, keys.size() - 2}));
    return matrix_product(type, scores.shape, for_each_head(call.shape(2), scores.shape))
        .needs(scores.problem == Problem::none, scores.problem)
        .needs(broadcasts_to(call.shape(3), scores.shape), Problem::shapes_do_not_broadcast)
        .needs(!is_integer(call.dtype(3)), Problem::needs_floats)
        .needs(!call.has(Key::number), Problem::unexpected_argument);
  }
  static Var lower(const Call& call) {
    const Placement* device = call[0].value->device;
    const bool stays_narrow = device != nullptr && device->multiplies_narrow_floats;
    return ops::attention_of_any_length(call.working(0), call.working(1), call.working(2), call[3],
                                        call.has(Key::causal),
                                        stays_narrow ? call.result.dtype : computed_as(call.result.dtype));
  }
};

struct layernorm {
  static constexpr Syntax syntax{.optional = {Key::axis}, .operands = 2, .rank = 1, .axes = Syntax::any, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    // An integer is meant as an axis, as tinygrad takes it, and would pass for epsilon.
    return as_floats(call)
        .needs(call.rank(1) == 0, Problem::needs_one_element)
        .needs(is_float(call.dtype(1)), Problem::needs_floats);
  }
  static Var lower(const Call& call) {
    return ops::standardize(call.working(), call.axes({-1}), call[1] ? checked_epsilon("layernorm", call[1]) : 1e-5);
  }
};

struct dropout {
  static constexpr Syntax syntax{.operands = 2, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    return call.like().needs(is_float(call.dtype()), Problem::needs_floats);
  }
  static Var lower(const Call& call) {
    const Number p = ops::number_of(call[1]);
    if (p.is_nan() || p.real() < 0 || p.real() > 1) fail("dropout", "needs a probability from 0 to 1, got ", p.real());
    return thread_context().training && p.real() > 0 ? ops::dropout(call[0], call[1], next_random_key()) : call[0];
  }
};

struct multinomial {
  static constexpr Syntax syntax{.rank = 1, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    return Outcome{DType::i32, call.shape().with(call.rank() - 1, 1)}
        .needs(is_float(call.dtype()), Problem::needs_floats)
        .needs(call.shape().back() > 0, Problem::axis_is_empty);
  }
  static Var lower(const Call& call) {
    Var drawn = ops::multinomial(ops::cast(call[0], computed_as(call.dtype())), next_random_key());
    check_all(drawn < call.shape().back(),
              "multinomial: needs weights that are finite and at least 0, with one above 0 in each row");
    return drawn;
  }
};

}  // namespace op

namespace typed {

template <class Self>
class NetworkMembers {
 public:
  auto matmul(const Expr auto& other) const { return build<op::matmul>(self(), other); }
  auto dot(const Expr auto& other) const { return matmul(other); }
  /// `weight` is (in, out). A bias may follow.
  auto linear(const Expr auto& weight, const auto&... bias) const { return build<op::linear>(self(), weight, bias...); }

  /// Options: a mask (true attends; floats are added to the scores) and `causal`. Keys and values may have fewer heads
  /// (axis -3) than the queries; each then serves a group of neighbouring ones.
  auto scaled_dot_product_attention(const Expr auto& keys, const Expr auto& values, const auto&... options) const {
    return build<op::scaled_dot_product_attention>(self(), keys, values, options...);
  }

  /// Zero mean and unit variance. Options: epsilon (default: 1e-5) and `axis<...>` (default: the last).
  auto layernorm(const auto&... options) const { return build<op::layernorm>(self(), options...); }
  /// Does nothing outside `Training`.
  auto dropout(double probability = 0.5) const { return build<op::dropout>(self(), probability); }
  /// Draws one position along the last axis, in proportion to the values there. That axis keeps extent 1.
  /// Weights that are no distribution give the axis's length, or throw under TINYGRAD_CHECK=1.
  auto multinomial() const { return build<op::multinomial>(self()); }

  /// Passes this through each of the callables in turn.
  auto sequential() const { return self(); }
  auto sequential(auto&& first, auto&&... rest) const { return first(self()).sequential(rest...); }

 private:
  const Self& self() const { return static_cast<const Self&>(*this); }
};

}  // namespace typed
}  // namespace tinygrad::detail
