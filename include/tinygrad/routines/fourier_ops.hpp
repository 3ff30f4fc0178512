// Fourier transforms of any length, in n log n time. A complex tensor has a last axis of 2, and in `dft` a real one has
// a last axis of 1.
#pragma once

#include <algorithm>
#include <bit>

#include "tinygrad/graph/ops/gather.hpp"
#include "tinygrad/graph/ops/overlap_add.hpp"
#include "tinygrad/routines/roots_of_unity.hpp"
#include "tinygrad/routines/routine_call.hpp"
#include "tinygrad/routines/stockham.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::ops {

/// y[k] = sum over j of x[j] e^(-2 pi i j k / length), for the first `bins` of k.
struct Dft {
  i64 length;
  i64 bins;
  i64 parts = 2;                   ///< of the result: 1 keeps only the real ones
  bool is_inverse = false;         ///< the exponent is positive; nothing is scaled
  bool bins_before_items = false;  ///< a hint for the result's layout, if it is transposed next
};

inline Var conjugate(const Var& z) { return z * cast(1 - 2 * iota(2), z.dtype()); }

/// `x` may be real.
inline Var complex_product(const Var& x, const Var& z) {
  const int last = x.rank() - 1;
  if (x.shape().back() == 1) return x * z;
  return slice(x, last, 0, 1) * z - slice(x, last, 1, 1) * conjugate(flip(z, {z.rank() - 1}));
}

inline Var dft_values(const Var& x, const Dft& dft);

/// With j = j1 * second + j2 and k = k1 + first * k2, it is a transform over j1, a factor for each j2 and k1, and then
/// a transform over j2.
inline Var dft_in_two_steps(const Var& x, const Dft& dft, i64 first) {
  const i64 second = dft.length / first;
  const Ints batch = routines::batch_of(x);
  const int axis = batch.size();
  const i64 rows = ceil_div(x.shape()[axis], second);
  const Var columns = transpose(reshape(slice(x, axis, 0, rows * second), batch + Ints{rows, second, x.shape().back()}),
                                axis, axis + 1);
  const Var partial = dft_values(columns, {.length = first, .bins = first, .is_inverse = dft.is_inverse});
  const Var roots = roots_of_unity({RootTable::Exponent::row_times_column, dft.length, second, first, x.dtype()});
  const Var turned = complex_product(partial, dft.is_inverse ? conjugate(roots) : roots);
  const i64 bins = ceil_div(dft.bins, first);
  const Var whole = dft_values(transpose(turned, axis, axis + 1), {second, bins, dft.parts, dft.is_inverse, true});
  return slice(reshape(transpose(whole, axis, axis + 1), batch + Ints{bins * first, dft.parts}), axis, 0, dft.bins);
}

/// Bluestein's way: j k = (j^2 + k^2 - (k - j)^2) / 2 makes it a convolution, which transforms of any greater length
/// can do.
inline Var dft_by_convolution(const Var& x, const Dft& dft) {
  const int axis = x.rank() - 2;
  const i64 given = x.shape()[axis];
  const auto length = static_cast<i64>(std::bit_ceil(static_cast<u64>(given + dft.bins - 1)));
  Var chirp = reshape(roots_of_unity({RootTable::Exponent::row_squared, 2 * dft.length, dft.length, 1, x.dtype()}),
                      {dft.length, 2});
  if (dft.is_inverse) chirp = conjugate(chirp);
  const Var place = iota(length);
  const Var filter = conjugate(take(chirp, 0, where(place < dft.bins, place, length - place))) / length;
  const Dft forward{length, length};
  const Var spectrum =
      complex_product(dft_values(complex_product(x, slice(chirp, 0, 0, given)), forward), dft_values(filter, forward));
  const Var convolved = dft_values(spectrum, {.length = length, .bins = dft.bins, .is_inverse = true});
  return slice(complex_product(convolved, slice(chirp, 0, 0, dft.bins)), axis + 1, 0, dft.parts);
}

/// Which parts of (bins, 2) a real signal of that length cannot have: the imaginary ones of a bin that is its own
/// mirror image.
inline Var is_always_zero(i64 bins, i64 length) {
  const Var position = reshape(iota(2 * bins), {bins, 2});
  return equal(position, 1) | equal(position, length % 2 == 0 ? length + 1 : 1);
}

