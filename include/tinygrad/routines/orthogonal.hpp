// The factorisations with orthogonal factors: QR by Householder's reflections, and eigenvalues and singular values by
// Jacobi's rotations, whose steps are the same for any matrix. Vectors are rows in working memory, as those lie
// together. Each writes its factors one after another.
#pragma once

#include <algorithm>
#include <cmath>

#include "tinygrad/routines/elimination.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::routines {

/// Reflects rows `first` and on of `target` in the plane whose normal is 1 at `k`, and row `k` of `normals` after that.
inline void reflect(Team& team, const Matrix& target, Node first, const Matrix& normals, Node k, Node strength) {
  team.apart(first, target.rows, [&](Node i) {
    const Node dot = team.total(Op::add, k + 1, target.columns, [&](Node j) { return normals(k, j) * target(i, j); });
    const Node step = team.hold(negated((dot + target(i, k)) * strength));
    team.set({{target(i, k), target(i, k) + step}});
    team.each(k + 1, target.columns, [&](Node j) {
      return Stores{{target(i, j), fused(step, normals(k, j), target(i, j))}};
    });
  });
}

/// Returns an orthonormal basis of the rows of `a`, whose lower triangle then holds their coordinates. The signs are
/// LAPACK's.
inline Matrix orthonormalize(Team& team, const Matrix& a) {
  const i64 count = std::min(a.rows, a.columns);
  const Matrix strengths = team.matrix(1, count);
  team.in_order(0, count, [&](Node k) {
    const Node head = team.hold(a(k, k));
    const Node tail = team.total(Op::max, k + 1, a.columns, [&](Node j) { return magnitude(a(k, j)); });
    const Node is_done = team.hold(equal(tail, 0.0));
    // Dividing by the largest element keeps the squares from overflowing or vanishing.
    const Node unit = team.hold(select(is_done, 1.0, apply(Op::max, tail, magnitude(head))));
    const Node squares =
        team.total(Op::add, k, a.columns, [&](Node j) { return divide(a(k, j), unit) * divide(a(k, j), unit); });
    const Node in_units = team.hold(negated(with_sign_of(square_root(squares), head)));
    const Node divisor = team.hold(select(is_done, 1.0, divide(head, unit) - in_units));
    const Node strength = team.hold(select(is_done, 0.0, negated(divide(divisor, in_units))));
    const Node length = select(is_done, head, in_units * unit);
    team.each(k + 1, a.columns, [&](Node j) { return Stores{{a(k, j), divide(divide(a(k, j), unit), divisor)}}; });
    team.each(k, k + 1, [&](Node j) { return Stores{{a(j, j), length}, {strengths(0, j), strength}}; });
    reflect(team, a, k + 1, a, k, strength);
  });
  const Matrix basis = team.matrix(count, a.columns);
  fill_with_identity(team, basis);
  team.in_order(0, count, [&](Node done) {
    const Node k = team.index(count - 1) - done;
    reflect(team, basis, k, a, k, team.hold(strengths(0, k)));
  });
  return basis;
}

inline void qr(Team& team) {
  const Matrix columns = team.matrix(team.operand(0).columns(), team.operand(0).rows());
  team.read(0, columns.transposed());
  const Node is_finite = team.hold(largest_magnitude(team, columns) < infinity);
  const Matrix q = orthonormalize(team, columns).transposed();
  team.write(0, q.rows, q.columns, [&](Node i, Node j) { return select(is_finite, q(i, j), not_a_number); });
  team.write(q.rows * q.columns, q.columns, columns.rows,
             [&](Node i, Node j) { return select(is_finite, select(i <= j, columns(j, i), 0.0), not_a_number); });
}

/// Rotates pairs of rows of `images`, and of an identity alike, which becomes `basis`. So `images` stays the basis
/// times the matrix. For singular values the images become orthogonal to each other, and for eigenvalues to the rest of
/// the basis.
class Jacobi {
 public:
  Jacobi(Team& team, const Matrix& images, bool finds_eigenvalues)
      : team_(team),
        images_(images),
        basis_(team.matrix(images.rows, images.rows)),
        finds_eigenvalues_(finds_eigenvalues),
        epsilon_(epsilon_of(team.dtype())) {
    normalize();
    fill_with_identity(team, basis_);
    if (images.rows > 1) sweep_until_settled();
  }

  struct Sorted {
    Matrix values;  ///< in one row
    Matrix basis;
    Matrix images;  ///< only for singular values, and divided by some power of 2
  };

