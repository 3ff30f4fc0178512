// Reading and writing at positions that a tensor gives. An index out of range reads 0 and writes nothing.
#pragma once

#include <algorithm>

#include "tinygrad/graph/ops/statistics.hpp"

TINYGRAD_BEGIN_COLD
namespace tinygrad::detail::ops {

/// A negative index counts from the end.
inline Var from_end(const Var& indices, i64 extent) {
  if (!is_signed(indices.dtype())) return indices;
  const Var wide =
      cast(indices, bytes_of(indices.dtype()) <= 4 && Number(extent).fits(DType::i32) ? DType::i32 : DType::i64);
  return where(wide < 0, wide + extent, wide);
}

/// `indices` has the rank of `x`, and is no larger on the other axes.
inline Var gather(const Var& x, i64 axis, const Var& indices) {
  return primitive(Op::gather, x.dtype(), indices.shape(), {x, indices}, {axis});
}

/// `updates` has the shape of `indices` and the type of `base`. `combiner` is `where` to replace.
inline Var scatter(Op combiner, const Var& base, i64 axis, const Var& indices, const Var& updates) {
  const DType working = accepts(combiner, base.dtype()) ? base.dtype()
                        : is_float(base.dtype())        ? DType::f32
                                                        : DType::i32;
  return cast(primitive(Op::scatter, working, base.shape(), {cast(base, working), indices, cast(updates, working)},
                        {static_cast<i64>(combiner), axis}),
              base.dtype());
}

/// The same, except that an element which is written to loses its own value.
inline Var scatter_excluding_base(Op combiner, const Var& base, i64 axis, const Var& indices, const Var& updates) {
  const auto blanked = [&](Number blank) {
    return scatter(Op::where, base, axis, indices, full(updates.shape(), literal(blank), base.dtype()));
  };
  Var result = scatter(combiner, blanked(identity_of(combiner, base.dtype())), axis, indices, updates);
  if (!result.history || (combiner != Op::max && combiner != Op::min)) return result;
  // The blank is an infinity, and would take a share of the gradient from an infinite update. NaN ties with nothing.
  return with_history(result.value, Op::scatter, {blanked(not_a_number), indices, updates},
                      {static_cast<i64>(combiner), axis});
}

/// A vector of indices along `axis`, repeated over the other axes of `x`.
inline Var spread_indices(const Var& x, i64 axis, const Var& vector) {
  return expand(along(vector, axis, x.rank()), x.shape().with(axis, vector.numel()));
}

inline Var take(const Var& x, i64 axis, const Var& vector) { return gather(x, axis, spread_indices(x, axis, vector)); }

inline Var rows(const Var& table, const Var& indices) {
  return reshape(take(table, 0, flatten(indices)), indices.shape() + table.shape().slice(1));
}

inline Var run_from(const Var& start, i64 length, i64 extent) {
  return iota(length, DType::i64) + cast(from_end(start.weak ? cast(start, DType::i64) : start, extent), DType::i64);
}

inline Var narrow(const Var& x, i64 axis, const Var& start, i64 length) {
  return take(x, axis, run_from(start, length, x.shape()[axis]));
}

inline Var with_slice(const Var& x, i64 axis, const Var& start, const Var& update) {
  const Var indices = spread_indices(x, axis, run_from(start, update.shape()[axis], x.shape()[axis]));
  return scatter(Op::where, x, axis, indices, cast(update, x.dtype()));
}

inline Var roll(const Var& x, i64 axis, const Var& shift) {
  const i64 extent = x.shape()[axis];
  return extent == 0 ? x
                     : take(x, axis, from_end(iota(extent, DType::i64) - mod(cast(shift, DType::i64), extent), extent));
}

inline Var one_hot(const Var& labels, i64 classes) {
  return cast(equal(unsqueeze(cast(labels, DType::i64), labels.rank()), iota(classes)), DType::i32);
}

enum class Border : std::uint8_t { reflect, replicate, circular };

/// `pairs` as for `pad`.
inline Var pad_from_inside(Var x, const Ints& pairs, Border border) {
  for (int i = 0; i < pairs.size(); i += 2) {
    if (pairs[i] == 0 && pairs[i + 1] == 0) continue;
    const int axis = x.rank() - 1 - i / 2;
    const i64 last = x.shape()[axis] - 1;
    const Var place = iota(last + 1 + pairs[i] + pairs[i + 1]) - pairs[i];
    switch (border) {
      case Border::reflect: x = take(x, axis, last - abs(last - abs(place))); break;
      case Border::replicate: x = take(x, axis, minimum(maximum(place, 0), last)); break;
      case Border::circular: {  // As in PyTorch, only what a negative width leaves wraps around.
        const i64 first = std::max<i64>(-pairs[i], 0);
        const i64 kept = last + 1 - first + std::min<i64>(pairs[i + 1], 0);
        x = take(x, axis, first == 0 ? mod(place, kept) : mod(place - first, kept) + first);
        break;
      }
    }
  }
  return x;
}

/// Resizes one axis, with PyTorch's choice of source pixels.
inline Var resize_nearest(const Var& x, i64 axis, i64 size) {
  const i64 extent = x.shape()[axis];
  const float scale = static_cast<float>(extent) / static_cast<float>(size);
  return size == extent ? x : take(x, axis, minimum(cast(iota(size) * scale, DType::i32), extent - 1));
}

inline Var resize_linear(const Var& x, i64 axis, i64 size) {
  const i64 extent = x.shape()[axis];
  if (size == extent) return x;
  // The centre of output pixel i lies at ((2i + 1) * extent - size) / (2 * size), kept as an exact fraction.
  const Var numerator = maximum((iota(size, DType::i64) * 2 + 1) * extent - size, 0);
  const Var left = binary(Op::div, numerator, 2 * size);
  const Var weight = along(cast(numerator - left * (2 * size), x.dtype()) / (2 * size), axis, x.rank());
  return take(x, axis, left) * (1 - weight) + take(x, axis, minimum(left + 1, extent - 1)) * weight;
}

/// Averages one axis down to `size` windows, which may overlap.
inline Var adaptive_average(const Var& x, i64 axis, i64 size) {
  const i64 extent = x.shape()[axis];
  if (extent % size == 0)
    return mean(reshape(x, x.shape().with(axis, extent / size).inserting(axis, size)), {axis + 1}, false);
  const i64 longest = ceil_div(extent, size) + 1;
  const Var window_number = reshape(iota(size, DType::i64), {size, 1});
  const Var start = binary(Op::div, window_number * extent, size);
  const Var end = binary(Op::div, (window_number + 1) * extent + (size - 1), size);
  const Var places = start + iota(longest);
  const Var terms = take(x, axis, flatten(where(places < end, places, -1)));
  const Var totals = sum(reshape(terms, x.shape().with(axis, longest).inserting(axis, size)), {axis + 1}, false);
  return totals / along(flatten(end - start), axis, x.rank());
}

}  // namespace tinygrad::detail::ops
TINYGRAD_END_COLD
