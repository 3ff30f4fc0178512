// The fast Fourier transform of one short row, in Stockham's order: each pass reads one buffer and writes the other,
// and the last leaves the result sorted.
#pragma once

#include <cmath>
#include <numbers>
#include <tuple>
#include <utility>

#include "tinygrad/routines/team.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::routines {

/// The radices of the passes, or nothing if `length` has a larger prime factor.
inline Vector<i64> radices_of(i64 length) {
  Vector<i64> radices;
  for (const i64 radix : {8, 4, 2, 3, 5, 7, 11, 13}) {
    // Two passes of 4 are quicker than one of 8 and one of 2.
    for (; length % radix == 0 && (radix != 8 || length % 32 != 16); length /= radix) radices.push_back(radix);
  }
  return length == 1 ? radices : Vector<i64>();
}

struct Complex {
  Node real;
  Node imaginary;

  friend Complex operator+(Complex a, Complex b) { return {a.real + b.real, a.imaginary + b.imaginary}; }
  friend Complex operator-(Complex a, Complex b) { return {a.real - b.real, a.imaginary - b.imaginary}; }
  friend Complex operator*(Complex a, Complex b) {
    return {fused(a.real, b.real, negated(a.imaginary * b.imaginary)),
            fused(a.real, b.imaginary, a.imaginary * b.real)};
  }
};

/// a - i b, and a + i b.
inline std::pair<Complex, Complex> minus_and_plus_i(Complex a, Complex b) {
  return {{a.real + b.imaginary, a.imaginary - b.real}, {a.real - b.imaginary, a.imaginary + b.real}};
}

/// Terms j and n - j share a cosine and, but for its sign, a sine.
inline Vector<Complex> odd_transform(const Vector<Complex>& x) {
  const int n = x.size();
  Vector<Complex> y(n, x[0]);
  for (int j = 1; 2 * j < n; ++j) y[0] = y[0] + (x[j] + x[n - j]);
  for (int k = 1; 2 * k < n; ++k) {
    Complex even = x[0];
    Complex odd;
    for (int j = 1; 2 * j < n; ++j) {
      const double angle = 2 * std::numbers::pi * (j * k % n) / n;
      const auto plus_times = [](Complex sum, Complex z, double factor) -> Complex {
        if (!sum.real) return {z.real * factor, z.imaginary * factor};
        return {fused(z.real, factor, sum.real), fused(z.imaginary, factor, sum.imaginary)};
      };
      even = plus_times(even, x[j] + x[n - j], std::cos(angle));
      odd = plus_times(odd, x[j] - x[n - j], std::sin(angle));
    }
    std::tie(y[k], y[n - k]) = minus_and_plus_i(even, odd);
  }
  return y;
}

/// The transform of a few numbers, spelled out. Their count is odd, or 2, 4 or 8.
inline Vector<Complex> butterfly(const Vector<Complex>& x) {
  const int half = x.size() / 2;
  if (x.size() % 2 != 0) return odd_transform(x);
  Vector<Complex> parts[2];
  for (int j = 0; j < x.size(); ++j) parts[j % 2].push_back(x[j]);
  const Vector<Complex> even = butterfly(parts[0]);
  const Vector<Complex> odd = butterfly(parts[1]);
  Vector<Complex> y(x.size());
  for (int k = 0; k < half; ++k) {
    const int eighths = 4 * k / half;  // of a turn, by which the odd part lags
    Complex z = odd[k];
    constexpr double diagonal = std::numbers::sqrt2 / 2;
    if (eighths % 2 != 0) z = {(z.real + z.imaginary) * diagonal, (z.imaginary - z.real) * diagonal};
    std::tie(y[k], y[k + half]) = eighths < 2 ? std::pair{even[k] + z, even[k] - z} : minus_and_plus_i(even[k], z);
  }
  return y;
}

/// Transforms the first operand, filled up with zeros, and gives the first rows of that. A matrix with one column has
/// only real parts. The second operand holds the powers of the root of unity, and so says the length. With a setting of
/// 1 the exponent is positive, which is the same with real and imaginary parts exchanged.
inline void fourier_transform(Team& team) {
  const i64 n = team.operand(1).rows();
  const i64 real = team.setting();
  const i64 imaginary = 1 - real;
  const auto new_buffer = [&] {
    return team.has_vectors_in_loops() ? team.matrix(2, n).transposed() : team.matrix(n, 2);
  };
  Matrix from = new_buffer();
  Matrix to = new_buffer();
  const MatrixInTensor given = team.operand(0);
  team.read(0, from);
  if (given.rows() < n) {
    team.each(given.rows(), n, [&](Node i) {
      return Stores{{from(i, 0), team.number(0)}, {from(i, 1), team.number(0)}};
    });
  }

  bool is_real = given.columns() == 1;
  const auto part = [&](Node i, i64 column) { return is_real && column == 1 ? team.number(0) : from(i, column); };
  i64 run = 1;  // of neighbours that share their factors
  for (const i64 radix : radices_of(n)) {
    team.each(0, n / radix, [&](Node position) {
      Vector<Complex> x;
      for (i64 j = 0; j < radix; ++j)
        x.push_back({part(position + j * (n / radix), real), part(position + j * (n / radix), imaginary)});
      const Vector<Complex> y = butterfly(x);
      const Node start = position / run * run;
      Stores stores;
      for (i64 k = 0; k < radix; ++k) {
        const bool turns = k > 0 && run * radix < n;
        const Complex z = turns ? y[k] * Complex{team.given(1, start * k, 0), team.given(1, start * k, 1)} : y[k];
        const Node place = start * radix + position % run + k * run;
        stores.append({{to(place, real), z.real}, {to(place, imaginary), z.imaginary}});
      }
      return stores;
    });
    std::swap(from, to);
    run *= radix;
    is_real = false;
  }
  // A real signal has a real Nyquist bin. Rounding must not give its phase a sign.
  const i64 middle = n % 2 == 0 ? n / 2 : 0;
  team.write(0, team.result().rows(), team.result().columns(), [&](Node i, Node j) {
    return given.columns() == 1 ? select(equal(i * 2 + j, 2 * middle + 1), 0.0, from(i, j)) : from(i, j);
  });
}

}  // namespace tinygrad::detail::routines
TINYGRAD_END_COLD