  /// Eigenvalues rise, and singular values fall.
  [[nodiscard]] Sorted sorted() const {
    const i64 n = images_.rows;
    const Matrix values = team_.matrix(1, n);
    team_.apart(0, n, [&](Node i) {
      const Matrix& left = finds_eigenvalues_ ? basis_ : images_;
      const Node dot = team_.total(Op::add, 0, images_.columns, [&](Node j) { return left(i, j) * images_(i, j); });
      // With NaN among them, the places below would not all differ.
      team_.set({{values(0, i), select(is_sound_, finds_eigenvalues_ ? dot : square_root(dot), 0.0)}});
    });
    const Sorted result{team_.matrix(1, n), team_.matrix(n, n),
                        finds_eigenvalues_ ? images_ : team_.matrix(n, images_.columns)};
    team_.apart(0, n, [&](Node i) {
      const Node own = team_.hold(values(0, i));
      const Node ahead = team_.total(Op::add, 0, n, [&](Node j) {
        const Node is_ahead = finds_eigenvalues_ ? values(0, j) < own : values(0, j) > own;
        return cast(is_ahead | (equal(values(0, j), own) & (j < i)), team_.dtype());
      });
      const Node place = as_index(team_.hold(cast(ahead, DType::i32)), n);
      team_.set({{result.values(0, place), own * scale_}});
      team_.each(0, n, [&](Node j) { return Stores{{result.basis(place, j), basis_(i, j)}}; });
      if (finds_eigenvalues_) return;
      team_.each(0, images_.columns, [&](Node j) { return Stores{{result.images(place, j), images_(i, j)}}; });
    });
    return result;
  }

  /// NaN unless the matrix was finite and the rotations have settled.
  [[nodiscard]] Node checked(Node value) const { return select(is_sound_, value, not_a_number); }

 private:
  static constexpr int most_sweeps = 60;

  /// Brings the largest element to about 1 by a power of 2, so that no square overflows.
  void normalize() {
    const Node largest = largest_magnitude(team_, images_);
    is_sound_ = team_.hold(largest < infinity);
    const double limit = team_.dtype() == DType::f32 ? 0x1p126 : 0x1p1022;
    const Node within_limits = apply(Op::min, apply(Op::max, largest, 1 / limit), limit);
    scale_ = team_.hold(bitcast(bits_of(within_limits) & bits_of(team_.number(infinity)), team_.dtype()));
    const Node factor = team_.hold(divide(1.0, scale_));
    team_.each_element(images_.rows, images_.columns, [&](Node i, Node j) {
      return Store{images_(i, j), images_(i, j) * factor};
    });
  }

  /// A sweep is a round-robin tournament, so that the pairs of a round share no row. With an even number of rows, the
  /// last stays in its seat and meets the one that would otherwise sit out.
  void sweep_until_settled() {
    const i64 n = images_.rows;
    const i64 circle = n - 1 + n % 2;
    const i64 first_pair = n % 2;
    const i64 end_of_pairs = (circle + 1) / 2;
    const Matrix unsettled = team_.matrix(1, end_of_pairs);
    const Node is_moving = team_.hold(is_sound_);
    team_.in_order(0, most_sweeps, [&](Node) {
      team_.perhaps(is_moving, [&] {
        team_.each(first_pair, end_of_pairs, [&](Node pair) { return Stores{{unsettled(0, pair), team_.number(0)}}; });
        team_.in_order(0, circle, [&](Node round) {
          team_.apart(first_pair, end_of_pairs, [&](Node pair) {
            const Node facing = (round + circle - pair) % circle;
            const Node partner = first_pair == 0 ? select(equal(pair, 0), n - 1, facing) : facing;
            const Node was_far = rotate((round + pair) % circle, partner, is_moving);
            team_.set({{unsettled(0, pair), select(was_far, 1.0, unsettled(0, pair))}});
          });
        });
        const Node any = team_.total(Op::max, first_pair, end_of_pairs, [&](Node pair) { return unsettled(0, pair); });
        team_.set({{is_moving, any > 0.0}});
      });
    });
    team_.set({{is_sound_, is_sound_ & ~is_moving}});
  }

  /// The symmetric 2x2 matrix that a rotation makes diagonal.
  struct Corner {
    Node first;
    Node second;
    Node between;
    Node size;  ///< beside which `between` is negligible or not
  };

