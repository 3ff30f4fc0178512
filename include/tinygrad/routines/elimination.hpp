// Gaussian elimination with partial pivoting, and Cholesky's factorisation.
#pragma once

#include "tinygrad/routines/team.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::routines {

/// The gap between 1 and the next float.
constexpr double epsilon_of(DType dtype) { return dtype == DType::f32 ? 0x1p-23 : 0x1p-52; }

inline Node largest_magnitude(Team& team, const Matrix& a) {
  const Node largest = team.hold(team.number(0));
  team.in_order(0, a.rows, [&](Node i) {
    const Node in_row = team.total(Op::max, 0, a.columns, [&](Node j) { return magnitude(a(i, j)); });
    team.set({{largest, apply(Op::max, largest, in_row)}});
  });
  return largest;
}

inline void fill_with_identity(Team& team, const Matrix& a) {
  team.each_element(a.rows, a.columns, [&](Node i, Node j) { return Store{a(i, j), cast(equal(i, j), team.dtype())}; });
}

/// Makes the square at the left of `a` upper triangular, by steps that the other columns follow, and returns its
/// determinant. A pivot of zero becomes `stand_in`. What lies below the diagonal is then meaningless.
inline Node eliminate(Team& team, const Matrix& a, Node stand_in) {
  const Node determinant = team.hold(team.number(1));
  team.in_order(0, a.rows, [&](Node k) {
    const Node chosen = team.hold(cast(k, DType::i32));
    const Node pivot = team.hold(a(k, k));
    team.in_order(k + 1, a.rows, [&](Node i) {
      const Node is_larger = magnitude(a(i, k)) > magnitude(pivot);
      team.set({{chosen, select(is_larger, cast(i, DType::i32), chosen)}, {pivot, select(is_larger, a(i, k), pivot)}});
    });
    team.set({{pivot, select(equal(pivot, 0.0), stand_in, pivot)}});
    const Node stays = equal(chosen, cast(k, DType::i32));
    team.set({{determinant, determinant * select(stays, pivot, negated(pivot))}});
    const Node other = as_index(chosen, a.rows);
    team.perhaps(~stays, [&] {
      team.each(k, a.columns, [&](Node j) { return Stores{{a(k, j), a(other, j)}, {a(other, j), a(k, j)}}; });
    });
    team.each(k, k + 1, [&](Node j) { return Stores{{a(k, j), pivot}}; });
    team.apart(k + 1, a.rows, [&](Node i) {
      const Node factor = team.hold(negated(divide(a(i, k), select(equal(pivot, 0.0), 1.0, pivot))));
      team.each(k + 1, a.columns, [&](Node j) { return Stores{{a(i, j), fused(factor, a(k, j), a(i, j))}}; });
    });
  });
  return determinant;
}

/// After `eliminate`, turns the other columns into the solutions.
inline void substitute_back(Team& team, const Matrix& a) {
  team.in_order(0, a.rows, [&](Node done) {
    const Node k = team.index(a.rows - 1) - done;
    const Node pivot = team.hold(a(k, k));
    team.each(a.rows, a.columns, [&](Node j) { return Stores{{a(k, j), divide(a(k, j), pivot)}}; });
    team.apart(0, k, [&](Node i) {
      const Node factor = team.hold(negated(a(i, k)));
      team.each(a.rows, a.columns, [&](Node j) { return Stores{{a(i, j), fused(factor, a(k, j), a(i, j))}}; });
    });
  });
}