/// Without a gradient.
inline Var dft_values(const Var& x, const Dft& dft) {
  constexpr i64 longest_in_cache = 2048;
  const auto with_exact_zeros = [&](const Var& y) {
    return x.shape().back() == 1 && dft.parts == 2 ? where(is_always_zero(dft.bins, dft.length), 0, y) : y;
  };
  if (dft.length > 1 && routines::radices_of(dft.length).empty()) return with_exact_zeros(dft_by_convolution(x, dft));
  if (dft.length > longest_in_cache) {
    i64 first = 1;
    for (i64 factor = 2; factor <= longest_in_cache && factor * factor <= dft.length; ++factor)
      first = dft.length % factor == 0 ? factor : first;
    return with_exact_zeros(dft_in_two_steps(x, dft, first));
  }
  const Var roots =
      reshape(roots_of_unity({RootTable::Exponent::row, dft.length, dft.length, 1, x.dtype()}), {dft.length, 2});
  return routines::call<routines::fourier_transform>({x, roots}, {dft.bins, dft.parts}, dft.is_inverse ? 1 : 0,
                                                     dft.bins_before_items);
}

/// Along the axis before the last, which may be shorter than the transform. The gradient is one of these too.
inline Var dft(const Var& x, const Dft& transform) {
  return with_gradient(dft_values(detach(x), transform), {x}, [transform](const Backward& step) {
    const Ints& shape = step.x[0].shape();
    return dft(step.dy, {transform.length, shape[shape.size() - 2], shape.back(), !transform.is_inverse});
  });
}

inline Var rfft(const Var& x, bool bins_before_items = false) {
  const i64 length = x.shape().back();
  return dft(unsqueeze(x, x.rank()),
             {.length = length, .bins = length / 2 + 1, .bins_before_items = bins_before_items});
}

/// Bins beyond `length / 2` are dropped, and missing ones are zeros.
inline Var irfft(const Var& spectrum, i64 length) {
  const int axis = spectrum.rank() - 2;
  const i64 bins = std::min(spectrum.shape()[axis], length / 2 + 1);
  // A bin also stands for its mirror image, unless it is its own.
  const Var is_zero = is_always_zero(bins, length);
  const Var weights = cast(where(is_zero, 0, where(slice(is_zero, 1, 1, 1), 1, 2)), spectrum.dtype()) / length;
  const Var signal = dft(slice(spectrum, axis, 0, bins) * weights, {length, length, 1, true});
  return reshape(signal, signal.shape().slice(0, axis + 1));
}

/// From (..., samples) to (..., bins, frames, 2). Frames are centred on multiples of `hop`, and the ends are reflected.
inline Var stft(const Var& signal, const Var& window, i64 hop) {
  const int axis = signal.rank() - 1;
  const i64 margin = window.numel() / 2;
  const Var extended = contiguous(pad_from_inside(signal, {margin, margin}, Border::reflect));
  return transpose(rfft(unfold(extended, axis, window.numel(), hop) * window, true), axis, axis + 1);
}

/// A sample that the windows all but miss is NaN.
inline Var istft(const Var& spectrum, const Var& window, i64 hop, i64 samples) {
  constexpr double least_envelope = 1e-11;  // PyTorch's
  const int axis = spectrum.rank() - 3;
  const i64 size = window.numel();
  const i64 frames = spectrum.shape()[axis + 1];
  const i64 covered = (frames - 1) * hop + size;
  const i64 kept = std::min(samples, covered - size / 2);
  const auto overlapped = [&](const Var& parts) {
    const int last = parts.rank() - 2;
    Vector<Window> windows = whole_axes(last + 1);
    windows[last] = {0, hop, size};
    const Var whole = fold(parts, encode(windows), parts.shape().slice(0, last) + Ints{round_up(covered, hop)});
    return slice(whole, last, size / 2, kept);
  };
  const Var envelope = overlapped(expand(square(window), {frames, size}));
  const Var signal = overlapped(irfft(transpose(spectrum, axis, axis + 1), size) * window);
  return slice(signal / where(envelope > least_envelope, envelope, not_a_number), axis, 0, samples);
}

}  // namespace tinygrad::detail::ops
TINYGRAD_END_COLD