  [[nodiscard]] Corner corner_of(Node p, Node q) const {
    const Nodes sums = team_.totals(Op::add, 0, images_.columns, [&](Node j) {
      const Node x = images_(p, j);
      const Node y = images_(q, j);
      if (!finds_eigenvalues_) return Nodes{x * x, y * y, x * y};
      return Nodes{basis_(p, j) * x, basis_(q, j) * y, basis_(p, j) * y, basis_(q, j) * x};
    });
    if (finds_eigenvalues_)
      return {sums[0], sums[1], (sums[2] + sums[3]) * 0.5, magnitude(sums[0]) + magnitude(sums[1]) + 1.0};
    // A row that is all rounding might never become orthogonal to the others.
    const Node is_noise = minimum(sums[0], sums[1]) < epsilon_ * epsilon_ / 16;
    return {sums[0], sums[1], sums[2], select(is_noise, infinity, square_root(sums[0] * sums[1]))};
  }

  /// Returns whether the rows were further from settled than rounding explains. An item that is not moving any more
  /// stays exactly as it is, so its result does not depend on the items beside it.
  Node rotate(Node p, Node q, Node is_moving) const {
    const auto [first, second, between, size] = corner_of(p, q);
    const Node distance = team_.hold(select(is_moving, divide(magnitude(between), size), 0.0));
    const Node turns = distance > epsilon_ / 4;
    team_.perhaps(turns, [&, gap = second - first, twice = between * 2.0] {
      const Node hypotenuse = square_root(fused(gap, gap, twice * twice));
      const Node tangent = team_.hold(select(turns, divide(twice, gap + with_sign_of(hypotenuse, gap)), 0.0));
      const Node secant = team_.hold(square_root(fused(tangent, tangent, 1.0)));
      const Node sine = team_.hold(divide(tangent, secant));
      const Node minus_sine = team_.hold(negated(sine));
      // In this form a cosine that rounds to 1 does not stretch the rows.
      const Node half_tangent = team_.hold(divide(tangent, secant + 1.0));
      const Node minus_half_tangent = team_.hold(negated(half_tangent));
      for (const Matrix& a : {images_, basis_}) {
        team_.each(0, a.columns, [&](Node j) {
          return Stores{{a(p, j), fused(minus_sine, fused(half_tangent, a(p, j), a(q, j)), a(p, j))},
                        {a(q, j), fused(sine, fused(minus_half_tangent, a(q, j), a(p, j)), a(q, j))}};
        });
      }
    });
    return distance > epsilon_ * std::max(4.0, std::sqrt(static_cast<double>(images_.columns)));
  }

  Team& team_;
  Matrix images_;
  Matrix basis_;
  bool finds_eigenvalues_;
  double epsilon_;
  Node scale_;
  Node is_sound_;
};

/// Reads the lower triangle.
inline void eigh(Team& team) {
  const i64 n = team.operand(0).rows();
  const Matrix a = team.matrix(n, n);
  team.read(0, a);
  team.apart(0, n, [&](Node i) { team.in_order(i + 1, n, [&](Node j) { team.set({{a(i, j), a(j, i)}}); }); });
  const Jacobi jacobi(team, a, true);
  const Jacobi::Sorted found = jacobi.sorted();
  team.write(0, 1, n, [&](Node i, Node j) { return jacobi.checked(found.values(i, j)); });
  team.write(n, n, n, [&](Node i, Node j) { return jacobi.checked(found.basis(j, i)); });
}

/// Rotates the columns, or the rows if those are fewer. Reflections then give their directions, also of those that
/// have vanished.
inline void svd(Team& team) {
  const i64 rows = team.operand(0).rows();
  const i64 columns = team.operand(0).columns();
  const i64 count = std::min(rows, columns);
  const bool is_tall = rows >= columns;
  const Matrix a = team.matrix(count, std::max(rows, columns));
  team.read(0, is_tall ? a.transposed() : a);
  const Jacobi jacobi(team, a, false);
  const Jacobi::Sorted found = jacobi.sorted();
  const Matrix directions = orthonormalize(team, found.images);
  team.apart(0, count, [&](Node i) {
    const Node sign = team.hold(with_sign_of(team.number(1), found.images(i, i)));
    team.each(0, a.columns, [&](Node j) { return Stores{{directions(i, j), directions(i, j) * sign}}; });
  });
  i64 start = 0;
  for (const Matrix& factor :
       {(is_tall ? directions : found.basis).transposed(), found.values, is_tall ? found.basis : directions}) {
    team.write(start, factor.rows, factor.columns, [&](Node i, Node j) { return jacobi.checked(factor(i, j)); });
    start += factor.rows * factor.columns;
  }
}

}  // namespace tinygrad::detail::routines
TINYGRAD_END_COLD
