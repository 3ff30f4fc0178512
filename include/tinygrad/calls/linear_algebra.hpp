// Factorisations and linear systems. The last two axes are a matrix, and any before them a batch.
#pragma once

#include <algorithm>

#include "tinygrad/calls/recipe.hpp"

namespace tinygrad::detail::calls {

struct OfMatrices {
  static constexpr i64 longest_short_side = 1024;
  static constexpr Syntax syntax{.rank = 2, .eager = true};

  static constexpr Ints batch(const Signature& call) { return call.shape().slice(0, call.rank() - 2); }
  static constexpr i64 rows(const Signature& call) { return call.shape()[call.rank() - 2]; }
  static constexpr i64 columns(const Signature& call) { return call.shape().back(); }
  static constexpr i64 short_side(const Signature& call) { return std::min(rows(call), columns(call)); }

  static constexpr Outcome rule(const Signature& call) {
    return with_fixed(as_floats(call), call, {call.rank() - 2, call.rank() - 1})
        .needs(short_side(call) <= longest_short_side, Problem::matrix_has_over_1024_rows_and_columns);
  }
};

struct OfSquares : OfMatrices {
  static constexpr Outcome rule(const Signature& call) {
    return OfMatrices::rule(call).needs(rows(call) == columns(call), Problem::matrix_is_not_square);
  }
};

struct cholesky : OfSquares {
  static constexpr const char* name = "cholesky";
  TINYGRAD_API static Lowering lower;
};

struct inverse : OfSquares {
  static constexpr const char* name = "inverse";
  TINYGRAD_API static Lowering lower;
};

struct det : OfSquares {
  static constexpr const char* name = "det";
  static constexpr Outcome rule(const Signature& call) { return OfSquares::rule(call).shaped(batch(call)); }
  TINYGRAD_API static Lowering lower;
};

struct solve : OfSquares {
  static constexpr const char* name = "solve";
  static constexpr Syntax syntax{.least_operands = 2, .operands = 2, .rank = 2, .eager = true};

  /// PyTorch's rule for the right-hand side.
  static constexpr bool takes_vectors(const Signature& call) {
    return call.rank(1) == 1 || call.shape(1) == call.shape().slice(0, call.rank() - 1);
  }

  static constexpr Outcome rule(const Signature& call) {
    if (call.rank(1) == 0) return call.like().needs(false, Problem::wrong_number_of_axes);
    const int first = call.rank(1) - (takes_vectors(call) ? 1 : 2);
    const Ints items = broadcast_shape(batch(call), call.shape(1).slice(0, first));
    return with_fixed(OfSquares::rule(call), call, Ints::counting(first, call.rank(1)), 1)
        .as(float_for(call.promoted()))
        .shaped(items + call.shape(1).slice(first))
        .needs(call.shape(1)[first] == rows(call), Problem::inner_extents_differ)
        .needs(broadcasts_to(call.shape(1).slice(0, first), items), Problem::shapes_do_not_broadcast);
  }
  TINYGRAD_API static Lowering lower;
};

// A factorisation has several results. In place of a lowering it has `factorize`, and `shape_of` for each factor.

struct qr : OfMatrices {
  static constexpr const char* name = "qr";
  static constexpr int factors = 2;
  static constexpr Ints shape_of(const Signature& call, int factor) {
    return factor == 0 ? Ints{rows(call), short_side(call)} : Ints{short_side(call), columns(call)};
  }
  TINYGRAD_API static Vector<Var> factorize(const Var& a);
};

struct svd : OfMatrices {
  static constexpr const char* name = "svd";
  static constexpr int factors = 3;
  static constexpr Ints shape_of(const Signature& call, int factor) {
    return factor == 1 ? Ints{short_side(call)} : qr::shape_of(call, factor);
  }
  TINYGRAD_API static Vector<Var> factorize(const Var& a);
};

struct eigh : OfSquares {
  static constexpr const char* name = "eigh";
  static constexpr int factors = 2;
  static constexpr Ints shape_of(const Signature& call, int factor) { return Ints::filled(factor + 1, rows(call)); }
  TINYGRAD_API static Vector<Var> factorize(const Var& a);
};

template <class Factorization, int Which>
struct Factor : Factorization {
  static constexpr Outcome rule(const Signature& call) {
    return as_floats(call).shaped(OfMatrices::batch(call) + Factorization::shape_of(call, Which));
  }
};

}  // namespace tinygrad::detail::calls
