// Linear algebra on batches of float32 or float64 matrices, with gradients that can be differentiated again.
#pragma once

#include <algorithm>

#include "tinygrad/graph/ops/contract.hpp"
#include "tinygrad/routines/orthogonal.hpp"
#include "tinygrad/routines/routine_call.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::ops {

inline i64 rows_of(const Var& a) { return a.shape()[a.rank() - 2]; }
inline i64 columns_of(const Var& a) { return a.shape().back(); }
inline Var as_row(const Var& vector) { return unsqueeze(vector, vector.rank() - 1); }
inline Var as_column(const Var& vector) { return unsqueeze(vector, vector.rank()); }

/// The x for which `a` times x is `b`. Both are matrices.
inline Var solve(const Var& a, const Var& b) {
  const Vector<Var> operands = routines::with_one_batch({a, b});
  const Var x = routines::call<routines::solve_or_invert>(operands, {rows_of(b), columns_of(b)});
  return with_gradient(x, operands, [](const Backward& step) {
    const Var of_b = solve(transpose(step.x[0]), step.dy);
    return step.operand == 1 ? of_b : -matmul(of_b, step.y, true);
  });
}

inline Var inverse(const Var& a) {
  return with_gradient(routines::call<routines::solve_or_invert>({a}, {rows_of(a), rows_of(a)}), {a},
                       [](const Backward& step) { return -matmul(transpose(step.y), matmul(step.dy, step.y, true)); });
}

/// The gradient of the determinant, which unlike its own gradient is also right for a singular matrix.
inline Var cofactors(const Var& a) {
  const auto gradient = [](const Backward& step) {
    const Var turned = transpose(inverse(step.x[0]));
    const int rank = step.y.rank();
    return sum(step.dy * step.y, {rank - 2, rank - 1}) * turned - matmul(matmul(turned, step.dy, true), step.y);
  };
  return with_gradient(routines::call<routines::cofactors>({a}, {rows_of(a), rows_of(a)}), {a}, gradient);
}

inline Var det(const Var& a) {
  const Var products = routines::call<routines::determinant>({a}, {1, 1});
  const auto gradient = [](const Backward& step) { return step.dy * cofactors(step.x[0]); };
  return reshape(with_gradient(rows_of(a) == 0 ? products + 1 : products, {a}, gradient), routines::batch_of(a));
}

/// The symmetric matrix with the lower triangle of `a`.
inline Var mirrored(const Var& a) { return triangle(a, 0, true) + transpose(triangle(a, -1, true)); }

/// As in PyTorch, the gradient is symmetric.
inline Var cholesky(const Var& a) {
  const auto gradient = [](const Backward& step) {
    const Var upper = transpose(step.y);
    const Var middle = mirrored(matmul(upper, triangle(step.dy, 0, true))) * 0.5;
    return solve(upper, transpose(solve(upper, middle)));
  };
  return with_gradient(routines::call<routines::cholesky>({a}, {rows_of(a), rows_of(a)}), {a}, gradient);
}

using Factors = Vector<Var>;

/// What the gradient `dy` of one of the `factors` adds to that of their matrix.
using FactorGradient = Var (*)(const Var& a, const Factors& factors, int which, const Var& dy);

/// Each factor has a gradient of its own, so one that is not used cannot divide 0 by 0 for the others.
inline Factors with_gradients(const Var& a, const Factors& values, FactorGradient rule) {
  Factors factors;
  for (int which = 0; which < values.size(); ++which) {
    factors.push_back(with_gradient(values[which], {a}, [=](const Backward& step) {
      return rule(step.x[0], with_gradients(step.x[0], values, rule), which, step.dy);
    }));
  }
  return factors;
}

