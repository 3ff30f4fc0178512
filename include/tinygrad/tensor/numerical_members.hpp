// The members that every tensor and expression has for calls/linear_algebra.hpp and calls/fourier.hpp.
#pragma once

#include <tuple>
#include <utility>

#include "tinygrad/calls/fourier.hpp"
#include "tinygrad/calls/linear_algebra.hpp"
#include "tinygrad/tensor/expression.hpp"

namespace tinygrad::detail {

template <class Factorization, Expr E>
auto factors_of(const E& a) {
  check<Factorization, E>();
  const Vector<Var> factors = Factorization::factorize(var_of(a));
  return [&]<int... Which>(std::integer_sequence<int, Which...>) {
    return std::tuple{
        tensor_of<TensorFor<typed::Checked<calls::Factor<Factorization, Which>, TensorOf<E>>>>(factors[Which])...};
  }
  (std::make_integer_sequence<int, Factorization::factors>{});
}

namespace typed {

template <class Self>
class NumericalMembers {
 public:
  // Of the matrices in the last two axes. One that has no answer gives NaN throughout.

  /// Q and R, reduced.
  auto qr() const { return factors_of<calls::qr>(self()); }
  /// U, the falling singular values and the transposed V, reduced.
  auto svd() const { return factors_of<calls::svd>(self()); }
  /// The rising eigenvalues, and the eigenvectors as columns, of the symmetric matrix with this lower triangle.
  auto eigh() const { return factors_of<calls::eigh>(self()); }
  /// The lower triangular factor of the same.
  auto cholesky() const { return build<calls::cholesky>(self()); }
  /// The x for which this times x is `b`, a matrix or a vector for each of these matrices.
  auto solve(const Expr auto& b) const { return build<calls::solve>(self(), b); }
  auto inverse() const { return build<calls::inverse>(self()); }
  auto det() const { return build<calls::det>(self()); }

  // A complex tensor has a further last axis of 2.

  /// From (..., N) to (..., N / 2 + 1, 2).
  auto rfft() const { return build<calls::rfft>(self()); }
  /// Back to `length<N>` samples, by default an even number.
  auto irfft(auto... options) const { return build<calls::irfft>(self(), options...); }
  /// From (..., samples) to (..., bins, frames, 2), with a frame centred on each multiple of `stride<Hop>`.
  auto stft(const Expr auto& window, auto... options) const { return build<calls::stft>(self(), window, options...); }
  /// Undoes `stft`. Also takes `length<Samples>`.
  auto istft(const Expr auto& window, auto... options) const { return build<calls::istft>(self(), window, options...); }

 private:
  const Self& self() const { return static_cast<const Self&>(*this); }
};

}  // namespace typed
}  // namespace tinygrad::detail
