// Matrix products, and the parts of networks that are built on them or draw random numbers.
#pragma once

#include "tinygrad/calls/recipe.hpp"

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

namespace calls {

struct matmul {
  static constexpr const char* name = "matmul";
  static constexpr Syntax syntax{.least_operands = 2, .operands = 2, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    return matrix_product(call.promoted(), call.shape(), call.shape(1));
  }
  TINYGRAD_API static Lowering lower;
};

/// A product plus an optional bias. With `Transposed` the weight is (out, in), as a layer holds it.
template <bool Transposed>
struct Affine {
  static constexpr Syntax syntax{.least_operands = 2, .operands = 3, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    if (Transposed && call.rank(1) != 2) return call.like().needs(false, Problem::wrong_number_of_axes);
    const Outcome product =
        matrix_product(call.promoted(), call.shape(), Transposed ? call.shape(1).picking({1, 0}) : call.shape(1));
    return product.needs(broadcasts_to(call.shape(2), product.shape), Problem::shapes_do_not_broadcast);
  }
};

struct linear : Affine<false> {
  static constexpr const char* name = "linear";
  TINYGRAD_API static Lowering lower;
};

struct linear_layer : Affine<true> {
  static constexpr const char* name = "linear_layer";
  TINYGRAD_API static Lowering lower;
};

struct scaled_dot_product_attention {
  static constexpr const char* name = "scaled_dot_product_attention";
  static constexpr Syntax syntax{
      .optional = {Key::causal, Key::score_scale}, .least_operands = 3, .operands = 4, .rank = 2, .eager = true};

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
        .needs(!call.is_bounded({call.rank() - 1}) && !call.is_bounded({call.rank(2) - 1}, 2),
               Problem::needs_fixed_extent)
        .needs(broadcasts_to(call.shape(3), scores.shape), Problem::shapes_do_not_broadcast)
        .needs(!is_integer(call.dtype(3)), Problem::mask_needs_bool_or_floats)
        .needs(!call.has(Key::number), Problem::unexpected_argument);
  }
  TINYGRAD_API static Lowering lower;
};

struct layernorm {
  static constexpr const char* name = "layernorm";
  static constexpr Syntax syntax{.optional = {Key::axis}, .operands = 2, .rank = 1, .axes = Syntax::any, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    // An integer is meant as an axis, as tinygrad takes it, and would pass for epsilon.
    return as_floats(call)
        .needs(call.rank(1) == 0, Problem::needs_one_element)
        .needs(is_float(call.dtype(1)), Problem::needs_floats);
  }
  TINYGRAD_API static Lowering lower;
};

struct dropout {
  static constexpr const char* name = "dropout";
  static constexpr Syntax syntax{.least_operands = 2, .operands = 2, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    return call.like()
        .needs(is_float(call.dtype()), Problem::needs_floats)
        .needs(call.is_number(1), Problem::unexpected_argument);
  }
  TINYGRAD_API static Lowering lower;
};

struct multinomial {
  static constexpr const char* name = "multinomial";
  static constexpr Syntax syntax{.rank = 1, .eager = true};
  static constexpr Outcome rule(const Signature& call) {
    return Outcome{DType::i32, call.shape().with(call.rank() - 1, 1)}
        .needs(is_float(call.dtype()), Problem::needs_floats)
        .needs(call.shape().back() > 0, Problem::axis_is_empty);
  }
  TINYGRAD_API static Lowering lower;
};

}  // namespace calls

}  // namespace tinygrad::detail