template <routines::Algorithm algorithm>
Factors factorize(const Var& a, const Vector<Ints>& shapes, FactorGradient rule) {
  i64 elements = 0;
  for (const Ints& shape : shapes) elements += shape.product();
  const Var joined = routines::call<algorithm>({a}, {1, elements});
  Factors values;
  i64 start = 0;
  for (const Ints& shape : shapes) {
    values.push_back(reshape(slice(joined, a.rank() - 1, start, shape.product()), routines::batch_of(a) + shape));
    start += shape.product();
  }
  return with_gradients(a, values, rule);
}

/// A wide matrix is a square one, and then columns that are Q times the rest of R.
inline Var qr_gradient(const Var& a, const Factors& factors, int which, const Var& dy) {
  const Var& q = factors[0];
  const int last = a.rank() - 1;
  const i64 count = columns_of(q);
  const i64 extra = columns_of(a) - count;
  const Var r = slice(factors[1], last, 0, count);
  Var of_q = which == 0 ? dy : zeros_like(q);
  const Var of_r = which == 1 ? triangle(dy, 0, false) : zeros_like(factors[1]);
  const Var of_rest = slice(of_r, last, count, extra);
  if (extra > 0) of_q = of_q + matmul(slice(a, last, count, extra), of_rest, true);
  const Var middle = mirrored(matmul(r, slice(of_r, last, 0, count), true) - matmul(transpose(of_q), q));
  const Var of_square = transpose(solve(r, transpose(of_q + matmul(q, middle))));
  return extra > 0 ? cat({of_square, matmul(q, of_rest)}, last) : of_square;
}

inline Factors qr(const Var& a) {
  const i64 count = std::min(rows_of(a), columns_of(a));
  return factorize<routines::qr>(a, {Ints{rows_of(a), count}, Ints{count, columns_of(a)}}, qr_gradient);
}

/// How the loss follows each of `vectors` turning toward another, over the gap between their values. Equal values
/// leave that infinite, unless the loss does not follow at all.
inline Var turning_over_gaps(const Var& vectors, const Var& dy, const Var& gaps) {
  const Var overlaps = matmul(transpose(vectors), dy);
  const Var turning = overlaps - transpose(overlaps);
  return turning / where(equal(gaps, 0) & equal(turning, 0), 1, gaps);
}

inline Var eigh_gradient(const Var& /*a*/, const Factors& factors, int which, const Var& dy) {
  const Var& vectors = factors[1];
  if (which == 0) return matmul(vectors * as_row(dy), vectors, true);
  const Var gaps = as_row(factors[0]) - as_column(factors[0]);
  return matmul(matmul(vectors, turning_over_gaps(vectors, dy, gaps) * 0.5), vectors, true);
}

inline Factors eigh(const Var& a) {
  return factorize<routines::eigh>(a, {Ints{rows_of(a)}, Ints{rows_of(a), rows_of(a)}}, eigh_gradient);
}

inline Var svd_gradient(const Var& a, const Factors& factors, int which, const Var& dy) {
  const Var& u = factors[0];
  const Var& s = factors[1];
  const Var& vh = factors[2];
  if (which == 1) return matmul(u * as_row(dy), vh);
  if (which == 2) return transpose(svd_gradient(transpose(a), {transpose(vh), s, transpose(u)}, 0, transpose(dy)));
  const Var sums = as_row(s) + as_column(s);
  const Var turning = turning_over_gaps(u, dy, as_row(s) - as_column(s));
  Var left = matmul(u, turning * (as_row(s) / where(equal(sums, 0), 1, sums)));
  if (rows_of(u) > columns_of(u)) {
    const Var outward = dy - matmul(u, matmul(transpose(u), dy));
    left = left + outward / where(equal(as_row(s), 0) & equal(outward, 0), 1, as_row(s));
  }
  return matmul(left, vh);
}

inline Factors svd(const Var& a) {
  const i64 count = std::min(rows_of(a), columns_of(a));
  return factorize<routines::svd>(a, {Ints{rows_of(a), count}, Ints{count}, Ints{count, columns_of(a)}}, svd_gradient);
}

}  // namespace tinygrad::detail::ops
TINYGRAD_END_COLD