/// Rounding seldom leaves a singular matrix a pivot of exactly 0, so this asks whether it could account for the whole
/// determinant. Changing a[i][j] by a share s changes the determinant by the share s a[i][j] inverse[j][i], which no
/// scaling of rows or columns affects. These gains add up to the number of rows, and to less for a singular matrix.
inline Node is_regular(Team& team, const Matrix& a, const Matrix& inverse) {
  const Node trace = team.hold(team.number(0));
  const Node squares = team.hold(team.number(0));
  team.in_order(0, a.rows, [&](Node i) {
    const Nodes sums = team.totals(Op::add, 0, a.rows, [&](Node j) {
      const Node gain = a(i, j) * inverse(j, i);
      return Nodes{gain, gain * gain};
    });
    team.set({{trace, trace + (sums[0] - 1.0)}, {squares, squares + sums[1]}});
  });
  const double rounding = epsilon_of(team.dtype()) * (1 + static_cast<double>(a.rows) / 4);
  return team.hold((magnitude(trace) < 0.5) & (square_root(squares) * rounding < 1.0));
}

/// Gives the solutions for the columns of the second operand, or without one the inverse.
inline void solve_or_invert(Team& team) {
  const i64 n = team.operand(0).rows();
  const i64 sides = team.operands() > 1 ? team.operand(1).columns() : 0;
  const Matrix a = team.matrix(n, n);
  const Matrix work = team.matrix(n, 2 * n + sides);
  const Matrix inverse = work.some_columns(n, n);
  const Matrix wanted = sides > 0 ? work.some_columns(2 * n, sides) : inverse;
  team.read(0, a);
  team.apart(0, n, [&](Node i) {
    team.each(0, n, [&](Node j) {
      return Stores{{work(i, j), a(i, j)}, {inverse(i, j), cast(equal(i, j), team.dtype())}};
    });
  });
  if (sides > 0) team.read(1, wanted);
  eliminate(team, work, team.number(0));
  substitute_back(team, work);
  const Node is_sound = is_regular(team, a, inverse);
  team.write(0, n, wanted.columns, [&](Node i, Node j) { return select(is_sound, wanted(i, j), not_a_number); });
}

inline void determinant(Team& team) {
  const Matrix work = team.matrix(team.operand(0).rows(), team.operand(0).rows());
  team.read(0, work);
  const Node product = eliminate(team, work, team.number(0));
  team.write(0, 1, 1, [&](Node, Node) { return product + 0.0; });  // Never -0.
}

/// The determinant times the transposed inverse. That is accurate however small a pivot is, so 0 gets a tiny one.
inline void cofactors(Team& team) {
  const i64 n = team.operand(0).rows();
  const Matrix work = team.matrix(n, 2 * n);
  const Matrix inverse = work.some_columns(n, n);
  team.read(0, work);
  fill_with_identity(team, inverse);
  const Node largest = largest_magnitude(team, work.some_columns(0, n));
  const Node tiny = team.hold(select(equal(largest, 0.0), 1.0, largest) * (epsilon_of(team.dtype()) / 16));
  const Node product = eliminate(team, work, tiny);
  substitute_back(team, work);
  team.write(0, n, n, [&](Node i, Node j) { return inverse(j, i) * product; });
}

/// Reads the lower triangle. A pivot that is no more than the rounding of its diagonal element counts as none.
inline void cholesky(Team& team) {
  const i64 n = team.operand(0).rows();
  const Matrix a = team.matrix(n, n);
  team.read(0, a);
  const Node is_definite = team.hold(team.number(1) > 0.0);
  const auto remainder = [&](Node i, Node j) {
    return a(i, j) - team.total(Op::add, 0, j, [&](Node k) { return a(i, k) * a(j, k); });
  };
  team.in_order(0, n, [&](Node j) {
    const Node pivot = team.hold(remainder(j, j));
    team.set({{is_definite, is_definite & (pivot > magnitude(a(j, j)) * (2 * epsilon_of(team.dtype())))}});
    const Node root = team.hold(square_root(pivot));
    team.apart(j, n, [&](Node i) { team.set({{a(i, j), select(equal(i, j), root, divide(remainder(i, j), root))}}); });
  });
  team.write(0, n, n, [&](Node i, Node j) { return select(is_definite, select(j <= i, a(i, j), 0.0), not_a_number); });
}

}  // namespace tinygrad::detail::routines
TINYGRAD_END_COLD
